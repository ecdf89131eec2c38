"""What every dialect is, and the parts that they share. No I/O."""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fabrica.core.errors import InputError, ModelError
from fabrica.core.messages import Item, WebSearchCall
from fabrica.core.ports import ModelRequest, ModelResponse, TextDelta
from fabrica.core.usage import Usage
from fabrica.models.dialects.sse import SseParser
from fabrica.models.failures import ParameterError, broken_stream

_MODEL_HEADERS = ("openai-model", "x-openai-model")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=dict).encode


@dataclass(frozen=True)
class Body:
    """A request's JSON object. Its last member, `key`, lists the conversation's `items`, which are already encoded.

    Attributes:
        briefing: What the response must note, if the instructions or the tools are new: see `briefing.py`.
        encode_output: Gives the response's items as the next request will hold them, where a socket needs that.
    """

    fields: Mapping[str, Any]
    key: str
    items: list[bytes]
    briefing: Mapping[str, Any] | None = None
    encode_output: Callable[[Sequence[Item]], list[bytes]] | None = None

    def encode(self) -> bytes:
        """The history is copied once, and only here."""
        pieces = list(self.items) or [b""]
        pieces[0] = b'%s,"%s":[%s' % (encode(self.fields)[:-1], self.key.encode(), pieces[0])
        pieces[-1] += b"]}"
        return b",".join(pieces)


class Dialect(ABC):
    """A wire format: a request to bytes, and bytes to events. It remembers what its server has refused.

    Args:
        setting_names: The `ModelSettings` that it sends, each with its name on the wire.
        extra_body: Added to every request.
    """

    tool_modes = ("auto", "none", "required")  # any other tool choice is the name of a tool
    can_search = False

    def __init__(self, setting_names: dict[str, str], extra_body: Mapping[str, Any] | None) -> None:
        self.setting_names = setting_names
        self._extra_body = dict(extra_body or {})
        self._warned: set[str] = set()
        if self._extra_body.keys() & {"input", "messages"} or self._extra_body.get("stream") is False:
            raise InputError("`extra_body` cannot hold the conversation or turn streaming off. Remove that key.")

    @abstractmethod
    def body(self, request: ModelRequest, model: str) -> Body: ...

    @abstractmethod
    def reader(self, model: str) -> "StreamReader": ...

    def adapt(self, error: ModelError, request: ModelRequest, model: str) -> bool:
        """From now on, leave out what the server refused with `error`. Returns whether the next body will differ."""
        if not isinstance(error, ParameterError):
            return False
        setting = "max_output_tokens" if error.parameter.startswith("max_") else error.parameter
        if setting not in request.settings:
            return False
        self.setting_names.pop(setting, None)
        return True

    def review(self, request: ModelRequest, response: ModelResponse) -> None:  # noqa: B027
        """Warn of, or raise for, whatever is wrong with a response that the server calls a success."""

    def with_options(self, fields: dict[str, Any], request: ModelRequest, model: str) -> dict[str, Any]:
        """`fields`, then `extra_body`, then the request's settings."""
        for key, value in self._extra_body.items():
            fields[key] = _merged(key, fields.get(key), value)
        for setting, value in request.settings.items():
            if value is None or (setting == "parallel_tool_calls" and "tools" not in fields):
                continue
            if setting in self.setting_names:
                fields[self.setting_names[setting]] = value
            else:
                self.warn_once(setting, f"{model} does not take the setting `{setting}` here, so it is ignored.")
        return fields

    def warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            logging.getLogger("fabrica").warning("%s", message)


def _merged(key: str, ours: Any, extra: Any) -> Any:
    """What is added to the agent's tools or output format must not replace them."""
    if ours and key == "tools":
        return [*ours, *(extra or ())]
    if ours and extra and key == "include":
        return list(dict.fromkeys([*ours, *extra]))
    if ours and isinstance(extra, Mapping) and key in ("text", "reasoning", "stream_options"):
        return {**ours, **extra}
    return extra


class StreamReader(ABC):
    """Turns one attempt's bytes into events, and at last into a `response`."""

    def __init__(self, model: str) -> None:
        self.model = model  # the one that serves
        self.response: ModelResponse | None = None
        self.response_id: str | None = None
        self.has_output = False  # the model has begun to write
        self._parser = SseParser()
        self._saw_event = False

    def take_headers(self, headers: Mapping[str, object]) -> None:
        """Note which model serves, if the headers say so. It may be another than was asked for."""
        for name, value in headers.items():
            if name.lower() in _MODEL_HEADERS and (served := re.fullmatch(r"[\w.:/@-]{1,200}", str(value))):
                self.model = served[0]

    def feed(self, chunk: bytes) -> Iterator[TextDelta | WebSearchCall]:
        """An empty chunk is the end of the stream."""
        with decoding():
            for name, data in self._parser.feed(chunk or b"\n\n"):
                self._saw_event = True
                if event := self.take(name, data):
                    yield event
                if self.response:
                    return
            if not chunk:
                self.end()

    @abstractmethod
    def take(self, name: bytes, data: bytes) -> TextDelta | WebSearchCall | None:
        """Take in one event of the stream, and return what the caller should hear of at once."""

    def end(self) -> None:
        raise broken_stream("ended before the answer was complete" if self._saw_event else "held no events")


@contextmanager
def decoding() -> Iterator[None]:
    """Report an event of an unexpected shape as a broken stream."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise broken_stream("held a malformed event") from None


def with_schema_described(instructions: str, schema: Mapping[str, Any]) -> str:
    """For a server that is not given the schema to enforce."""
    description = f"Your final answer is one JSON object, in this schema: {_encode(schema)}"
    return instructions if description in instructions else f"{instructions}\n\n{description}".lstrip()


def encode(value: object) -> bytes:
    return _encode(value).encode("utf-8", "replace")


def encoded_items(items: Sequence[Item], dialect: str, encode_item: Callable[[Item], bytes]) -> list[bytes]:
    """Each item's bytes, made only the first time it is sent. Empty bytes leave an item out."""
    pieces = []
    for item in items:
        if (piece := item.encodings.get(dialect)) is None:
            piece = item.encodings[dialect] = encode_item(item)
        if piece:
            pieces.append(piece)
    return pieces


def usage_from(usage: dict[str, Any] | None, inward: str, outward: str) -> Usage:
    usage = usage or {}
    return Usage(
        input_tokens=int(usage.get(f"{inward}_tokens") or 0),
        output_tokens=int(usage.get(f"{outward}_tokens") or 0),
        cached_tokens=int((usage.get(f"{inward}_tokens_details") or {}).get("cached_tokens") or 0),
        reasoning_tokens=int((usage.get(f"{outward}_tokens_details") or {}).get("reasoning_tokens") or 0),
        requests=1,
    )
