"""What a provider's error means, and whether it is final. No I/O."""

import re
from typing import NamedTuple

from fabrica.core.errors import AuthenticationError, ContentError, ModelError, QuotaError


class ChainError(ModelError):
    """A WebSocket has forgotten its latest response, or reached its time limit. A new one may do."""


class Meaning(NamedTuple):
    code: str  # ours
    advice: str = ""
    retryable: bool = False
    kind: type[ModelError] = ModelError


_TOO_LONG = Meaning("context_length_exceeded", "Shorten the input.")
_NO_CREDIT = Meaning("insufficient_quota", "Check the account's plan and credit.")
_NO_ACCESS = Meaning("usage_not_included", "This account lacks that access. Choose another model with --model.")
_REFUSED = Meaning("refused", "Reword the prompt.", kind=ContentError)
_BAD_CONTENT = Meaning(
    "request_rejected", "Send that content in another form or size, or use another model.", kind=ContentError
)
_NO_MODEL = Meaning("model_unavailable")
_NOT_SIGNED_IN = Meaning("authentication_failed", kind=AuthenticationError)
_OTHER_REGION = Meaning(
    "region_refused", "The workspace is bound to another region. Ask its administrator.", kind=AuthenticationError
)
_OUR_MISTAKE = Meaning("configuration_error", "Please report this, with the output of `fabrica doctor --live`.")
_CHAIN_LOST = Meaning("broken_stream", kind=ChainError)
_RATE_LIMITED = Meaning("rate_limited", retryable=True)
_SERVER_ERROR = Meaning("server_error", retryable=True)

# The one table of which failures are final, by the provider's code or type, however it arrives. A code of ours that
# is about the account and not about the request (`insufficient_quota`, `usage_not_included`) also stops a batch.
_KNOWN = {
    "context_length_exceeded": _TOO_LONG,
    "exceed_context_size_error": _TOO_LONG,
    "model_context_window_exceeded": _TOO_LONG,
    "insufficient_quota": _NO_CREDIT,
    "credit_balance_exhausted": _NO_CREDIT,
    "organization_spend_limit_exceeded": _NO_CREDIT,
    "organization_usage_limit_exceeded": _NO_CREDIT,
    "project_spend_limit_exceeded": _NO_CREDIT,
    "budget_reached": _NO_CREDIT,
    "usage_not_included": Meaning("usage_not_included", "This ChatGPT plan does not include Codex. Upgrade it."),
    "unsupported_access_program": _NO_ACCESS,
    "access_program_not_enabled": _NO_ACCESS,
    "invalid_prompt": _REFUSED,
    "cyber_policy": _REFUSED,
    "bio_policy": _REFUSED,
    "misalignment_policy_violation": _REFUSED,
    "content_policy_violation": _REFUSED,
    "image_content_policy_violation": _REFUSED,
    "invalid_image": _BAD_CONTENT,
    "invalid_image_format": _BAD_CONTENT,
    "invalid_image_url": _BAD_CONTENT,
    "image_parse_error": _BAD_CONTENT,
    "image_too_large": _BAD_CONTENT,
    "image_too_small": _BAD_CONTENT,
    "image_file_too_large": _BAD_CONTENT,
    "image_file_not_found": _BAD_CONTENT,
    "invalid_base64_image": _BAD_CONTENT,
    "invalid_image_mode": _BAD_CONTENT,
    "unsupported_image_media_type": _BAD_CONTENT,
    "empty_image_file": _BAD_CONTENT,
    "failed_to_download_image": _BAD_CONTENT,
    "invalid_file": _BAD_CONTENT,
    "invalid_audio": _BAD_CONTENT,
    "audio_too_large": _BAD_CONTENT,
    "string_above_max_length": _BAD_CONTENT,
    "invalid_function_parameters": Meaning("request_rejected"),
    "invalid_json_schema": Meaning("request_rejected"),
    "flex_unavailable": Meaning("request_rejected", "Try again later, or without the flex service tier."),
    "invalid_encrypted_content": Meaning("invalid_encrypted_content"),
    "model_not_found": _NO_MODEL,
    "data_residency_mismatch": _OTHER_REGION,
    "previous_response_not_found": _CHAIN_LOST,
    "websocket_connection_limit_reached": _CHAIN_LOST,
    "rate_limit_exceeded": _RATE_LIMITED,
    "slow_down": _RATE_LIMITED,
    "server_error": _SERVER_ERROR,
    "server_is_overloaded": _SERVER_ERROR,
    # Sign in with ChatGPT
    "subscription_sharing_usage_limit_exceeded": Meaning(
        "quota_exhausted",
        "Your ChatGPT plan's usage limit, or the one that you set for Fabrica, is reached.",
        kind=QuotaError,
    ),
    "subscription_sharing_workplace_individual_usage_limit_exceeded": Meaning(
        "quota_exhausted", "Your usage limit is reached. Ask your workspace's administrator.", kind=QuotaError
    ),
    "subscription_sharing_user_not_eligible": Meaning(
        "usage_not_included", "This account's plan cannot be used by other apps. Signing in again will not help."
    ),
    "subscription_sharing_unsupported_capability": Meaning("request_rejected"),
    "subscription_sharing_route_not_supported": _OUR_MISTAKE,
    "chatpass_v2_scope_not_authorized": _OUR_MISTAKE,
    "chatpass_v2_invalid_authorization_context": _OUR_MISTAKE,
    "subscription_sharing_invalid_user": _NOT_SIGNED_IN,
    "subscription_sharing_usage_unavailable": _SERVER_ERROR,
    "subscription_sharing_user_unavailable": _SERVER_ERROR,
}

# What a 429 of the Codex backend names in a header, or as its code, when no reset will lift the limit.
WORKSPACE_LIMITS = {
    "workspace_owner_credits_depleted": "Your workspace has no credits left. Add some to go on.",
    "workspace_member_credits_depleted": "Your workspace has no credits left. Ask its owner to add some.",
    "workspace_owner_usage_limit_reached": "Your workspace's spending limit is reached. Raise it to go on.",
    "workspace_member_usage_limit_reached": "Your spending limit is reached. Ask the workspace's owner for more.",
}

_REFUSING_STATUSES = (None, 400, 403, 404, 410, 422)

# How servers that have no code for it word a failure.
_SAYS_NO_MODEL = (
    r"(?i)model is not supported|requires a newer version of codex"
    r"|\b(unknown|invalid|unsupported) model\b(?! (input|output|param|re[qs]))"
    r"|model\b.{0,120}\b(not found|not exist|decommissioned|retired)|not have access to (the |this )?model"
)
_SAYS_TOO_LONG = (
    r"(?i)maximum (context|model|prompt) length|exceeds the (available )?context (window|size|length)"
    r"|(prompt|input) (is )?too long|input token count.{0,40}exceeds|(greater|longer) than the.{0,20}context length"
    r"|reduce the length of the (messages|input)|context length is only|context.(window|length|size).{0,12}exceed"
    r"|exceed(s|ed)?.{0,30}\b(context (limit|length|window)|model (maximum|token limit)|max_model_len|input length)"
    r"|(prompt|input) token count.{0,40}limit|too many (input )?tokens(?! per|, please wait)|context overflow"
    r"|inputs.{0,30}max_new_tokens.{0,5}must be <=|range of input length|prompt exceeds max length"
)
_SAYS_NO_MEDIA = (
    r"(?i)image input|unknown part type|unsupported content\[|content part type|invalid message format|not a multimodal"
)
_NAMES_MEDIA = r"(?i)\b((input_)?(image|file)(s|_url|_data)?|pdfs?)\b"
_SAYS_NOT_TAKEN = r"(?i)unsupported|not support|unknown|unrecogni[sz]ed|not (permitted|allowed|enabled)|deprecated"
_NAMES_SCHEMA = r"response.format|json_schema"
_SAYS_NO_SCHEMAS = r"(?i)unavailable|unsupported|not support|json_object"
_NAMES_OPTION = (
    r"\b(temperature|top_p|max_(output_|completion_)?tokens|stop|seed|(presence|frequency)_penalty"
    r"|parallel_tool_calls|stream_options|verbosity|reasoning(_content|_details)?|custom)\b"
)


def meaning_of(names: list[str], status: int | None, said: str, parameter: str) -> Meaning:
    """Judged by the provider's code or type (`names`), then by its words, then by the HTTP status."""
    known = next((_KNOWN[name] for name in names if name in _KNOWN), None)
    is_refusal = known.code in ("usage_not_included", "request_rejected") if known else status in _REFUSING_STATUSES
    if parameter == "model" and is_refusal:
        return _NO_MODEL
    if known and known is not _SERVER_ERROR:  # llama.cpp and Ollama call the next two a server error
        return known
    if "previous_response_id" in f"{said} {parameter}":
        return _CHAIN_LOST
    if status != 429 and re.search(_SAYS_NO_MEDIA, said):
        return _BAD_CONTENT
    if status != 429 and re.search(_SAYS_TOO_LONG, said):
        return _TOO_LONG
    if known:
        return known
    if status is None and "invalid_request_error" in names:  # inside a stream, this stands for the status
        status = 400
    if status == 401 and "region" in said.lower():
        return _OTHER_REGION
    if status == 403 and re.search(r"(?i)\bregion\b", said):
        return Meaning("region_refused", "Check any VPN or proxy.", kind=AuthenticationError)
    if status == 401 or (status == 400 and "API key not valid" in said):  # the latter is Gemini's
        return _NOT_SIGNED_IN
    if status in (400, 403, 404) and re.search(_SAYS_NO_MODEL, said):
        return _NO_MODEL
    if status == 400 and parameter in ("include", "reasoning.summary"):
        return Meaning("reasoning_unsupported")
    if (
        status in (400, 415, 422)
        and not parameter.startswith("tools")
        and re.search(_NAMES_MEDIA, f"{said} {parameter}")
    ):
        return _BAD_CONTENT
    return _by_status(status)


def _by_status(status: int | None) -> Meaning:
    match status:
        case 200:
            return Meaning("invalid_response", "The server sent a document, not a stream.")
        case 402:
            return _NO_CREDIT
        case 404 | 405:
            return Meaning("request_rejected", "Check the base URL.")
        case 413:
            return _BAD_CONTENT
        case 429:
            return _RATE_LIMITED
    return _SERVER_ERROR if status is None or status == 408 or status >= 500 else Meaning("request_rejected")


def refused_option(said: str, parameter: str) -> str | None:
    """The optional part of a request that the provider says it does not take, if any."""
    if "of tool must be 'function'" in said:  # llama.cpp
        return "custom"
    if re.search(_NAMES_SCHEMA, f"{said} {parameter}") and re.search(_SAYS_NO_SCHEMAS, said):
        return "response_format"
    if not re.search(_SAYS_NOT_TAKEN, said):
        return None
    found = re.search(_NAMES_OPTION, parameter) or re.search(_NAMES_OPTION, said)
    return found[0] if found else None
