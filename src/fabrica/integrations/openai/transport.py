"""The SDK's HTTP transport, which answers each request from a model instead of sending it."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

import httpx2

from fabrica.core import threads
from fabrica.core.errors import AuthenticationError, FabricaError, InputError, ModelError, QuotaError
from fabrica.core.ports import Model
from fabrica.integrations.bridge import Answer, Bridge
from fabrica.integrations.memo import Memos
from fabrica.integrations.openai.calls import Call
from fabrica.integrations.openai.chat import ChatCall
from fabrica.integrations.openai.responses import ResponsesCall

_STATUSES = {
    "model_unavailable": 404,
    "unsupported_endpoint": 404,
    "region_refused": 403,
    "usage_not_included": 403,
    "rate_limited": 429,
    "insufficient_quota": 429,
    "context_length_exceeded": 400,
    "request_rejected": 400,
    "refused": 400,
}


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, model: Model | str | None) -> None:
        self._only = None if model is None else Bridge(model)
        self._by_name: dict[str, Bridge] = {}
        self._memos = Memos()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        return threads.run_sync(self._respond(request))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        return await self._respond(request)

    async def _respond(self, request: httpx2.Request) -> httpx2.Response:
        try:
            call = self._read(request)
            pieces = _within_timeout(self._pieces(call), request)
            first = await anext(pieces)  # so that a failure before any text is an HTTP status, as from the real API
        except FabricaError as error:
            return _failure(error, request)
        if call.streams:
            return httpx2.Response(
                200, headers={"content-type": "text/event-stream"}, stream=_Body(call, first, pieces)
            )
        async with aclosing(pieces):
            answer = first if isinstance(first, Answer) else await anext(pieces)
        assert isinstance(answer, Answer)
        return _json_response(200, call.document(answer))

    def _read(self, request: httpx2.Request) -> Call:
        endpoint = f"{request.method} {request.url.path}"
        if endpoint not in ("POST /v1/responses", "POST /v1/chat/completions"):
            message = f"Fabrica's client creates responses and chat completions only. It has no {endpoint}."
            raise FabricaError(message, code="unsupported_endpoint")
        body = json.loads(request.content)
        try:
            return ResponsesCall(body) if endpoint.endswith("responses") else ChatCall(body, self._memos)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The request is not in the API's form ({type(error).__name__}: {error}).") from None

    async def _pieces(self, call: Call) -> AsyncGenerator[str | Answer, None]:
        """An answer that was cut off is no error in this API: it has a status, or a finish reason, that says so."""
        if not self._only and call.model not in self._by_name:
            self._by_name[call.model] = Bridge(None if call.model == "default" else call.model)
        bridge = self._only or self._by_name[call.model]
        shown = ""
        try:
            async with aclosing(bridge.stream(call.prompt, live=call.streams)) as pieces:
                async for piece in pieces:
                    shown += piece if isinstance(piece, str) else ""
                    yield piece
        except ModelError as error:
            if error.partial is None:
                raise
            if not shown and error.partial.text:
                shown = error.partial.text
                yield shown
            yield Answer.cut_off(shown, error.partial.model, error.partial.usage)


async def _within_timeout(
    pieces: AsyncGenerator[str | Answer, None], request: httpx2.Request
) -> AsyncGenerator[str | Answer, None]:
    """The SDK's `timeout`, which is a transport's to keep. As on a socket, it limits each wait."""
    seconds = request.extensions.get("timeout", {}).get("read")
    async with aclosing(pieces):
        while True:
            try:
                async with asyncio.timeout(seconds):
                    piece = await anext(pieces, None)
            except TimeoutError:
                raise httpx2.ReadTimeout("The model did not answer within the timeout.", request=request) from None
            if piece is None:
                return
            yield piece


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Closing it ends the model's request."""

    def __init__(self, call: Call, first: str | Answer, rest: AsyncGenerator[str | Answer, None]) -> None:
        self._rest = rest
        self._chunks = _server_sent_events(call, first, rest)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    def __iter__(self) -> Iterator[bytes]:
        return threads.iterate_sync(self._chunks)

    async def aclose(self) -> None:
        await self._chunks.aclose()
        await self._rest.aclose()

    def close(self) -> None:
        threads.run_sync(self.aclose())


async def _server_sent_events(
    call: Call, first: str | Answer, rest: AsyncGenerator[str | Answer, None]
) -> AsyncGenerator[bytes, None]:
    piece: str | Answer | None = first
    try:
        while piece is not None:
            yield b"".join(map(_event, call.events(piece)))
            piece = await anext(rest, None)
    except FabricaError as error:
        yield _event({"type": "error", **_error_of(error), "error": _error_of(error)})
    yield b"data: [DONE]\n\n"


def _event(data: Mapping[str, Any]) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _failure(error: FabricaError, request: httpx2.Request) -> httpx2.Response:
    """The status decides which of its exceptions the SDK raises."""
    if error.code == "idle_timeout":
        raise httpx2.ReadTimeout(str(error), request=request) from error
    if error.code in ("network_error", "network_blocked", "tls_error"):
        raise httpx2.ConnectError(str(error), request=request) from error
    if isinstance(error, AuthenticationError | QuotaError):
        status = 401 if isinstance(error, AuthenticationError) else 429
    else:
        status = _STATUSES.get(error.code, 500 if isinstance(error, ModelError) else 400)
    return _json_response(status, {"error": _error_of(error)})


def _json_response(status: int, document: Mapping[str, Any]) -> httpx2.Response:
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return httpx2.Response(status, headers=headers, content=json.dumps(document).encode())


def _error_of(error: FabricaError) -> dict[str, Any]:
    return {"message": str(error), "code": error.code, "param": None}
