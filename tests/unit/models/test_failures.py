import json

import pytest

from fabrica.batch.report import Outcome
from fabrica.core.errors import ContentError, ModelError
from fabrica.models.dialects.chat_reader import ChatReader
from fabrica.models.dialects.responses_reader import ResponsesReader
from fabrica.models.endpoint import EndpointAccount
from fabrica.models.failures import ParameterError, failure, http_failure

ABOUT_THE_ACCOUNT = [
    "insufficient_quota",
    "usage_not_included",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
    "organization_usage_limit_exceeded",
    "unsupported_access_program",
    "access_program_not_enabled",
    "model_not_found",
    "budget_reached",
    "data_residency_mismatch",
    "workspace_member_credits_depleted",
    "subscription_sharing_usage_limit_exceeded",
]
ABOUT_THE_REQUEST = [
    "flex_unavailable",
    "invalid_prompt",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
    "content_policy_violation",
    "context_length_exceeded",
    "invalid_audio",
    "image_content_policy_violation",
    "audio_too_large",
]


def refusal(status, message, **details):
    return http_failure(status, {}, json.dumps({"error": {"message": message, **details}}).encode())


@pytest.mark.parametrize("code", ABOUT_THE_ACCOUNT + ABOUT_THE_REQUEST)
def test_a_final_code_is_final_however_it_arrives(code):
    for error in (failure({"code": code}), refusal(429, "No", type=code), refusal(503, "No", code=code)):
        assert not error.retryable
        assert Outcome(error.code).stops_the_batch == (code in ABOUT_THE_ACCOUNT)


@pytest.mark.parametrize(
    "error",
    [
        refusal(400, "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens."),
        refusal(400, "The decoder prompt (length 5951) is longer than the maximum model length of 4096."),
        refusal(400, "request (9000 tokens) exceeds the available context size", type="exceed_context_size_error"),
        refusal(400, "The input token count (1050000) exceeds the maximum number of tokens allowed (1048576)."),
        refusal(400, "Provider returned error", metadata={"raw": "prompt is too long: 210000 tokens > 200000"}),
        http_failure(400, {}, b'{"error": "prompt too long; exceeded max context length by 12 tokens"}'),
        refusal(500, "the input length exceeds the context length"),
    ],
    ids=["vllm", "vllm-v1", "llama.cpp", "gemini", "openrouter", "ollama", "ollama-500"],
)
def test_each_servers_words_for_a_full_context(error):
    assert (error.code, error.retryable) == ("context_length_exceeded", False)


@pytest.mark.parametrize(
    ("error", "is_content"),
    [
        (refusal(400, "The image data you provided does not represent a valid image."), True),
        (refusal(400, "Invalid value.", param="input[2].content[1].file_data"), True),
        (refusal(400, "Too long.", code="string_above_max_length"), True),
        (refusal(413, "Request too large"), True),
        (http_failure(413, {}, b"<html>413</html>"), True),
        (refusal(500, "image input is not supported - hint: provide the mmproj", type="server_error"), True),
        (refusal(404, "No endpoints found that support image input"), True),
        (refusal(400, "invalid message format"), True),
        (refusal(400, "Invalid schema: 'file' has no type.", param="tools[0].parameters"), False),
        (refusal(400, "No tool output found for the call of read_file."), False),
    ],
)
def test_refused_content_has_a_type_of_its_own(error, is_content):
    assert (isinstance(error, ContentError), error.code, error.retryable) == (is_content, "request_rejected", False)


def test_a_demand_for_a_field_is_not_a_refusal_of_it():
    assert not isinstance(refusal(400, "The `reasoning_content` must be passed back to the API."), ParameterError)


def test_statuses_that_vendors_use_for_the_account():
    assert refusal(402, "Insufficient credits").code == "insufficient_quota"
    assert refusal(400, "API key not valid. Please pass a valid API key.").code == "authentication_failed"


@pytest.mark.parametrize(
    ("error", "code", "retryable"),
    [
        (failure({"code": "rate_limit_exceeded", "message": "Limit reached for image inputs."}), "rate_limited", True),
        (failure({"type": "invalid_request_error", "code": "invalid_value"}), "request_rejected", False),
        (failure({"code": "401", "message": "Bad key"}), "authentication_failed", False),
        (refusal(200, "No credit", code=402), "insufficient_quota", False),
        (refusal(200, "Provider is down", code=502), "server_error", True),
        (refusal(403, "Country, region, or territory not supported"), "region_refused", False),
        (http_failure(511, {}, b"<html>Sign in</html>"), "network_blocked", False),
        (failure({"code": "never_seen"}), "server_error", True),
        (refusal(500, "input is too long", type="server_error"), "context_length_exceeded", False),
        (http_failure(400, {}, b"prompt is too long: must be <= 4096"), "context_length_exceeded", False),
        (http_failure(403, {}, b'[{"error": {"message": "Not for this key"}}]'), "request_rejected", False),
        (http_failure(403, {}, b"\xef\xbb\xbf<?xml version='1.0'?><Error/>"), "network_blocked", False),
    ],
)
def test_mixed_signals(error, code, retryable):
    assert (error.code, error.retryable) == (code, retryable)


@pytest.mark.parametrize(("status", "code"), [("failed", "refused"), ("cancelled", "incomplete")])
def test_a_completed_event_may_carry_a_failure(status, code):
    event = {"type": "response.completed", "response": {"status": status, "error": {"code": "bio_policy"}}}
    with pytest.raises(ModelError) as raised:
        list(ResponsesReader("m", "m").feed(f"data: {json.dumps(event)}\n\n".encode()))
    assert raised.value.code == code


def test_an_error_of_an_older_vllm_is_read():
    event = {"object": "error", "message": "The maximum context length is 4096", "code": 400}
    with pytest.raises(ModelError, match="Shorten the input"):
        list(ChatReader("m", "m").feed(f"data: {json.dumps(event)}\n\n".encode()))


@pytest.mark.parametrize(
    ("words", "seconds"), [("250ms", 0.25), ("1.5s", 1.5), ("20 seconds", 20), ("6m30s", 390), ("2 minutes", 120)]
)
def test_a_pause_that_the_message_names(words, seconds):
    assert refusal(429, f"Please try again in {words}.").retry_after == seconds


async def test_a_key_is_taken_without_its_line_end_and_is_redacted_even_if_cut_short():
    key = "sk-" + "canary" * 8
    account = EndpointAccount("http://localhost/v1 ", f"{key}\r\n")
    headers = await account.headers(None)
    assert (account.url("models"), headers) == ("http://localhost/v1/models", {"authorization": f"Bearer {key}"})
    assert "canary" not in str(account.redact(refusal(400, "x" * 1970 + key), headers))


@pytest.mark.parametrize(
    "words",
    [
        "You passed 9000 input tokens. However, the model's context length is only 8192 tokens",
        "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
        "prompt token count of 130000 exceeds the limit of 128000",
        "invalid params, context window exceeds limit",
        "Your request exceeded model token limit: 262144",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
        "Range of input length should be [1, 30720]",
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens",
        "too many tokens: total number of tokens in the prompt cannot exceed 4081",
        "Context size has been exceeded.",
    ],
)
def test_more_words_for_a_full_context(words):
    assert refusal(400, words).code == "context_length_exceeded"


@pytest.mark.parametrize(
    "error",
    [
        refusal(429, "Too many tokens, slow down"),
        failure({"message": "Too many tokens, please wait before trying again."}),
        refusal(500, "context deadline exceeded"),
    ],
)
def test_words_that_only_resemble_those(error):
    assert error.retryable


@pytest.mark.parametrize(
    ("error", "is_the_model"),
    [
        (refusal(400, "No.", code="unsupported_value", param="model"), True),
        (refusal(403, "No.", code="model_not_available", param="model"), True),
        (refusal(400, "No.", code="subscription_sharing_unsupported_capability", param="model"), True),
        (failure({"code": "unsupported_access_program", "param": "model"}), True),
        (refusal(403, "Project `p` does not have access to model `m`"), True),
        (refusal(400, "Invalid model: m"), True),
        (refusal(429, "Slow down.", param="model"), False),
        (refusal(503, "Overloaded.", param="model"), False),
        (refusal(400, "No.", code="context_length_exceeded", param="model"), False),
        (refusal(400, "Invalid model input."), False),
    ],
)
def test_a_refusal_of_the_model_is_known_under_any_code(error, is_the_model):
    assert (error.code == "model_unavailable") == is_the_model


@pytest.mark.parametrize("who", ["owner", "member"])
@pytest.mark.parametrize("what", ["credits_depleted", "usage_limit_reached"])
def test_a_workspaces_limit_promises_no_reset(who, what):
    body = json.dumps({"error": {"type": "usage_limit_reached", "resets_in_seconds": 60}}).encode()
    error = http_failure(429, {"x-codex-rate-limit-reached-type": f"workspace_{who}_{what}"}, body)
    assert (error.code, "reset" in str(error), "Ask" in str(error)) == ("insufficient_quota", False, who == "member")
    assert "resets" in str(http_failure(429, {"x-codex-rate-limit-reached-type": "rate_limit_reached"}, body))


@pytest.mark.parametrize(("milliseconds", "seconds"), [("1500", 1.5), ("0", 0), ("soon", 9), ("-1", 9), ("inf", 9)])
def test_a_pause_in_milliseconds_wins(milliseconds, seconds):
    assert http_failure(429, {"retry-after-ms": milliseconds, "retry-after": "9"}, b"{}").retry_after == seconds
