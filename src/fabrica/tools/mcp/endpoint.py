"""A server's URL as a transport for the SDK's session."""

import inspect
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from fabrica.core.errors import FabricaError
from fabrica.tools.mcp.http import http_client, httpx
from fabrica.tools.mcp.logins import LoginStore
from fabrica.tools.mcp.server import McpServer
from fabrica.tools.mcp.stdio import MAX_MESSAGE_BYTES
from fabrica.tools.mcp.tokens import StoredLogin

_WRONG_TRANSPORT = (400, 404, 405, 406)
_UNKNOWN_SESSION = (400, 404)  # the protocol says 404, and servers that follow its TypeScript examples say 400
# SDK 2.x would stop at 1 MiB, which one screenshot exceeds.
_HAS_EVENT_LIMIT = "max_sse_event_size" in inspect.signature(streamable_http_client).parameters
_LIMITS: dict[str, Any] = {"max_sse_event_size": MAX_MESSAGE_BYTES} if _HAS_EVENT_LIMIT else {}


class Endpoint:
    """`abort` ends the session. After one failed POST, the SDK's SSE client sends nothing more, and tells nobody."""

    def __init__(self, name: str, server: McpServer, abort: Callable[[Exception], None]) -> None:
        self.forgot_the_session = False
        self._abort = abort
        self._name = name
        self._server = server
        self._url = str(server.url)
        self._has_own_token = "authorization" in map(str.lower, server.headers)
        self._is_sse = server.transport == "sse"
        self._status: int | None = None  # of the last request, if it was refused

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        has_password = bool(httpx.URL(self._url).userinfo)  # any `auth` would take its place
        auth = None if self._has_own_token or has_password else StoredLogin(LoginStore(self._url))
        # No timeout, since the start and each call have their own.
        client = http_client(self._server.headers, auth=auth)
        client.send = partial(self._watched_send, client.send)  # an event hook sees no exception
        if self._is_sse:
            async with sse_client(self._url, httpx_client_factory=lambda *_, **__: client) as streams:
                yield streams[0], streams[1]
        else:
            async with client, streamable_http_client(self._url, http_client=client, **_LIMITS) as streams:
                yield streams[0], streams[1]

    @property
    def refused_the_transport(self) -> bool:
        return self._status in _WRONG_TRANSPORT

    @property
    def refused_any_request(self) -> bool:
        """Whether the last refusal was about the sign-in, the address or the server's health, and not the message."""
        return self._status is not None and self._status not in (400, 404)

    def switch_transport(self) -> None:
        self._is_sse = not self._is_sse
        self.forgot_the_session = False
        self._status = None

    async def fate(self) -> str | None:
        """How the server refused the last request, if it did."""
        return self._refusal(self._status) if self._status else None

    def _refusal(self, status: int) -> str:
        advice = ""
        if status in (401, 403) and self._has_own_token:
            advice = ". Check its `headers`"
        elif status in (401, 403):
            advice = f". Sign in with `fabrica mcp login {shlex.quote(self._name)}`, or check its `headers`"
        elif status in (404, 405) or status < 400:
            advice = ". Check its `url`"
        return f"answered HTTP {status}{advice}"

    async def _watched_send(self, send: Any, request: Any, **options: Any) -> Any:
        if request.method != "POST" and not self._is_sse:  # such a request is optional
            return await send(request, **options)
        is_sse_message = self._is_sse and request.method == "POST"
        try:
            response = await send(request, **options)
        except Exception as error:
            self._status = None
            if is_sse_message:
                self._abort(error)
            raise
        self._status = response.status_code if response.status_code >= 300 else None
        if self._status in _UNKNOWN_SESSION and "mcp-session-id" in request.headers:
            self.forgot_the_session = True
        if is_sse_message and response.is_error:
            self._abort(FabricaError(self._refusal(response.status_code), code="mcp_failed"))
        return response
