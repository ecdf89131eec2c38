"""A streaming HTTP/1.1 client on asyncio and httptools, with one connection pool for each event loop.

It does only what a model request needs, and so it never follows a redirect. docs/performance.md has the figures
that ruled out a general-purpose client.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import cast

import httptools

from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.system.routes import Address, parse_url, proxy_for, tls_context

_CONNECT_SECONDS = 30.0
_KEEP_ALIVE_SECONDS = 60.0
_DRAIN_SECONDS = 1.0
_MAX_UNREAD_BYTES = 2**20
_MAX_IDLE_CONNECTIONS = 1000


class Connection(asyncio.Protocol):
    """One socket, and the response that is arriving on it. The `on_*` methods are the parser's callbacks."""

    status: int  # 0 until the head has arrived
    _complete: bool
    _reusable: bool
    _parser: httptools.HttpResponseParser | None

    def __init__(self, pool: "_Pool", origin: Address) -> None:
        self.pool, self.origin = pool, origin
        self.forward_proxy: Address | None = None
        self.closed = False
        self.idle_since = 0.0
        self._waiter: asyncio.Future[None] | None = None
        self._drain_timer: asyncio.TimerHandle | None = None
        self._start_response(_CONNECT_SECONDS)

    async def send(self, line: str, headers: Mapping[str, str], body: bytes, idle_timeout: float) -> None:
        """Send a request and wait for the head of its response."""
        head = "\r\n".join([f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "\r\n"])
        if not head.isascii() or not head.count("\n") == head.count("\r") == len(headers) + 2:
            raise ConfigurationError("A key or token holds a line break or non-ASCII text. Copy it again.")
        self._start_response(idle_timeout)
        if len(body) < 2**16:
            self.transport.write(head.encode() + body)
        else:
            self.transport.write(head.encode())
            self.transport.write(memoryview(body))
        while not self.status:
            await self._wait()

    async def peek(self) -> bytes:
        """The start of what `read` will give."""
        while not self._chunks and not self._complete:
            await self._wait()
        return self._chunks[0] if self._chunks else b""

    async def read(self) -> bytes:
        """What has arrived of the body since the last call; empty at its end."""
        await self.peek()
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._unread = 0
        return data

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body[:limit])

    def release(self, *, finished: bool = False) -> None:
        """Back to the pool if the body has ended. If the caller is `finished`, its last bytes get a moment to come."""
        if self._complete and self._reusable and not self.closed and not self.transport.get_write_buffer_size():
            self.transport.resume_reading()
            self.pool.put(self)
        elif finished and not self._complete and not self.closed:
            self._drain_timer = self.pool.loop.call_later(_DRAIN_SECONDS, self.abort)
        else:
            self.abort()

    def abort(self) -> None:
        self.closed = True
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.pool.open.add(self)

    def data_received(self, data: bytes) -> None:
        if self._complete or self._parser is None:  # nobody asked for this
            return self.abort()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        self._unread += len(data)
        if self._drain_timer and self._complete:
            self._drain_timer.cancel()
            self._drain_timer = None
            self.release()
        elif self._unread > _MAX_UNREAD_BYTES:
            self.transport.pause_reading() if self.status else self.abort()
        return self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status and not self.closed and not {"content-length", "transfer-encoding"} & self.headers.keys():
            self._complete = True  # such a body ends when the connection does
        self.closed, self._parser = True, None
        self.pool.forget(self)
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._reusable = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)

    def _start_response(self, idle_timeout: float) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._complete = self._reusable = False
        self._unread = 0
        self._idle_timeout = idle_timeout
        self._parser = httptools.HttpResponseParser(self)

    async def _wait(self) -> None:
        if self.closed:
            raise _network_error(f"The connection to {self.origin.authority} was cut before the answer was complete.")
        self.transport.resume_reading()
        self._waiter = self.pool.loop.create_future()
        timer = self.pool.loop.call_later(self._idle_timeout, self._time_out)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _time_out(self) -> None:
        if self._waiter and not self._waiter.done():
            message = f"{self.origin.authority} sent nothing for {self._idle_timeout:g} s (setting `idle_timeout`)."
            self._waiter.set_exception(ModelError(message, code="idle_timeout", retryable=True))


class _Pool:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.open: set[Connection] = set()
        self.lifetime = self._until_shutdown()
        self._idle: dict[Address, dict[Connection, None]] = {}

    def take(self, origin: Address) -> Connection | None:
        idle = self._idle.get(origin)
        while idle:
            connection, _ = idle.popitem()
            if not connection.closed and self.loop.time() - connection.idle_since < _KEEP_ALIVE_SECONDS:
                return connection
            connection.abort()
        return None

    def put(self, connection: Connection) -> None:
        idle = self._idle.setdefault(connection.origin, {})
        connection.idle_since = self.loop.time()
        idle[connection] = None
        if len(idle) > _MAX_IDLE_CONNECTIONS:
            connection.abort()

    def forget(self, connection: Connection) -> None:
        self.open.discard(connection)
        self._idle.get(connection.origin, {}).pop(connection, None)

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished async generators as it shuts down, which is our cue to close the sockets."""
        try:
            yield
        finally:
            _pools.pop(self.loop, None)
            for connection in list(self.open):
                connection.abort()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes = b"", *, idle_timeout: float
) -> Connection:
    """Return once the response's head has arrived. The caller must `release` the connection."""
    loop, address = asyncio.get_running_loop(), parse_url(url)
    if (pool := _pools.get(loop)) is None:
        for ended in [each for each in list(_pools) if each.is_closed()]:
            _pools.pop(ended, None)
        pool = _pools[loop] = _Pool(loop)
        await anext(pool.lifetime)
    headers = {"host": address.authority, "accept-encoding": "identity", **headers}
    if body:
        headers["content-length"] = str(len(body))
    reused = pool.take(address)
    while True:
        connection = reused or await _connect(pool, address)
        try:
            if proxy := connection.forward_proxy:
                target = f"http://{address.authority}{address.target}"
                await connection.send(f"{method} {target}", headers | proxy.proxy_headers(), body, idle_timeout)
            else:
                await connection.send(f"{method} {address.target}", headers, body, idle_timeout)
        except BaseException as error:
            connection.abort()
            if not (reused and isinstance(error, ModelError) and error.code == "network_error"):
                raise
            reused = None  # the server had closed it while it was idle
        else:
            return connection


async def _connect(pool: _Pool, address: Address) -> Connection:
    proxy = proxy_for(address)
    place = f"{address.authority} through the proxy {proxy.authority}" if proxy else address.authority
    connection = Connection(pool, address)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await (_open_through(proxy, connection) if proxy else _open(address, connection))
    except BaseException as error:
        if connection in pool.open:
            connection.abort()
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "If your network has its own authority, name its PEM file in SSL_CERT_FILE."
            message = f"The certificate of {place} is not trusted ({error.verify_message}). {advice}"
            raise ModelError(message, code="tls_error") from None
        if isinstance(error, OSError | UnicodeError):
            cause = "refused" if isinstance(error, ConnectionRefusedError) else str(error) or "no answer"
            raise _network_error(f"Cannot connect to {place} ({cause}). Check the address and the network.") from None
        raise
    return connection


async def _open(address: Address, connection: Connection) -> None:
    await connection.pool.loop.create_connection(
        lambda: connection,
        address.host,
        address.port,
        ssl=tls_context() if address.scheme == "https" else None,
        happy_eyeballs_delay=None if address.is_loopback else 0.25,
    )


async def _open_through(proxy: Address, connection: Connection) -> None:
    address, loop = connection.origin, connection.pool.loop
    if proxy.scheme.startswith("socks"):
        import python_socks
        from python_socks.async_.asyncio import Proxy

        kind = python_socks.ProxyType.SOCKS4 if proxy.scheme == "socks4" else python_socks.ProxyType.SOCKS5
        try:
            tunnel = Proxy(kind, proxy.host, proxy.port, *(proxy.login or (None, None)))
            socket = await tunnel.connect(address.host, address.port)
        except python_socks.ProxyError as error:
            raise OSError(str(error)) from None
        await loop.create_connection(lambda: connection, sock=socket)
    else:
        await _open(proxy, connection)
        if address.scheme == "http":
            connection.forward_proxy = proxy
            return
        headers = {"host": address.host_and_port, **proxy.proxy_headers()}
        await connection.send(f"CONNECT {address.host_and_port}", headers, b"", _CONNECT_SECONDS)
        if connection.status != 200:
            message = f"The proxy {proxy.authority} answered {connection.status}. Check HTTPS_PROXY and its password."
            raise ModelError(message, code="network_blocked")
    if address.scheme == "https":
        secured = await loop.start_tls(connection.transport, connection, tls_context(), server_hostname=address.host)
        connection.transport = cast(asyncio.Transport, secured)


def _network_error(message: str) -> ModelError:
    return ModelError(message, code="network_error", retryable=True)
