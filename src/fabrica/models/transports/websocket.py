"""A conversation's requests on one WebSocket, each with only its new items. Whatever goes wrong, POST takes over."""

import json
import logging
import time
from collections.abc import AsyncGenerator, Hashable, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fabrica.core.context import RunContext
from fabrica.core.errors import ModelError
from fabrica.core.messages import AssistantMessage, ToolCallRequest
from fabrica.core.ports import ModelEvent, ModelRequest, ModelResponse
from fabrica.models.account import BASE_HEADERS
from fabrica.models.dialects.base import Body, StreamReader, decoding
from fabrica.models.error_codes import ChainError
from fabrica.models.quota import quota_from_frame
from fabrica.models.transports import frames
from fabrica.models.transports.base import Attempt, Transport
from fabrica.models.transports.chain import Chain
from fabrica.models.transports.post import Post
from fabrica.system.loops import loop_local

if TYPE_CHECKING:
    from fabrica.system.websocket import Socket

_MAX_AGE_SECONDS = 45 * 60  # the server ends a connection at 60 minutes, even in the middle of a response
_TOOL_SECONDS = 20 * 60  # that a socket waits for the results of tools, or for a person's decision
_TURN_SECONDS = 5 * 60  # that it waits for a conversation's next turn
_ACCEPT_SECONDS = 45.0  # for a response to begin, which takes a second or two unless the connection is dead
_SLOW_UPLINK = 100_000  # bytes a second
_log = logging.getLogger("fabrica")


@dataclass
class SocketHealth:
    """How a model's sockets have fared. After a `failure`, the model stays on POST."""

    failure: str | None = None
    chained: int = 0  # answers to requests that held only new items


def gains_from_socket(request: ModelRequest) -> bool:
    """Whether later requests are likely to extend this one. One with a forced tool choice differs from the next."""
    if request.conversation_id is None or request.in_batch or request.tool_choice != "auto":
        return False
    return bool(request.tools) or _is_conversation(request)


def _is_conversation(request: ModelRequest) -> bool:
    if request.session and not RunContext.current():  # a child agent only works for the session
        return True
    return any(isinstance(item, AssistantMessage) and item.phase != "commentary" for item in request.items)


class WebSocket(Transport):
    """Tries the socket, and hands the request to `post` once that has failed."""

    def __init__(self, post: Post, health: SocketHealth) -> None:
        super().__init__(post.account, post.dialect, post.path, post.idle_timeout)
        self._post = post
        self._health = health
        self._is_on_post = False
        self._has_reconnected = False
        self._was_accepted = False  # the server began a response to the latest attempt, which may cost quota

    async def exchange(self, attempt: Attempt) -> AsyncGenerator[Iterable[ModelEvent], None]:
        self._was_accepted = False
        connection = None if self._is_on_post or self._health.failure else await self._connection(attempt)
        self._is_on_post = connection is None
        async with aclosing(self._ask(connection, attempt) if connection else self._post.exchange(attempt)) as arrivals:
            async for events in arrivals:
                yield events

    def adapt(self, attempt: Attempt, error: ModelError) -> bool:
        if self._is_on_post:
            return self._post.adapt(attempt, error)
        is_lost = isinstance(error, ChainError)
        if is_lost and not self._has_reconnected:
            self._has_reconnected = True
            return True
        is_suspect = is_lost or (not self._was_accepted and frames.may_be_about_the_socket(error))
        if is_suspect or error.retryable:
            self._health.failure = str(error)
            _log.debug("The WebSocket failed, so requests go by POST from now on.")
        return is_suspect

    async def _ask(self, connection: "_Connection", attempt: Attempt) -> AsyncGenerator[Iterable[ModelEvent], None]:
        from fabrica.system import http

        is_kept = False
        try:
            body = self._body(attempt)
            news = connection.chain.shortened(body) if connection.chain else body
            frame = self._frame(news)
            with http.socket_failures(self.url, self.idle_timeout):
                await connection.socket.send(frame, self.idle_timeout)
                while attempt.reader.response is None:
                    yield self._events(await self._receive(connection.socket, len(frame)), attempt.reader)
            if news is not body:
                self._health.chained += 1
            is_kept = self._keep(connection, attempt, body, attempt.reader.response)
        finally:
            if not is_kept:
                await connection.socket.close()  # which is also how a response is cancelled

    async def _receive(self, socket: "Socket", sent_bytes: int) -> list[bytes]:
        """A proxy may swallow frames, and an idle connection may have died unnoticed, so the first wait is short."""
        first_wait = _ACCEPT_SECONDS + sent_bytes / _SLOW_UPLINK
        if self._was_accepted or self.idle_timeout <= first_wait:
            return await socket.receive(self.idle_timeout)
        try:
            return await socket.receive(first_wait)
        except TimeoutError:
            raise ModelError("The request on the WebSocket got no answer.", code="network_error") from None

    async def _connection(self, attempt: Attempt) -> "_Connection | None":
        """The conversation's idle connection, or a new one. None if too many are open."""
        from fabrica.system import http

        headers = {"user-agent": BASE_HEADERS["user-agent"], **attempt.headers}
        headers |= self.account.socket_headers(attempt.request.conversation_id)
        owner = (self.url, *headers.items())  # so no other account or token gets it
        for connection in loop_local(_Idle).get(owner, ()):
            if connection.serves(attempt.request):
                connection.leave_idle()
                return connection
        socket = await http.open_socket(self.url, headers, timeout=self.idle_timeout)
        if socket is None:
            return None
        connection = _Connection(socket, owner)
        socket.when_closed(connection.leave_idle)
        return connection

    def _frame(self, body: Body) -> bytes:
        frame = frames.request_frame(body, with_stream=self.account.socket_takes_stream)
        if len(frame) >= frames.MAX_FRAME_BYTES:
            raise ModelError("The request is too large for a WebSocket frame.", code="request_rejected")
        items = len(body.items)
        _log.debug("WebSocket %s: model %s, %d items, %d bytes", self.path, body.fields["model"], items, len(frame))
        return frame

    def _events(self, arrived: list[bytes], reader: StreamReader) -> Iterator[ModelEvent]:
        with decoding():
            for frame in arrived:
                kind = frames.type_of(frame)
                if kind == b"error":
                    raise frames.failure_in(json.loads(frame))
                if kind == b"codex.rate_limits" and (quota := quota_from_frame(json.loads(frame))):
                    yield quota
                if kind.startswith(b"response."):
                    self._was_accepted = True
                if event := reader.take(kind, frame):
                    yield event
                if reader.response:
                    return

    def _keep(self, connection: "_Connection", attempt: Attempt, sent: Body, response: ModelResponse) -> bool:
        """Leave the connection idle for the next request, if one is expected. Returns whether it did."""
        request = attempt.request
        calls = response.tool_calls
        if not (connection.socket.is_open and (calls or not response.end_turn or _is_conversation(request))):
            return False
        assert sent.encode_output
        answered = Body(sent.fields, sent.key, sent.items + sent.encode_output(response.items))
        connection.chain = Chain(attempt.reader.response_id, answered)
        connection.open_call = calls[-1].call_id if calls else None
        connection.become_idle(_TOOL_SECONDS if calls else _TURN_SECONDS)
        return True


@dataclass(eq=False)
class _Connection:
    socket: "Socket"
    owner: Hashable = field(repr=False)
    chain: Chain | None = None
    open_call: str | None = None  # a call of the latest response
    opened_at: float = field(default_factory=time.time)  # by the wall clock, which runs on while a laptop sleeps
    expires_at: float = 0.0

    def serves(self, request: ModelRequest) -> bool:
        """Runs may share a conversation id, and a connection that awaits a tool's result belongs to one of them."""
        if not self.socket.is_open or time.time() >= self.expires_at:
            return False
        calls = (item.call_id for item in reversed(request.items) if isinstance(item, ToolCallRequest))
        return self.open_call is None or self.open_call in calls

    def become_idle(self, seconds: float) -> None:
        self.expires_at = min(time.time() + seconds, self.opened_at + _MAX_AGE_SECONDS)
        self.socket.close_after(self.expires_at - time.time())
        loop_local(_Idle).setdefault(self.owner, []).append(self)

    def leave_idle(self) -> None:
        idle = loop_local(_Idle)
        if others := [each for each in idle.pop(self.owner, ()) if each is not self]:
            idle[self.owner] = others


class _Idle(dict[Hashable, list[_Connection]]):
    """The connections that await a next request, by owner."""
