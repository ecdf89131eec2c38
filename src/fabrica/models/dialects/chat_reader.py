"""The stream of the Chat Completions API, with what its many servers add to it. No I/O."""

import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fabrica.core.messages import AssistantMessage, OpaqueItem, OutputItem, Reasoning, ToolCallRequest
from fabrica.core.ports import ModelResponse, TextDelta
from fabrica.models.dialects.base import StreamReader, usage_from
from fabrica.models.failures import broken_stream, failure, incomplete, refused

# Finish reasons, by how they start. Gemini adds a detail after a colon.
_CUT_OFF = re.compile(
    r"(?i)length|max_(output_)?tokens|model_length|model_context_window_exceeded|repetition"
    r"|content_filter|safety|recitation|sensitive|prohibited_content|blocklist|spii"
)
_ABORTED = re.compile(
    r"(?i)abort|(network_)?error|insufficient_system_resource|function_call_filter|malformed_function"
)
# A vendor's fields that it wants back with the message, such as `reasoning_content` or Gemini's `extra_content`.
_VENDOR_FIELD = re.compile("reasoning|thinking|thought|signature|extra_content|provider_specific")
_STREAMED_IN_BLOCKS = ("text", "summary", "thinking")


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    vendor_fields: dict[str, Any] = field(default_factory=dict)

    def goes_on_with(self, call_id: object, name: str) -> bool:
        """Some servers number every call 0, some give no ids, and some send the name late or with every piece."""
        if not (name and self.name):
            return True
        if call_id:
            return str(call_id) == self.id
        return name == self.name and not self._has_whole_arguments()

    def _has_whole_arguments(self) -> bool:
        try:
            json.loads("".join(self.arguments))
        except ValueError:
            return False
        return True


class ChatReader(StreamReader):
    def __init__(self, model: str, author: str, fingerprints: set[str] | None = None) -> None:
        """The stream's `system_fingerprint` is added to `fingerprints`."""
        super().__init__(model)
        self._fingerprints = set() if fingerprints is None else fingerprints
        self._author = author
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thoughts: list[str] = []  # those that came as parts of the content
        self._vendor_pieces: dict[str, list[Any]] = defaultdict(list)
        self._calls: list[_Call] = []
        self._call_at: dict[int, _Call] = {}
        self._usage: dict[str, Any] | None = None
        self._finished = False
        self._cut_off: str | None = None  # the finish reason; the usage may still follow it

    def take(self, name: bytes, data: bytes) -> TextDelta | None:
        if data.strip() == b"[DONE]":
            self._complete()
            return None
        event = json.loads(data.decode() or "{}")
        choice = (event.get("choices") or [{}])[0]
        if error := event.get("error") or choice.get("error"):
            raise failure(error)
        if event.get("object") == "error":  # older versions of vLLM
            raise failure(event)
        self._fingerprints.add(str(event.get("system_fingerprint")))
        self.has_output = self.has_output or bool(choice)
        self._usage = event.get("usage") or self._usage
        text = self._take_delta(choice.get("delta") or {})
        for reason in filter(None, (choice.get("finish_reason"), choice.get("native_finish_reason"))):
            self._take_finish_reason(str(reason))
        return TextDelta(text) if text else None

    def end(self) -> None:
        if not self._finished:
            super().end()
        self._complete()

    def _take_delta(self, delta: dict[str, Any]) -> str:
        text = ""
        for key, value in delta.items():
            if value is None:
                continue
            if key == "content":
                text = value if isinstance(value, str) else self._take_parts(value)
                self._text.append(text)
            elif key == "refusal":
                self._refusal.append(value)
            elif key == "tool_calls":
                for piece in value:
                    self._take_call(piece)
            elif _VENDOR_FIELD.search(key):
                self._vendor_pieces[key].append(value)
        return text

    def _take_parts(self, parts: list[Any]) -> str:
        for part in parts:
            if isinstance(part, dict):
                self._thoughts.append(_text_of(part.get("thinking")))
                self._refusal.append(part.get("refusal") or "")
        return _text_of(parts)

    def _take_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        index = piece.get("index") or 0
        call = self._call_at.get(index)
        name = str(function.get("name") or "")
        if call is None or not call.goes_on_with(piece.get("id"), name):
            call = self._call_at[index] = _Call(str(piece.get("id") or f"call_{os.urandom(8).hex()}"))
            self._calls.append(call)
        call.name = call.name or name
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        call.vendor_fields |= {key: value for key, value in piece.items() if value and _VENDOR_FIELD.search(key)}

    def _take_finish_reason(self, reason: str) -> None:
        if _ABORTED.match(reason):
            raise broken_stream("was aborted by the server")
        if _CUT_OFF.match(reason):
            self._cut_off = reason
        self._finished = True

    def _complete(self) -> None:
        if refusal := "".join(self._refusal):
            raise refused(refusal)
        response = ModelResponse(self._items(), self.model, usage_from(self._usage, "prompt", "completion"))
        if self._cut_off:
            raise incomplete(self._cut_off, response.text, response)
        self.response = response

    def _items(self) -> tuple[OutputItem, ...]:
        message_fields = {key: _joined(pieces) for key, pieces in self._vendor_pieces.items()}
        call_fields = {call.id: call.vendor_fields for call in self._calls if call.vendor_fields}
        thought = message_fields.get("reasoning_content") or message_fields.get("reasoning") or self._thoughts
        text = "".join(self._text)
        items: list[OutputItem] = []
        if summary := _text_of(thought):
            items.append(Reasoning(self._author, (summary,)))
        if (message_fields or call_fields) and (text or self._calls):
            items.append(OpaqueItem(self._author, {"message": message_fields, "calls": call_fields}))
        if text:
            items.append(AssistantMessage(text))
        for call in self._calls:
            items.append(ToolCallRequest.from_json(call.id, call.name or "unnamed", "".join(call.arguments)))
        return tuple(items)


def _text_of(content: object) -> str:
    """Of a string, a text part or a list of either."""
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict) and content.get("type") in (None, "text", "output_text"):
        return _text_of(content.get("text"))
    return content if isinstance(content, str) else ""


def _joined(pieces: list[Any]) -> Any:
    """A field's value, from the pieces in which it was streamed."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return _joined_blocks([block for piece in pieces for block in piece])
    if all(isinstance(piece, dict) for piece in pieces):
        return {key: value for piece in pieces for key, value in piece.items()}
    return pieces[-1]


def _joined_blocks(fragments: list[Any]) -> list[Any]:
    """OpenRouter streams a block of reasoning in fragments, and its signature holds only for the whole."""
    blocks: list[Any] = []
    for fragment in fragments:
        if blocks and _continues(blocks[-1], fragment):
            for key, value in fragment.items():
                if value:
                    blocks[-1][key] = (blocks[-1].get(key) or "") + value if key in _STREAMED_IN_BLOCKS else value
        else:
            blocks.append(fragment)
    return blocks


def _continues(block: object, fragment: object) -> bool:
    if not isinstance(block, dict) or not isinstance(fragment, dict) or block.get("signature") or block.get("data"):
        return False
    return all(block.get(key) == fragment.get(key) for key in ("type", "index"))
