"""The loopback backend's side of a WebSocket. Like the real one, it remembers only its latest response."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from socket import socket
from typing import Any

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Ping, TextMessage
from wsproto.extensions import PerMessageDeflate

from fabrica.models.dialects.base import encode
from fabrica.models.transports import frames
from fabrica.testing import rules, streams
from fabrica.testing.replies import Fault, Reply

Event = Mapping[str, Any]
_TERMINAL = ("response.completed", "response.failed", "response.incomplete", "error")
_ONLY_BY_POST = {"type": "error", "status": 400, "error": {"message": "This scripted fault needs a POST."}}


class SocketSession:
    """Serves one connection.

    Args:
        answer: Gives the step for a request's whole body, and the frame that it came in.
        defer: Takes a fault that the client will now ask for again by POST.
        quota: Gives the frame that opens each response, on a route that has one.
    """

    def __init__(
        self,
        connection: socket,
        answer: Callable[[bytes, bytes], Reply | Fault],
        defer: Callable[[Fault], None],
        quota: Callable[[], Event] | None,
    ) -> None:
        self._connection = connection
        self._answer = answer
        self._defer = defer
        self._quota = quota
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._latest: dict[str, list[Any]] = {}  # a response's id, and the history up to its end

    def serve(self, path: str, headers: Mapping[str, str]) -> None:
        self._protocol.initiate_upgrade_connection([(n.encode(), v.encode()) for n, v in headers.items()], path)
        self._connection.sendall(self._protocol.send(AcceptConnection(extensions=[PerMessageDeflate()])))
        for frame in self._received():
            if len(frame) >= frames.MAX_FRAME_BYTES:
                self._connection.sendall(self._protocol.send(CloseConnection(1009)))
                return
            if not self._respond(frame):
                return

    def _received(self) -> Iterator[bytes]:
        pieces = []
        while data := self._connection.recv(2**16):
            self._protocol.receive_data(data)
            for event in self._protocol.events():
                if isinstance(event, Ping | CloseConnection):
                    self._connection.sendall(self._protocol.send(event.response()))
                if isinstance(event, CloseConnection):
                    return
                if isinstance(event, TextMessage):
                    pieces.append(event.data)
                    if event.message_finished:
                        yield "".join(pieces).encode()
                        pieces.clear()

    def _respond(self, frame: bytes) -> bool:
        """Returns whether the connection stays open."""
        body = json.loads(frame)
        previous = body.pop("previous_response_id", None)
        history = self._latest.get(previous) if previous else []
        self._latest = {}
        if body.pop("type", None) != "response.create":
            return self._refuse("invalid_request_error", "A frame must have the type response.create.")
        if history is None:
            return self._refuse("previous_response_not_found", f"Previous response with id '{previous}' not found.")
        body = {"stream": True, **body, "input": history + body["input"]}
        step = Reply() if body.get("generate") is False else self._answer(encode(body), frame)
        if self._quota:
            self._send(self._quota())
        if isinstance(step, Fault) and step.is_http:
            self._send(self._error_frame(step))
            return True
        events = streams.responses_events(step, body.get("model", ""), 0, rules.declarations(body))
        self._send(*events)
        if isinstance(step, Reply):
            output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
            self._latest = {events[-1]["response"]["id"]: body["input"] + output}
            return True
        return step.then == "hang" or events[-1]["type"] in _TERMINAL

    def _error_frame(self, fault: Fault) -> Event:
        """A client asks again by POST after a refusal that it cannot place, and must then get the same fault."""
        with suppress(ValueError, AttributeError):
            document = json.loads(fault.body)
            details = document.get("error") or document.get("detail") or document
            frame = {"type": "error", "status": fault.status, "error": details, "headers": dict(fault.headers)}
            if fault.status >= 400 and not frames.may_be_about_the_socket(frames.failure_in(frame)):
                return frame
        self._defer(fault)
        return _ONLY_BY_POST

    def _refuse(self, code: str, message: str) -> bool:
        error = {"type": "invalid_request_error", "code": code, "message": message}
        self._send({"type": "error", "status": 400, "error": error})
        return True

    def _send(self, *events: Event) -> None:
        self._connection.sendall(b"".join(self._protocol.send(TextMessage(encode(each).decode())) for each in events))
