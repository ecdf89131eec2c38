"""Requests of the Chat Completions API, as Ollama, vLLM, llama.cpp and most others take them. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.messages import (
    AssistantMessage,
    FileMessage,
    ImageMessage,
    Item,
    OpaqueItem,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.ports import ModelRequest, ModelResponse, ModelSettings
from fabrica.core.tools import FilePart
from fabrica.models.dialects.base import Body, Dialect, encode, encoded_items, with_schema_described
from fabrica.models.dialects.chat_reader import ChatReader
from fabrica.models.failures import ParameterError

_FEWEST_CHARS_A_TOKEN = 3
_MOST_CHARS_A_TOKEN = 7  # prose and code have 3 to 5
_LEAST_CHARS_CUT = 8000  # a shorter prompt fits the smallest window that servers default to


class ChatDialect(Dialect):
    """The Chat Completions API. A free-text tool is offered as a function with one argument, `input`."""

    def __init__(self, *, extra_body: Mapping[str, Any] | None = None) -> None:
        settings = {name: name for name in ModelSettings.__annotations__}
        super().__init__({**settings, "max_output_tokens": "max_tokens"}, extra_body)
        self._takes_reasoning_back = True  # until the server says that it does not
        self._takes_stream_options = True  # likewise
        self._takes_schema = True  # likewise
        self._fingerprints: set[str] = set()  # how the server has signed its answers

    def body(self, request: ModelRequest, model: str) -> Body:
        fields: dict[str, Any] = {"model": model, "stream": True}
        if self._takes_stream_options:
            fields["stream_options"] = {"include_usage": True}
        if request.tools:
            fields["tools"] = [
                _function(name=tool.name, description=tool.description, parameters=tool.argument_schema)
                for tool in request.tools
            ]
            choice = request.tool_choice
            fields["tool_choice"] = choice if choice in self.tool_modes else _function(name=choice)
        instructions = request.instructions
        if request.output_schema is not None and not self._takes_schema:
            fields["response_format"] = {"type": "json_object"}
            instructions = with_schema_described(instructions, request.output_schema)
        elif request.output_schema is not None:
            schema = {"name": "output", "strict": True, "schema": request.output_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.effort:
            fields["reasoning_effort"] = request.effort
        system = [encode({"role": "system", "content": instructions})] if instructions else []
        messages = _messages(request.items, _author(model) if self._takes_reasoning_back else None)
        return Body(self.with_options(fields, request, model), "messages", [*system, *messages])

    def reader(self, model: str) -> ChatReader:
        return ChatReader(model, _author(model), self._fingerprints)

    def adapt(self, error: ModelError, request: ModelRequest, model: str) -> bool:
        parameter = error.parameter if isinstance(error, ParameterError) else ""
        if parameter == "max_tokens" and "max_output_tokens" in self.setting_names:
            self.setting_names["max_output_tokens"] = "max_completion_tokens"  # as OpenAI's newer models call it
            return "max_output_tokens" in request.settings
        if parameter == "response_format":
            self._takes_schema = False
            return request.output_schema is not None
        if parameter == "stream_options":
            self._takes_stream_options = False
            return True
        if parameter.startswith("reasoning") and any(isinstance(item, OpaqueItem) for item in request.items):
            self._takes_reasoning_back = False
            return True
        return super().adapt(error, request, model)

    def review(self, request: ModelRequest, response: ModelResponse) -> None:
        """Ollama cuts a long prompt to its window, and only the count of tokens shows it."""
        texts = [request.instructions, *map(_text_of, request.items)]
        characters = sum(map(len, texts))
        tokens = response.usage.input_tokens
        if not tokens or characters < max(tokens * _FEWEST_CHARS_A_TOKEN, _LEAST_CHARS_CUT):
            return
        finding = f"The server counted only {tokens:,} tokens in a prompt of {characters:,} characters"
        advice = "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH) and set `context_window` to it."
        if "fp_ollama" in self._fingerprints and sum(len(text.split()) for text in texts) > tokens:  # a word takes one
            raise ModelError(f"{finding}, so it cut it. {advice}", code="context_length_exceeded")
        if characters > tokens * _MOST_CHARS_A_TOKEN:
            self.warn_once("cut prompt", f"{finding}, so it probably cut it. {advice}")


def _author(model: str) -> str:
    return f"chat/{model}"


def _text_of(item: Item) -> str:
    if isinstance(item, TextMessage | AssistantMessage):
        return item.text
    return item.result_text if isinstance(item, ToolCallResult) else ""


def _messages(items: Sequence[Item], author: str | None) -> Iterator[bytes]:
    """Here a turn's calls are one message, and nothing may come between them and their results."""
    for kind, grouped in groupby((item for item in items if _is_sent(item, author)), _kind):
        group = list(grouped)
        if kind == "assistant" and len(group) > 1:  # so no one item can keep its bytes
            yield encode(_assistant_message(group))
            continue
        yield from encoded_items(group, "chat", _encode)
        images = [url for item in group if isinstance(item, ToolCallResult) for url in item.images]
        files = [file for item in group if isinstance(item, ToolCallResult) for file in item.files]
        if images or files:  # a tool's message holds only text
            yield _user_message(f"The {'files' if files else 'images'} that the tools returned:", images, files)


def _is_sent(item: Item, author: str | None) -> bool:
    return item.model == author if isinstance(item, OpaqueItem) else not isinstance(item, Reasoning)


def _kind(item: Item) -> str:
    if isinstance(item, AssistantMessage | ToolCallRequest | OpaqueItem):
        return "assistant"
    return "tool" if isinstance(item, ToolCallResult) else "input"


def _assistant_message(items: list[Item]) -> dict[str, Any]:
    """With the vendor's own fields, which `ChatReader` kept for the message and for each call."""
    text = "\n\n".join(item.text for item in items if isinstance(item, AssistantMessage))
    message: dict[str, Any] = {"role": "assistant", "content": text}
    call_fields: dict[str, Any] = {}
    for item in items:
        if isinstance(item, OpaqueItem):
            message |= item.data["message"]
            call_fields |= item.data["calls"]
        elif isinstance(item, ToolCallRequest):
            arguments = "{}" if item.malformed else item.arguments_json  # servers parse these again for their template
            call = {"id": item.call_id, **_function(name=item.tool_name, arguments=arguments)}
            message.setdefault("tool_calls", []).append(call | call_fields.get(item.call_id, {}))
    return message


def _encode(item: Item) -> bytes:
    match item:
        case ToolCallResult():
            return encode({"role": "tool", "tool_call_id": item.call_id, "content": item.result_text})
        case ImageMessage():
            return _user_message(item.text, [str(item.image)], [])
        case FileMessage():
            return _user_message(item.text, [], [FilePart(str(item.file), str(item.filename))])
        case TextMessage():  # many chat templates know no developer, and take a system message only at the start
            return encode({"role": "assistant" if item.role == "assistant" else "user", "content": item.text})
    return encode(_assistant_message([item]))


def _user_message(text: str | None, images: list[str], files: list[FilePart]) -> bytes:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    parts += [{"type": "image_url", "image_url": {"url": url}} for url in images]
    parts += [{"type": "file", "file": {"filename": file.filename, "file_data": file.file_url}} for file in files]
    return encode({"role": "user", "content": parts})


def _function(**fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": fields}
