"""The frames of the Responses API on a WebSocket, where they differ from its server-sent events. No I/O."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fabrica.core.errors import ContentError, ModelError, QuotaError
from fabrica.models.dialects.base import Body
from fabrica.models.error_codes import ChainError
from fabrica.models.failures import ParameterError, failure

MAX_FRAME_BYTES = 16 * 2**20  # the Codex backend takes a larger request only as a POST
_LEADING_TYPE = re.compile(rb'\{\s*"type"\s*:\s*"([\w.]+)"')
_ABOUT_THE_REQUEST = (
    "context_length_exceeded",
    "insufficient_quota",
    "invalid_encrypted_content",
    "reasoning_unsupported",
    "usage_not_included",
)


def request_frame(body: Body, *, with_stream: bool) -> bytes:
    fields = {"type": "response.create", **body.fields}
    if not with_stream:
        del fields["stream"]
    return replace(body, fields=fields).encode()


def type_of(frame: bytes) -> bytes:
    """It usually comes first, which saves decoding the frames that are of no use."""
    if found := _LEADING_TYPE.match(frame):
        return found[1]
    return str(json.loads(frame).get("type")).encode()


def failure_in(frame: Mapping[str, Any]) -> ModelError:
    """What a frame of the type `error` reports. It holds what the HTTP error would have."""
    details = frame.get("error") or frame
    status = frame.get("status") or frame.get("status_code")
    headers = {name.lower(): str(value) for name, value in (frame.get("headers") or {}).items()}
    return failure(details, status=status if isinstance(status, int) else None, headers=headers)


def may_be_about_the_socket(error: ModelError) -> bool:
    """Whether a POST might be served where a frame got this in place of a response."""
    if isinstance(error, ChainError | ContentError | ParameterError | QuotaError):
        return False
    if error.retryable:
        return error.code in ("network_error", "broken_stream")
    return error.code not in _ABOUT_THE_REQUEST
