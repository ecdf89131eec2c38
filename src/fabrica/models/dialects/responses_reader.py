"""The stream of the Responses API. No I/O."""

import json
import logging
from dataclasses import replace
from typing import Any

from fabrica.core.messages import (
    AssistantMessage,
    Citation,
    OpaqueItem,
    OutputItem,
    Reasoning,
    ToolCallRequest,
    WebSearchCall,
)
from fabrica.core.ports import ModelResponse, TextDelta
from fabrica.core.text import printable
from fabrica.models.dialects.base import StreamReader, usage_from
from fabrica.models.failures import failure, incomplete, refused

# Not worth decoding. The first two echo the whole request.
_SKIPPED = frozenset(
    b"response." + name
    for name in (
        b"created",
        b"in_progress",
        b"content_part.added",
        b"content_part.done",
        b"output_text.done",
        b"function_call_arguments.delta",
        b"function_call_arguments.done",
        b"custom_tool_call_input.delta",
        b"custom_tool_call_input.done",
        b"reasoning_summary_text.delta",
    )
)
# What the attributes of a message, a call or a reasoning item hold.
_READ_FIELDS = frozenset(
    ("type", "id", "role", "phase", "call_id", "name", "arguments", "input", "summary", "encrypted_content")
)
_log = logging.getLogger("fabrica")
_decode = json.JSONDecoder().decode


class ResponsesReader(StreamReader):
    def __init__(self, model: str, author: str) -> None:
        super().__init__(model)
        self._author = author
        self._items: list[OutputItem] = []
        self._answer: list[str] = []  # the deltas of the latest message that is not commentary
        self._commentary: set[str | None] = set()
        self._error: dict[str, Any] = {}

    def take(self, name: bytes, data: bytes) -> TextDelta | WebSearchCall | None:
        has_headers = b'"headers"' in data
        if (name in _SKIPPED and not has_headers) or not data or data == b"[DONE]":
            return None
        event = _decode(data.decode())
        if has_headers:
            self.take_headers(event.get("headers") or {})
            self.take_headers((event.get("response") or {}).get("headers") or {})
        kind = event.get("type") or name.decode()
        self.has_output = self.has_output or kind.startswith("response.output_")
        match kind:
            case "response.output_text.delta":
                if event.get("item_id") not in self._commentary and (text := _text(event["delta"])):
                    self._answer.append(text)
                    return TextDelta(text)
            case "response.output_item.added" if event["item"].get("phase") == "commentary":
                self._commentary.add(event["item"].get("id"))
            case "response.output_item.added" if event["item"].get("type") == "message":
                self._answer.clear()
            case "response.output_item.done":
                item = self._item(event["item"])
                self._items.append(item)
                return item if isinstance(item, WebSearchCall) else None
            case "response.completed":
                self._finish(event["response"].get("status"), event["response"])
            case "response.incomplete" | "response.failed":
                self._finish(kind.removeprefix("response."), event.get("response") or {})
            case "error":  # `response.failed` may follow, and either may hold the details
                details = event.get("error") or event
                self._error = details if isinstance(details, dict) else {"message": details}
        return None

    def end(self) -> None:
        if self._error:
            raise failure(self._error)
        super().end()

    def _finish(self, status: str | None, wire: dict[str, Any]) -> None:
        """Some servers end every stream with `response.completed`, and only its status tells how it went."""
        if status == "failed":
            details = wire.get("error") or {}
            raise failure(self._error | {key: value for key, value in details.items() if value})
        response = self._response(wire)
        if status in ("incomplete", "cancelled"):
            reason = (wire.get("incomplete_details") or {}).get("reason")
            raise incomplete(reason, "".join(self._answer) or response.text, response)
        self.response_id = wire.get("id")
        self.response = response

    def _response(self, wire: dict[str, Any]) -> ModelResponse:
        items = self._items or map(self._item, wire.get("output") or ())  # `output` may be empty, or repeat the items
        usage = usage_from(wire.get("usage"), "input", "output")
        if dropped := _dropped_reasoning(wire):
            _log.debug("The server dropped reasoning from the input: %s", printable(", ".join(dropped)))
            usage = replace(usage, dropped_reasoning=len(dropped))
        return ModelResponse(tuple(items), self.model, usage, end_turn=wire.get("end_turn") is not False)

    def _item(self, wire: dict[str, Any]) -> OutputItem:
        """Read an item, and note its other fields. One that goes back changed makes the server drop later reasoning."""
        item = self._read_item(wire)
        if isinstance(item, OpaqueItem):
            return item
        others = {key: value for key, value in wire.items() if key not in _READ_FIELDS and value is not None}
        if isinstance(item, AssistantMessage) and len(others.get("content", ())) == 1:
            others["content"] = [{key: value for key, value in others["content"][0].items() if key != "text"}]
        return item.with_memo(received={self._author: others}) if others else item

    def _read_item(self, wire: dict[str, Any]) -> OutputItem:
        identifier = _text(wire.get("id") or "") or None
        match _text(wire["type"]):
            case "function_call":
                arguments = _text(wire.get("arguments") or "")
                return ToolCallRequest.from_json(_text(wire["call_id"]), _text(wire["name"]), arguments, identifier)
            case "custom_tool_call":
                text = {"input": _text(wire.get("input") or "")}
                return ToolCallRequest(_text(wire["call_id"]), _text(wire["name"]), text, identifier, free_text=True)
            case "message":
                return replace(_message(wire.get("content") or []), phase=wire.get("phase"), id=identifier)
            case "reasoning":
                summary = tuple(_text(part["text"]) for part in wire.get("summary") or ())
                return Reasoning(self._author, summary, wire.get("encrypted_content"), identifier)
            case "web_search_call":
                action = {**(wire.get("action") or {})}
                return WebSearchCall(self._author, wire, identifier or "", action, wire.get("status") == "failed")
        return OpaqueItem(self._author, wire)


def _dropped_reasoning(response: dict[str, Any]) -> list[str]:
    """The reason for each reasoning item that the server removed. To remove one at the end of a turn is normal."""
    reasons = []
    for change in response.get("input_transformations") or ():
        if change.get("type") == "reasoning" and change.get("action") == "removed":
            reasons.append(str(change.get("reason")))
    return [reason for reason in reasons if reason != "turn_boundary"]


def _message(parts: list[dict[str, Any]]) -> AssistantMessage:
    if refusal := "".join(part.get("refusal") or "" for part in parts):
        raise refused(refusal)
    text = ""
    citations: list[Citation] = []
    for part in parts:
        annotations = part.get("annotations") or ()
        citations += [_citation(each, len(text)) for each in annotations if each.get("type") == "url_citation"]
        text += part.get("text") or ""
    return AssistantMessage(text, citations=tuple(citations))


def _citation(wire: dict[str, Any], offset: int) -> Citation:
    """Its span counts from the start of its part, which is at `offset` in the message."""
    start, end = (None if wire.get(key) is None else offset + int(wire[key]) for key in ("start_index", "end_index"))
    return Citation(_text(wire["url"]), _text(wire.get("title") or ""), start, end)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
