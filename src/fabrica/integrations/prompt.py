"""A framework's conversation as a request to a model. No I/O."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from fabrica.core.errors import InputError
from fabrica.core.images import is_image_url
from fabrica.core.messages import (
    AssistantMessage,
    FileMessage,
    ImageMessage,
    Item,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.ports import ModelRequest, ModelSettings
from fabrica.core.tools import FilePart, ToolDefinition, WebSearch
from fabrica.integrations.memo import Memos, decode_memo, text_digest


@dataclass(frozen=True)
class Image:
    """An image in a framework's message, as a data URL or an http(s) URL."""

    url: str

    def __post_init__(self) -> None:
        if not is_image_url(self.url):  # a model may have written it, so it is never read as a path
            raise InputError("Give an image as bytes, a data URL or an http(s) URL.", code="invalid_image")


@dataclass(frozen=True)
class File:
    """A PDF in a framework's message, as a data URL."""

    url: str
    name: str


Content = Iterable[str | Image | File]
_MIN_CACHED_CHARS = 4096  # about 1,024 tokens
# What frameworks and the OpenAI API call the settings, where that is not their own name.
_SETTING_NAMES = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}


@dataclass
class Prompt:
    """One request, gathered from a framework's messages with the `add_` methods."""

    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"
    output_schema: Mapping[str, Any] | None = None  # any JSON Schema
    effort: str | None = None
    stop: Sequence[str] = ()
    settings: ModelSettings = field(default_factory=lambda: ModelSettings())
    web_search: WebSearch | None = None
    instructions: list[str] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)

    def add_message(self, role: str, content: Content) -> None:
        """System messages are the instructions while nothing else has been said."""
        for part in content:
            if isinstance(part, Image):
                self.items.append(ImageMessage(part.url))
            elif isinstance(part, File):
                self.items.append(FileMessage(part.url, filename=part.name))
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
        for item in decode_memo(memo):
            if isinstance(item, ToolCallRequest):
                if item.call_id in waiting:
                    items.append(_restored_call(waiting.pop(item.call_id), item))
            elif not isinstance(item, AssistantMessage) or item.phase == "commentary":
                items.append(item)
            elif text:
                items.append(_restored_text(text, item))
                text = ""
        items += [*([AssistantMessage(text)] if text else []), *waiting.values()]
        while items and isinstance(items[-1], Reasoning):  # a backend refuses reasoning that leads to nothing
            items.pop()
        self.items += items

    def add_result(self, call_id: str, tool_name: str, content: Content) -> None:
        parts = list(content)
        text = "\n".join(part for part in parts if isinstance(part, str))
        images = tuple(part.url for part in parts if isinstance(part, Image))
        files = tuple(FilePart(part.url, part.name) for part in parts if isinstance(part, File))
        self.items.append(ToolCallResult(call_id, tool_name, text, images=images, files=files))

    def add_chat_message(self, message: Mapping[str, Any], content: Content, memos: Memos) -> None:
        """Add a message in the form of Chat Completions, which has no place for a memo: `memos` has kept it."""
        if message["role"] == "assistant":
            calls = [
                ToolCallRequest.from_json(call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in message.get("tool_calls") or ()
            ]
            text = "".join(part for part in content if isinstance(part, str))
            self.add_reply(text, calls, memos.recall(calls))
        elif message["role"] == "tool":
            call_id = message["tool_call_id"]
            self.add_result(call_id, self.tool_name_of(call_id) or message.get("name") or "", content)
        else:
            self.add_message(message["role"], content)

    def tool_name_of(self, call_id: str) -> str:
        calls = (item for item in reversed(self.items) if isinstance(item, ToolCallRequest))
        return next((call.tool_name for call in calls if call.call_id == call_id), "")

    def request(self, strict_schema: Mapping[str, Any] | None) -> ModelRequest:
        instructions = "\n\n".join(self.instructions)
        items = tuple(self.items) or (TextMessage(instructions),)
        return ModelRequest(
            instructions,
            items,
            self.tools,
            self.tool_choice,
            strict_schema,
            self.effort,
            _cache_key(instructions, items[0]),
            self.web_search,
            self.settings,
        )


def _cache_key(instructions: str, first_item: Item) -> str:
    """Derive the key from how the conversation opens, so that it is the same at every step and in every process.

    Conversations share it if their instructions alone are long enough to be cached.
    """
    opening = None if len(instructions) >= _MIN_CACHED_CHARS else getattr(first_item, "text", None)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([instructions, opening])))


def _restored_call(call: ToolCallRequest, original: ToolCallRequest) -> ToolCallRequest:
    """The framework's call, in the form in which the model wrote it unless its arguments were edited."""
    if original.raw_arguments and original.arguments == call.arguments:
        call = replace(call, raw_arguments=original.raw_arguments)
    return replace(call, id=original.id).with_memo(**original.memo)


def _restored_text(text: str, original: AssistantMessage) -> AssistantMessage:
    message = replace(original, text=text)
    return message.with_memo(**original.memo) if text_digest(text) == original.memo["digest"] else message


def model_settings(*sources: Mapping[str, Any]) -> ModelSettings:
    """The model settings among a framework's options. A later source wins. Stop words are `Prompt.stop`."""
    names = ModelSettings.__optional_keys__ - {"stop"}
    given = ((_SETTING_NAMES.get(key, key), value) for source in sources for key, value in source.items())
    return cast(ModelSettings, {key: value for key, value in given if key in names and value is not None})


def definition_of(function: Mapping[str, Any]) -> ToolDefinition:
    """From a tool in OpenAI's form, which most frameworks can write."""
    if "name" not in (function := function.get("function", function)):
        raise unsupported(f"the built-in tool {function.get('type')!r}")
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return ToolDefinition(function["name"], function.get("description") or "", schema)


def chat_call(call: ToolCallRequest) -> dict[str, Any]:
    """A tool call in the form of Chat Completions."""
    function = {"name": call.tool_name, "arguments": call.arguments_json}
    return {"id": call.call_id, "type": "function", "function": function}


def unsupported(what: str) -> InputError:
    return InputError(
        f"Fabrica's models take text, images and function tools, but not {what}.", code="unsupported_content"
    )
