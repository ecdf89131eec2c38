"""A framework's conversation as a request to a model. No I/O.

A framework keeps a reply's text and tool calls. The rest (reasoning, commentary, item ids, their order) travels
with the reply as a *memo*: a string that the adapter tucks into the framework's message.
"""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fabrica.core.errors import InputError
from fabrica.core.images import is_image_url
from fabrica.core.messages import (
    AssistantMessage,
    ImageMessage,
    Item,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.ports import ModelRequest, ModelResponse
from fabrica.core.records import to_json
from fabrica.core.tools import ToolDefinition

_MEMO_VERSION = 1


@dataclass(frozen=True)
class Image:
    url: str

    def __post_init__(self) -> None:
        if not is_image_url(self.url):  # a model may have written it, so it is never read as a path
            raise InputError("Give an image as bytes, a data URL or an http(s) URL.", code="invalid_image")


Content = Iterable[str | Image]


@dataclass
class Prompt:
    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"
    output_schema: Mapping[str, Any] | None = None  # any JSON Schema
    effort: str | None = None
    stop: Sequence[str] = ()
    instructions: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)

    def add_message(self, role: str, content: Content) -> None:
        """System messages are the instructions while nothing else has been said."""
        for part in content:
            if isinstance(part, Image):
                self.items.append(ImageMessage(part.url))
            elif not part.strip():
                continue
            elif role in ("system", "developer") and not self.items:
                self.instructions.append(part)
            else:
                self.items.append(TextMessage(part, role))

    def add_reply(self, text: str, calls: Iterable[ToolCallRequest], memo: str | None) -> None:
        """The framework's text and calls win over the memo: its user may have edited them."""
        waiting = {call.call_id: call for call in calls}
        items: list[Item] = []
        for kind, fields in _entries(memo):
            if kind == "reasoning":
                items.append(replace(Reasoning(**fields), summary=tuple(fields["summary"])))
            elif kind == "commentary":
                items.append(AssistantMessage(**fields))
            elif kind == "text" and text:
                items.append(AssistantMessage(text, **fields))
                text = ""
            elif kind == "call" and fields["call_id"] in waiting:
                items.append(replace(waiting.pop(fields["call_id"]), id=fields["id"]))
        items += [*([AssistantMessage(text)] if text else []), *waiting.values()]
        while items and isinstance(items[-1], Reasoning):  # a backend refuses reasoning that leads to nothing
            items.pop()
        self.items += items

    def add_result(self, call_id: str, tool_name: str, content: Content) -> None:
        parts = list(content)
        text = "\n".join(part for part in parts if isinstance(part, str))
        images = tuple(part.url for part in parts if isinstance(part, Image))
        self.items.append(ToolCallResult(call_id, tool_name, text, images=images))

    def request(self, strict_schema: Mapping[str, Any] | None) -> ModelRequest:
        instructions = "\n\n".join(self.instructions)
        items = tuple(self.items) or (TextMessage(instructions),)
        # From how the conversation opens, so that it is the same at every step and in every process.
        opening = json.dumps([instructions, getattr(items[0], "text", None)])
        conversation_id = str(uuid.uuid5(uuid.NAMESPACE_OID, opening))
        return ModelRequest(
            instructions, items, self.tools, self.tool_choice, strict_schema, self.effort, conversation_id
        )


def memo_of(response: ModelResponse) -> str:
    entries: list[tuple[str, dict[str, Any]]] = []
    for item in response.items:
        if isinstance(item, Reasoning):
            entries.append(("reasoning", item.model_dump()))
        elif isinstance(item, ToolCallRequest):
            entries.append(("call", {"call_id": item.call_id, "id": item.id}))
        elif item.phase == "commentary":
            entries.append(("commentary", item.model_dump()))
        else:
            entries.append(("text", {"phase": item.phase, "id": item.id}))
    return to_json({"fabrica": _MEMO_VERSION, "items": entries})


def definition_of(function: Mapping[str, Any]) -> ToolDefinition:
    """From a tool in OpenAI's form, which most frameworks can write."""
    if "name" not in (function := function.get("function", function)):
        raise unsupported(f"the built-in tool {function.get('type')!r}")
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return ToolDefinition(function["name"], function.get("description") or "", schema)


def unsupported(what: str) -> InputError:
    return InputError(
        f"Fabrica's models take text, images and function tools, but not {what}.", code="unsupported_content"
    )


def _entries(memo: str | None) -> list[tuple[str, dict[str, Any]]]:
    """Nothing for what another provider left in the same place."""
    try:
        document = json.loads(memo or "")
        return list(document["items"]) if document["fabrica"] == _MEMO_VERSION else []
    except (ValueError, LookupError, TypeError):
        return []
