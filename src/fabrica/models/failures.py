"""A provider's error as a `ModelError` whose message names the cause and the fix. No I/O."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fabrica.core.errors import ModelError, QuotaError
from fabrica.core.messages import AssistantMessage
from fabrica.core.ports import ModelResponse
from fabrica.core.text import clip, printable
from fabrica.models.error_codes import WORKSPACE_LIMITS, meaning_of, refused_option


class ParameterError(ModelError):
    """The server refused one optional part of the request, which its dialect may be able to leave out."""

    code = "request_rejected"
    parameter: str


_DURATION = r"(\d+(?:\.\d+)?) ?(ms|mil|s|m|h)"
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}  # by how a unit's name starts
_GATEWAY_ADVICE = {
    200: "Check the base URL, and whether this network wants you to sign in first.",
    403: "The request was blocked. Your login is not the cause: try another network, or without a VPN or proxy.",
    407: "Put the proxy's user name and password in HTTPS_PROXY or HTTP_PROXY.",
    413: "The request is larger than it allows: send less at once, or raise its limit.",
    511: "This network wants you to sign in first.",
}


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if 300 <= status < 400:
        message = f"The server answered with a redirect (HTTP {status}), which is never followed. Check the base URL."
        return ModelError(message, code="invalid_response")
    if isinstance(document, list) and document:  # Gemini
        document = document[0]
    if status == 407 or (status == 403 and not isinstance(document, dict)) or (document is None and is_page(body)):
        return _gateway_failure(status, headers)
    if isinstance(document, dict):
        details = document.get("error") or document.get("detail") or document
    else:
        details = body.decode(errors="replace")
    error = failure(details, status=status, headers=headers)
    if request_id := re.fullmatch(r"[\w-]{1,80}", headers.get("x-oai-request-id", "")):
        with_advice(error, f"(Request {request_id[0]}.)")
    return error


def is_page(body: bytes) -> bool:
    """Whether a body that is not JSON is markup, which is no use in a message."""
    return bool(re.search(rb"(?i)^\W*<|<(html|body|title|h1)\b", body[:4096]))


def failure(details: Any, *, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """`details` is an error's object or text. It has no `status` if it came inside a stream."""
    if not isinstance(details, dict):
        details = {"message": details}
    names = [name for key in ("code", "type") if isinstance(name := details.get(key), str)]
    headers = headers or {}
    reached = headers.get("x-codex-rate-limit-reached-type", "") if status == 429 else ""
    for name in (reached, *names):
        if name in WORKSPACE_LIMITS:
            return ModelError(WORKSPACE_LIMITS[name], code="insufficient_quota")
    if "usage_limit_reached" in names:
        return _quota_failure(details)
    if status in (None, 200) and re.fullmatch(r"[45]\d\d", str(details.get("code"))):  # it came too late for the head
        status = int(details["code"])
    said = _said(details)
    parameter = str(details.get("param") or "")
    meaning = meaning_of(names, status, said, parameter)
    labels = [f"HTTP {status}" if status else "", *names[:1], parameter if parameter not in said else ""]
    label = ", ".join(printable(each)[:80] for each in labels if each and each != str(status))
    message = "The model request failed" + (f" ({label})" if label else "") + (f": {said}" if said else "")
    message = f"{message.rstrip('.')}. {meaning.advice}".strip()
    error = meaning.kind(message, code=meaning.code)
    if (
        meaning.code == "request_rejected"
        and meaning.kind is ModelError
        and (option := refused_option(said, parameter))
    ):
        error = ParameterError(message)
        error.parameter = option
    error.retryable = meaning.retryable
    retry_after = _retry_after(headers)
    error.retry_after = _pause_named_in(said) if retry_after is None else retry_after
    return error


def incomplete(reason: object, text: str, response: ModelResponse) -> ModelError:
    """Its `partial` holds the text so far and the usage, but no tool call: one may have been cut short."""
    message = f"The answer is incomplete: the model stopped early ({printable(str(reason or 'no reason given'))[:80]})."
    advice = "Ask for less at once." if re.search("length|tokens|window", str(reason).lower()) else "Try other words."
    error = ModelError(f"{message} {advice}", code="incomplete")
    error.partial = replace(response, items=(AssistantMessage(text),) if text else ())
    return error


def refused(refusal: str) -> ModelError:
    return ModelError(f"The model refused: {clip(refusal, 2000)}", code="refused")


def broken_stream(how: str) -> ModelError:
    return ModelError(f"The model's stream {how}.", code="broken_stream", retryable=True)


def with_advice(error: ModelError, advice: str) -> ModelError:
    error.args = (f"{error} {advice}",)
    error.advice = advice
    return error


def reset_time(resets_at: float | None) -> str:
    """For example `at 14:05 on Fri 25 Dec (in 2 h 10 min)`, in local time."""
    if resets_at is None:
        return "at an unknown time"
    hours, minutes = divmod(max(0, math.ceil((resets_at - time.time()) / 60)), 60)
    days, hours = divmod(hours, 24)
    span = f"{days} d {hours} h" if days else f"{hours} h {minutes} min" if hours else f"{minutes} min"
    return f"at {time.strftime('%H:%M on %a %d %b', time.localtime(resets_at))} (in {span})"


def number(value: object) -> float | None:
    """A number that a server sent, if it is one and of a size that a clock can take."""
    try:
        parsed = float(str(value))
    except ValueError:
        return None
    return parsed if 0 <= parsed < 1e11 else None


def reset_moment(at: object, after_seconds: object) -> float | None:
    seconds = number(after_seconds)
    return number(at) or (None if seconds is None else time.time() + seconds)


def _said(details: dict[str, Any]) -> str:
    """OpenRouter has the words of the provider behind it in `metadata`."""
    metadata = details.get("metadata")
    words = [details.get("message"), metadata.get("raw") if isinstance(metadata, dict) else None]
    return clip(printable(": ".join(str(each) for each in words if each)).strip(), 2000)


def _pause_named_in(said: str) -> float | None:
    """Such as `try again in 250ms`, `in 20 seconds` or `in 6m0s`."""
    found = re.search(rf"(?:try again|retry) in ((?:{_DURATION})+)", said.lower())
    if found is None:
        return None
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in re.findall(_DURATION, found[1]))


def _gateway_failure(status: int, headers: Mapping[str, str]) -> ModelError:
    error = failure("", status=status, headers=headers)
    advice = _GATEWAY_ADVICE.get(status, "" if error.retryable else "Check the base URL and HTTPS_PROXY.")
    message = f"A proxy or gateway answered instead of the server (HTTP {status} with a web page). {advice}"
    error.args = (message.strip(),)
    if status in (403, 407, 511):
        error.code = "network_blocked"
        error.retryable = False
    return error


def _quota_failure(details: dict[str, Any]) -> QuotaError:
    resets_at = reset_moment(details.get("resets_at"), details.get("resets_in_seconds"))
    message = f"The subscription's usage limit is reached. It resets {reset_time(resets_at)}."
    return QuotaError(message, resets_at=resets_at)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    header = headers.get("retry-after")
    if not header or (seconds := number(header)) is not None:
        return seconds if header else None
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
