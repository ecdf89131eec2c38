"""What a scripted model says, and how a scripted backend misbehaves."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from fabrica.core.usage import Usage

RequestT = TypeVar("RequestT")


@dataclass(frozen=True)
class Reply:
    """One model response. A plain string will do for a reply that is only text.

    Example:
        backend.script(Reply.call("add", a=3, b=9), Reply("12", reasoning="Adding."))
    """

    text: str | None = None
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()  # name, and arguments as data or as raw JSON
    reasoning: str | None = None  # a reasoning item with this summary, which may be empty
    commentary: str | None = None
    usage: Usage | None = None  # by default a token for every four characters
    used_percent: float | None = None  # of the 5-hour window, from this reply on
    delay: float = 0.0  # seconds before the reply starts
    searches: Sequence[str] = ()  # the queries of web searches, which come before the text
    citations: Sequence[tuple[str, str]] = ()  # the URL and title of each page that the text cites
    end_turn: bool = True  # False asks for another request
    other_items: Sequence[Mapping[str, Any]] = ()  # output items of any other type, as they are on the wire

    @classmethod
    def call(cls, tool_name: str, /, **arguments: Any) -> Self:
        """A call of one tool. A free-text tool takes its text as `input`."""
        return cls(calls=[(tool_name, arguments)])

    @classmethod
    def json(cls, value: Any) -> Self:
        """An answer that is `value` as JSON, for an agent with a typed output."""
        return cls(json.dumps(value))


@dataclass(frozen=True)
class Fault:
    """A response that goes wrong. Build one with the class methods."""

    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    text: str = ""  # streamed before the stream goes wrong
    events: Sequence[Mapping[str, Any]] = ()  # streamed after the text
    then: str = "end"  # or "cut", or "hang"

    @property
    def is_http(self) -> bool:
        """Whether it is a whole HTTP response, and not a stream that goes wrong."""
        return bool(self.body) or self.status != 200 or "content-length" in self.headers

    @classmethod
    def http(cls, status: int, body: object = "", headers: Mapping[str, str] | None = None) -> Self:
        """`body` is text, bytes, or data to send as JSON. With status 200 it is sent as the stream."""
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        return cls(status, text.encode() if isinstance(text, str) else text, headers or {})

    @classmethod
    def rate_limit(cls, retry_after: float = 0) -> Self:
        """A 429 that passes after `retry_after` seconds."""
        return cls.http(429, {"detail": "Rate limit exceeded"}, {"retry-after": f"{retry_after:g}"})

    @classmethod
    def usage_limit(cls, resets_in: float = 3600) -> Self:
        """The subscription's window is used up, for `resets_in` seconds."""
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": time.time() + resets_in}
        return cls.http(429, {"error": {**error, "resets_in_seconds": resets_in}})

    @classmethod
    def failed(cls, code: str, message: str = "Something went wrong.", *, after: str = "") -> Self:
        """`response.failed` inside an HTTP 200."""
        return cls(
            text=after, events=[{"type": "response.failed", "response": {"error": {"code": code, "message": message}}}]
        )

    @classmethod
    def incomplete(cls, after: str = "", *, output_tokens: int = 100) -> Self:
        """The model reaches its limit of output tokens."""
        usage = {"input_tokens": 10, "output_tokens": output_tokens}
        response = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "usage": usage}
        return cls(text=after, events=[{"type": "response.incomplete", "response": response}])

    @classmethod
    def cut(cls, after: str = "") -> Self:
        """The connection drops in the middle of the stream."""
        return cls(text=after, then="cut")

    @classmethod
    def silence(cls, after: str = "") -> Self:
        """The stream stays open and says nothing more."""
        return cls(text=after, then="hang")


Step = str | Reply | Fault


class Script(Generic[RequestT]):
    """Steps in order, and then one that repeats. A step may be a function of the request."""

    def __init__(self) -> None:
        self.requests: list[RequestT] = []
        self._steps: deque[Step | Callable[[RequestT], Step]] = deque()
        self._then: Step | Callable[[RequestT], Step] | None = None
        self._lock = threading.Lock()

    def script(
        self, *steps: Step | Callable[[RequestT], Step], then: Step | Callable[[RequestT], Step] | None = None
    ) -> Self:
        """Queue `steps`. `then` answers every request after them."""
        with self._lock:
            self._steps += steps
            self._then = self._then if then is None else then
        return self

    def _next_step(self, request: RequestT) -> Reply | Fault:
        with self._lock:
            step = self._steps.popleft() if self._steps else self._then
        if step is None:
            return Fault.http(400, {"detail": "The script has no reply left."})
        step = step(request) if callable(step) else step
        return Reply(step) if isinstance(step, str) else step
