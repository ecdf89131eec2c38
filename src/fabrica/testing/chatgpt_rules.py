"""What Sign in with ChatGPT is documented to refuse, beyond what the Codex backend does."""

from collections.abc import Collection, Mapping
from typing import Any

from fabrica.testing import rules
from fabrica.testing.issuer import PLAN_SCOPE, Grant
from fabrica.testing.replies import Fault

_REFUSED_FIELDS = (
    "background",
    "conversation",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "moderation",
    "multi_agent",
    "previous_response_id",
    "prompt",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "temperature",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
)
_DISPUTED_FIELDS = ("prompt_cache_key", "service_tier")  # other clients disagree, so ours must do without
_CODEX_HEADERS = ("chatgpt-account-id", "originator", "version")


def access_refusal(grant: Grant | None, path: str, headers: Mapping[str, str]) -> Fault | None:
    """The refusal that comes before the body is read, if any."""
    if grant is None:
        return _error(401, "subscription_sharing_invalid_user", "The token is not valid.")
    if PLAN_SCOPE not in grant.scopes:
        return _error(403, "chatpass_v2_scope_not_authorized", "The token may not use the plan.")
    if path not in ("/responses", "/models"):
        return _error(403, "subscription_sharing_route_not_supported", "This route is not served.")
    for name in _CODEX_HEADERS:
        if name in headers:
            return _unsupported(f"the header {name}")
    return None


def size_refusal(headers: Mapping[str, str]) -> Fault | None:
    """A large POST must be compressed. The status is as reported."""
    if "content-encoding" not in headers and int(headers.get("content-length", 0)) > 2**20:
        return Fault.http(503, {"detail": "Service unavailable"})
    return None


def body_refusal(body: dict[str, Any], models: Collection[str]) -> Fault | None:
    """The 400 that `body` would get, if any."""
    for name in (*_REFUSED_FIELDS, *_DISPUTED_FIELDS):
        if name in body:
            return _unsupported(name)
    for index, tool in enumerate(body.get("tools", ())):
        if tool.get("type") not in ("namespace", "web_search"):
            return _unsupported(f"tools[{index}].type")
        if tool["type"] == "namespace" and not all(tool.get(key) for key in ("name", "description", "tools")):
            return _unsupported(f"tools[{index}]")
    return rules.refusal(body, models) or _item_refusal(body["input"])


def _item_refusal(items: list[dict[str, Any]]) -> Fault | None:
    for index, item in enumerate(items):
        if item.get("type") == "configuration_update":
            return _unsupported(f"input[{index}].type")
        if item.get("type") in ("function_call", "custom_tool_call") and not item.get("namespace"):
            return _unsupported(f"input[{index}].namespace")
    return None


def _unsupported(parameter: str) -> Fault:
    return _error(400, "subscription_sharing_unsupported_capability", "This is not supported.", parameter)


def _error(status: int, code: str, message: str, parameter: str | None = None) -> Fault:
    error = {"type": "invalid_request_error", "code": code, "message": message, "param": parameter}
    return Fault.http(status, {"error": error})
