"""Requests of the Responses API, as the subscription's routes and compatible servers take them. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.messages import (
    AssistantMessage,
    Citation,
    FileMessage,
    ImageMessage,
    Item,
    OpaqueItem,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.ports import ModelRequest, ModelResponse
from fabrica.core.tools import FilePart, ToolDefinition, WebSearch
from fabrica.models.dialects.base import Body, Dialect, encode, encoded_items
from fabrica.models.dialects.briefing import Briefing, Change, briefings_in, changes, may_follow, start_of_request
from fabrica.models.dialects.responses_reader import ResponsesReader
from fabrica.models.failures import ParameterError

_SUBSCRIPTION_SETTINGS = ("parallel_tool_calls", "verbosity")
_API_SETTINGS = (*_SUBSCRIPTION_SETTINGS, "temperature", "top_p", "max_output_tokens")


class ResponsesDialect(Dialect):
    """The Responses API.

    Args:
        provider: Reasoning and unknown items go back only to the model of this provider that wrote them.
        always_reasons: These are a subscription's models, which all reason and take no sampling settings.
        namespace: Put function and free-text tools in a namespace of this name.
        cache_key: Send the conversation's id as `prompt_cache_key`.
        extra_body: Added to every request.

    Attributes:
        instructions_in_input: Open `input` with the instructions, as a developer message. From GPT-6.2 on, OpenAI
            never caches the field `instructions`. Other servers may not know the role, so they get the field, and
            are told of no change in a new message.
    """

    can_search = True
    instructions_in_input = True

    def __init__(
        self,
        provider: str,
        *,
        always_reasons: bool = False,
        namespace: str | None = None,
        cache_key: bool = True,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        settings = _SUBSCRIPTION_SETTINGS if always_reasons else _API_SETTINGS
        super().__init__({name: name for name in settings}, extra_body)
        self._provider = provider
        self._always_reasons = always_reasons
        self._namespace = namespace
        self._cache_key = cache_key
        self._shares_reasoning = True  # until the server says that it does not
        self._takes_free_text = True  # likewise
        self._takes_changes = True  # likewise

    def body(self, request: ModelRequest, model: str) -> Body:
        noted = briefings_in(request) if self.instructions_in_input else []
        briefings = self._briefings(request, noted)
        instructions = briefings[0].instructions
        fields: dict[str, Any] = {
            "model": model,
            "stream": True,
            "store": False,
            **self._tool_fields(request, briefings),
            **self._reasoning_fields(request.effort),
        }
        opening = []
        if instructions.strip():
            if self.instructions_in_input:
                opening.append(_developer_message(instructions))
            else:
                fields["instructions"] = instructions
        if request.output_schema is not None:
            schema = request.output_schema
            fields["text"] = {"format": {"type": "json_schema", "name": "output", "strict": True, "schema": schema}}
        if request.conversation_id and self._cache_key:
            fields["prompt_cache_key"] = request.conversation_id
        fields = self.with_options(fields, request, model)
        if verbosity := fields.pop("verbosity", None):
            fields["text"] = {**fields.get("text", {}), "verbosity": verbosity}
        note = None
        is_noted = len(noted) == len(briefings) and noted[-1].says_the_same(briefings[-1])
        if self.instructions_in_input and not is_noted:
            note = briefings[-1].note(opens=len(briefings) == 1)
        encoder = self._encoder(request, model, briefings)
        return Body(fields, "input", opening + encoder.encode_all(), note, encoder.encode)

    def reader(self, model: str) -> ResponsesReader:
        return ResponsesReader(model, self._author(model))

    def review(self, request: ModelRequest, response: ModelResponse) -> None:
        if response.usage.dropped_reasoning:
            self.warn_once(
                "dropped_reasoning",
                f"The server dropped some of {response.model}'s earlier reasoning, because the history, the tools or "
                "the settings before it have changed. The model may think parts of the task through again.",
            )

    def adapt(self, error: ModelError, request: ModelRequest, model: str) -> bool:
        briefings = self._briefings(request, briefings_in(request))
        if error.code == "invalid_encrypted_content":
            key = self._encoder(request, model, briefings).key
            for item in request.items:
                if isinstance(item, Reasoning | OpaqueItem):
                    item.encodings[key] = b""
            return True
        if error.code == "reasoning_unsupported":
            self._shares_reasoning = False
            return True
        has_free_text = any(tool.free_text for tool in request.tools)
        if has_free_text and isinstance(error, ParameterError) and error.parameter == "custom":
            self._takes_free_text = False
            return True
        if super().adapt(error, request, model):
            return True
        if error.code == "request_rejected" and any(change.tools for change in changes(briefings)):
            self._takes_changes = False
            return True
        return False

    def _briefings(self, request: ModelRequest, past: list[Briefing]) -> list[Briefing]:
        """The instructions and tools that open the request, and each change since. The last are the request's own."""
        items = request.items
        tools = {tool.name: self._tool(tool) for tool in request.tools}
        new = Briefing(start_of_request(items, len(items)), request.instructions, tools)
        is_free_to_choose = request.tool_choice in ("auto", "none")  # a forced choice may not reach an added tool
        if not (past and self.instructions_in_input and self._takes_changes and is_free_to_choose):
            return [new]
        if past[-1].says_the_same(new):
            return past
        return [*past, new] if may_follow(past, new, items) else [new]

    def _author(self, model: str) -> str:
        return f"{self._provider}/{model}"

    def _encoder(self, request: ModelRequest, model: str, briefings: Sequence[Briefing]) -> "_ItemEncoder":
        author = self._author(model)
        return _ItemEncoder(request.items, changes(briefings), author, self._namespace, self._takes_free_text)

    def _reasoning_fields(self, effort: str | None) -> dict[str, Any]:
        fields: dict[str, Any] = {"reasoning": {"effort": effort}} if effort else {}
        if self._shares_reasoning:
            if effort or self._always_reasons:
                fields.setdefault("reasoning", {})["summary"] = "auto"
            fields["include"] = ["reasoning.encrypted_content"]
        return fields

    def _tool_fields(self, request: ModelRequest, briefings: Sequence[Briefing]) -> dict[str, Any]:
        tools = list(briefings[0].tools.values())
        hosted = [_web_search(request.web_search)] if request.web_search else []
        choice: object = request.tool_choice
        if chosen := [tool for tool in tools if tool["name"] == choice and choice not in self.tool_modes]:
            choice = {"type": chosen[0]["type"], "name": choice}
            if self._namespace:  # a tool choice is not known to reach into a namespace
                tools, hosted, choice = chosen, [], "required"
        if self._namespace and tools:
            description = "The tools of this agent."
            tools = [{"type": "namespace", "name": self._namespace, "description": description, "tools": tools}]
        if tools or hosted:
            return {"tools": tools + hosted, "tool_choice": choice}
        return {"tool_choice": choice} if any(briefing.tools for briefing in briefings) else {}

    def _tool(self, tool: ToolDefinition) -> dict[str, Any]:
        named = {"name": tool.name, "description": tool.description}
        if not (tool.free_text and self._takes_free_text):
            # Without `strict: false` the backend rewrites the schema, and the model fills in every optional argument.
            return {"type": "function", **named, "strict": False, "parameters": tool.argument_schema}
        if tool.grammar:
            return {
                "type": "custom",
                **named,
                "format": {"type": "grammar", "syntax": "lark", "definition": tool.grammar},
            }
        return {"type": "custom", **named}


@lru_cache(maxsize=32)
def _developer_message(instructions: str) -> bytes:
    return encode(_message("developer", _content(instructions)))


def _web_search(search: WebSearch) -> dict[str, Any]:
    tool: dict[str, Any] = {"type": "web_search", "external_web_access": search.live}
    if search.allowed_domains:
        tool["filters"] = {"allowed_domains": list(search.allowed_domains)}
    return tool


@dataclass
class _ItemEncoder:
    items: Sequence[Item]
    changes: Sequence[Change]
    author: str
    namespace: str | None
    takes_free_text: bool

    def __post_init__(self) -> None:
        self._backwards = reversed(self.items)
        self._calls: dict[str, bool] = {}  # whether each is free text, as far as `_backwards` has been read
        self._added = [tool["name"] for change in self.changes for tool in change.tools]

    @property
    def key(self) -> str:
        """Items keep their bytes under this name."""
        return " ".join([self.author if self.takes_free_text else f"{self.author}/functions", *self._added])

    def encode_all(self) -> list[bytes]:
        """The items, with each change where it was made."""
        pieces = []
        start = 0
        for change in self.changes:
            pieces += self.encode(self.items[start : change.at])
            if change.tools:
                pieces.append(encode({"type": "additional_tools", "role": "developer", "tools": change.tools}))
            if change.text:
                pieces.append(_developer_message(change.text))
            start = change.at
        return pieces + self.encode(self.items[start:])

    def encode(self, items: Sequence[Item]) -> list[bytes]:
        return encoded_items(items, self.key, self._encode)

    def _encode(self, item: Item) -> bytes:
        wire = self._wire(item)
        if not wire:
            return b""
        received = item.memo.get("received", {}).get(self.author, {})
        if isinstance(item, AssistantMessage) and "content" in received:
            received = {**received, "content": [{"text": item.text, **part} for part in received["content"]]}
        if isinstance(item, ToolCallRequest):
            received = {**received, "namespace": self._namespace_of(item, received)}
            received = {key: value for key, value in received.items() if value is not None}
        return encode({**wire, **received})

    def _wire(self, item: Item) -> Mapping[str, Any] | None:
        match item:
            case ToolCallRequest():
                return self._call(item)
            case ToolCallResult():
                return self._result(item)
            case Reasoning() if item.model == self.author and item.encrypted_content:
                summary = [{"type": "summary_text", "text": text} for text in item.summary]
                wire = {"type": "reasoning", "summary": summary, "encrypted_content": item.encrypted_content}
                return wire | _id(item.id, "rs")
            case OpaqueItem() if item.model == self.author:
                return item.data
            case AssistantMessage():
                return _answer(item)
            case TextMessage(role="assistant"):
                return _answer(AssistantMessage(item.text))
            case TextMessage():
                return _message(item.role, _content(item.text))
            case ImageMessage():
                return _message(item.role, _content(item.text, images=[str(item.image)]))
            case FileMessage():
                return _message(item.role, _content(item.text, files=[FilePart(str(item.file), str(item.filename))]))
        return None

    def _call(self, call: ToolCallRequest) -> dict[str, Any]:
        named = {"call_id": call.call_id, "name": call.tool_name}
        if call.free_text and self.takes_free_text:
            return {"type": "custom_tool_call", **named, "input": call.arguments["input"], **_id(call.id, "ctc")}
        return {"type": "function_call", **named, "arguments": call.arguments_json, **_id(call.id, "fc")}

    def _namespace_of(self, call: ToolCallRequest, received: Mapping[str, Any]) -> str | None:
        """The server puts a tool that was added later in a namespace of the tool's own name, and no other tool."""
        namespace: str | None = received.get("namespace")
        if call.tool_name in self._added:
            return namespace if received else call.tool_name
        return self.namespace if namespace in (None, call.tool_name) else namespace

    def _result(self, result: ToolCallResult) -> dict[str, Any]:
        is_custom = self.takes_free_text and self._is_free_text(result.call_id)
        output: object = result.result_text
        if result.images or result.files:
            output = _content(result.result_text, result.images, result.files)
        kind = "custom_tool_call_output" if is_custom else "function_call_output"
        return {"type": kind, "call_id": result.call_id, "output": output}

    def _is_free_text(self, call_id: str) -> bool:
        """It reads the history from the end, where a new result's call is, and no part of it twice."""
        while call_id not in self._calls and (item := next(self._backwards, None)):
            if isinstance(item, ToolCallRequest):
                self._calls[item.call_id] = item.free_text
        return self._calls.get(call_id, False)


def _answer(message: AssistantMessage) -> dict[str, Any]:
    part: dict[str, Any] = {"type": "output_text", "text": message.text}
    if annotations := [_annotation(each) for each in message.citations if None not in (each.start, each.end)]:
        part["annotations"] = annotations
    phase = {"phase": message.phase} if message.phase else {}
    return {**_message("assistant", [part]), **_id(message.id, "msg"), **phase}


def _annotation(citation: Citation) -> dict[str, Any]:
    span = {"start_index": citation.start, "end_index": citation.end}
    return {"type": "url_citation", "url": citation.url, "title": citation.title, **span}


def _message(role: str, content: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "message", "role": "developer" if role == "system" else role, "content": content}


def _content(text: str | None, images: Sequence[str] = (), files: Sequence[FilePart] = ()) -> list[dict[str, Any]]:
    parts = [{"type": "input_text", "text": text}] if text else []
    parts += [{"type": "input_image", "image_url": url} for url in images]
    return parts + [{"type": "input_file", "filename": file.filename, "file_data": file.file_url} for file in files]


def _id(value: str | None, prefix: str) -> dict[str, str]:
    """Another provider's id would be refused."""
    return {"id": value} if value and value.startswith(prefix) else {}
