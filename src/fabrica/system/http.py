"""HTTP on aiohttp, by the proxy and trust policy of `routes`. Each event loop has its pool; no redirect is followed.

A failure of the network is a `ModelError`. Import this module where it is used: aiohttp is slow to load.
"""

import asyncio
import http.client
import io
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.system.loops import loop_local
from fabrica.system.pool import Pool
from fabrica.system.routes import Address, check_open_files, parse_url, proxy_for, tls_context
from fabrica.system.websocket import Socket

_CONNECT_SECONDS = 30.0
_DRAIN_SECONDS = 1.0
_CHUNK_BYTES = 2**20
_HANDSHAKE_SECONDS = 15.0
_MAX_MESSAGE_BYTES = 64 * 2**20
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # the second from OpenSSL 3.2 on
_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, UnicodeError)
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


async def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes = b"", *, idle_timeout: float, resend: bool = False
) -> "Reply":
    """Send a request, and return once the head of its response has arrived.

    With `resend`, a POST is sent once more if its connection may have died while it was idle.

    Example:
        async with await request("GET", url, {}, idle_timeout=30) as reply:
            body = await reply.read_all(2**20)
    """
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise ConfigurationError("A key or token holds a line break or non-ASCII text. Copy it again.")
    address = parse_url(url)
    route = _Route(loop_local(Pool), address, proxy_for(address), idle_timeout)
    await route.pool.slots.acquire()
    try:
        return Reply(await route.send(method, headers, body, resend and address in route.pool.answered), route)
    except BaseException:
        route.pool.slots.release()
        raise


async def open_socket(url: str, headers: Mapping[str, str], *, timeout: float) -> Socket | None:
    """Open a WebSocket. None if this loop has its fill of them, or if a recorder would miss what is sent on it.

    A failure is not `retryable`: nothing was asked, so the caller can turn to a POST at no cost.
    """
    pool = loop_local(Pool)
    if pool.socket_slots.locked() or _is_recorded():
        return None
    await pool.socket_slots.acquire()
    address = parse_url(url)
    try:
        socket = await _Route(pool, address, proxy_for(address), min(timeout, _HANDSHAKE_SECONDS)).upgrade(headers)
    except BaseException:
        pool.socket_slots.release()
        raise
    socket.when_closed(pool.socket_slots.release)
    return socket


@contextmanager
def socket_failures(url: str, idle_timeout: float) -> Iterator[None]:
    """Report what a `Socket` raises as the same failure of a POST is reported."""
    try:
        yield
    except TimeoutError:
        raise _silence(parse_url(url).authority, idle_timeout) from None
    except _NETWORK_ERRORS:
        raise _cut(parse_url(url).authority) from None


def _is_recorded() -> bool:
    """Whether a recorder such as vcrpy is on. It stands in for every HTTP client, the standard library's included."""
    return http.client.HTTPConnection.__module__ != http.client.__name__


class Reply:
    """A response whose head has arrived. Read it inside `async with`, which gives the connection back."""

    def __init__(self, response: aiohttp.ClientResponse, route: "_Route") -> None:
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self._response = response
        self._content = response.content
        self._route = route

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._route.pool.slots.release()
        if failure or self._content.is_eof():
            self._response.close()
        else:  # a stream's last bytes follow its last event, and the connection is reusable only once they have come
            self._route.pool.draining.add(self._response)
            asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._response.close)

    async def read(self) -> bytes:
        """What has arrived of the body since the last call; empty at its end."""
        try:
            return await self._content.read(_CHUNK_BYTES)
        except _NETWORK_ERRORS as error:
            self._content.set_exception(None)  # type: ignore[arg-type]  # or aiohttp withholds what came before a cut
            unread = self._content.read_nowait()
            self._content.set_exception(error)
            if unread:
                return unread
            raise self._route.failure(error) from None

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body[:limit])


@dataclass
class _Route:
    """The way that one request takes."""

    pool: Pool
    address: Address
    proxy: Address | None
    idle_timeout: float

    async def send(self, method: str, headers: Mapping[str, str], body: bytes, resend: bool) -> aiohttp.ClientResponse:
        seconds = _CONNECT_SECONDS + self.idle_timeout  # aiohttp does not time an upload
        try:
            async with await self.pool.session(self._socks) as session, asyncio.timeout(seconds):
                response = await session.request(
                    method,
                    URL(self.address.url, encoded=True),
                    headers=headers,
                    data=io.BytesIO(body) if len(body) > _CHUNK_BYTES else body or None,
                    allow_redirects=False,
                    proxy=self._http_proxy,
                    ssl=self._trust,
                    middlewares=(),
                    timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=self.idle_timeout),
                )
        except Exception as error:
            self.pool.answered.discard(self.address)
            if resend and type(error) in (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                return await self.send(method, headers, body, resend=False)
            if self._socks or isinstance(error, _NETWORK_ERRORS):  # the SOCKS library's errors have no common base
                raise self.failure(error) from None
            raise
        self.pool.answered.add(self.address)
        return response

    async def upgrade(self, headers: Mapping[str, str]) -> Socket:
        try:
            async with await self.pool.session(self._socks) as session, asyncio.timeout(self.idle_timeout):
                connection = await session.ws_connect(
                    URL(self.address.url, encoded=True),
                    headers=headers,
                    proxy=self._http_proxy,
                    ssl=self._trust,
                    compress=15,
                    autoping=False,
                    max_msg_size=_MAX_MESSAGE_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=0),
                )
        except Exception as error:  # whatever it is, a POST either works or reports it better
            reason = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
            raise ModelError(f"The WebSocket handshake failed ({reason}).", code="network_error") from None
        return Socket(connection)

    @property
    def _socks(self) -> Address | None:
        return self.proxy if self.proxy and self.proxy.scheme.startswith("socks") else None

    @property
    def _http_proxy(self) -> str | None:
        return self.proxy.url if self.proxy and not self._socks else None

    @property
    def _trust(self) -> ssl.SSLContext | bool:
        is_secure = "https" in (self.address.scheme, self.proxy and self.proxy.scheme)
        return tls_context() if is_secure else True

    def failure(self, error: BaseException) -> ModelError:
        check_open_files(error)
        host = self.address.authority
        place = f"{host} through the proxy {self.proxy.authority}" if self.proxy else host
        cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "If your network has its own authority, name its PEM file in SSL_CERT_FILE."
            reason = getattr(cause, "verify_message", cause)
            return ModelError(f"The certificate of {place} is not trusted ({reason}). {advice}", code="tls_error")
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) in _NOT_TLS:
            advice = "If the server or the proxy takes plain HTTP, start its URL with http://."
            return ModelError(f"The answer of {place} is not TLS. {advice}", code="tls_error")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return _proxy_refusal(place, error.status)
        if type(error) in (aiohttp.SocketTimeoutError, TimeoutError):
            return _silence(host, self.idle_timeout)
        if isinstance(error, aiohttp.ClientError | HttpProcessingError) and not isinstance(error, _CONNECT_ERRORS):
            return _cut(host)
        if isinstance(cause, ConnectionRefusedError | TimeoutError):
            cause = "no answer" if isinstance(cause, TimeoutError) else "refused"
        return _network_error(f"Cannot connect to {place} ({cause}). Check the address and the network.")


def _proxy_refusal(place: str, status: int) -> ModelError:
    message = f"Cannot connect to {place}: the proxy answered {status}."
    if status in (408, 429) or status >= 500:
        return _network_error(message)
    advice = "Check HTTPS_PROXY and its password." if status in (401, 407) else "Ask its owner to allow this host."
    return ModelError(f"{message} {advice}", code="network_blocked")


def _silence(host: str, seconds: float) -> ModelError:
    message = f"{host} sent nothing for {seconds:g} s (setting `idle_timeout`)."
    return ModelError(message, code="idle_timeout", retryable=True)


def _cut(host: str) -> ModelError:
    return _network_error(f"The connection to {host} was cut before the answer was complete.")


def _network_error(message: str) -> ModelError:
    return ModelError(message, code="network_error", retryable=True)
