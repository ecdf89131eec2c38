"""An open WebSocket, as `http.open_socket` gives it."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress

import aiohttp

_CLOSE_SECONDS = 0.2  # for writing the closing frame. The reply is not awaited
_PATIENCE = 3  # times the timeout, while the server pings: a model has thought for 8.5 minutes without a word


class Socket:
    """A task reads it all the time, to answer the server's pings. It sends none: no server is known to answer them.

    A connection that breaks raises `aiohttp.ClientError`, `OSError` or `TimeoutError`.
    """

    def __init__(self, connection: aiohttp.ClientWebSocketResponse) -> None:
        self._connection = connection
        self._unread: list[bytes] = []
        self._arrived = asyncio.Event()
        self._expiry: asyncio.TimerHandle | None = None
        self._listener = _Listener(self._listen(), context=contextvars.Context())  # it outlives the caller's run
        self.when_closed(self._arrived.set)

    @property
    def is_open(self) -> bool:
        return not (self._connection.closed or self._listener.done() or self._listener.cancelling())

    def when_closed(self, callback: Callable[[], object]) -> None:
        self._listener.add_done_callback(lambda _: callback(), context=contextvars.Context())

    async def send(self, text: bytes, timeout: float) -> None:
        """Send a text frame. Whatever arrived before it cannot be its answer, and is dropped."""
        if self._expiry:
            self._expiry.cancel()
        self._unread.clear()
        async with asyncio.timeout(timeout):
            await self._connection.send_frame(text, aiohttp.WSMsgType.TEXT)

    async def receive(self, timeout: float) -> list[bytes]:
        """The text frames that have arrived since the last call. It waits for one, if there are none."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _PATIENCE * timeout
        while not self._unread:
            if self._listener.done():
                raise aiohttp.ServerDisconnectedError
            self._arrived.clear()
            async with asyncio.timeout(min(timeout, deadline - loop.time())):
                await self._arrived.wait()
        frames = self._unread
        self._unread = []
        return frames

    def close_after(self, seconds: float) -> None:
        """Close it then, unless something is sent first."""
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(seconds, self._listener.cancel, context=contextvars.Context())

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._connection.close()

    async def _listen(self) -> None:
        with suppress(asyncio.CancelledError, OSError):  # it is cancelled when it expires, and when the loop ends
            async for message in self._connection:
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._unread.append(message.data.encode())
                elif message.type is aiohttp.WSMsgType.PING:
                    await self._connection.pong(message.data)
                self._arrived.set()
        await self.close()


class _Listener(asyncio.Task[None]):
    def __del__(self) -> None:
        """A socket that is idle when a program drops its loop is no leak to warn of."""
