"""The connections of one event loop. They are closed as it shuts down, or else collected with it, in silence."""

import asyncio
import resource
import weakref

import aiohttp
from aiohttp.connector import Connection

from fabrica.system.loops import at_shutdown
from fabrica.system.routes import Address

_KEEP_ALIVE_SECONDS = 60.0
_MAX_SOCKETS = 256


class Pool:
    def __init__(self) -> None:
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Further requests wait their turn, which leaves descriptors for logins, sessions and tools.
        self.slots = asyncio.Semaphore(open_files * 3 // 4 if open_files > 0 else 2**20)
        self.socket_slots = asyncio.Semaphore(min(open_files // 8, _MAX_SOCKETS) if open_files > 0 else _MAX_SOCKETS)
        self.answered: set[Address] = set()  # those to which a connection may be idle
        self.draining: weakref.WeakSet[aiohttp.ClientResponse] = weakref.WeakSet()
        self._connectors: dict[Address | None, aiohttp.BaseConnector] = {}

    async def session(self, socks: Address | None) -> aiohttp.ClientSession:
        """A session for one request. Closing it leaves the response and its connection open."""
        if socks not in self._connectors:
            self._connectors[socks] = _connector(socks)
            await at_shutdown(self._close)
        return aiohttp.ClientSession(
            connector=self._connectors[socks],
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"accept-encoding": "identity"},
            max_field_size=2**16,
            response_class=_Response,
            middlewares=[_refuse_redirect],  # for handshakes
        )

    async def _close(self) -> None:
        for response in list(self.draining):
            response.close()
        while self._connectors:
            _, connector = self._connectors.popitem()
            await connector.close()


async def _refuse_redirect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """A middleware, because `ws_connect` has no `allow_redirects`."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response


class _NeverUnclosed:
    def __del__(self, _warnings: object = None) -> None:
        """A pool that ends with its loop is no leak to warn of. After a fork, its sockets are the parent's to close."""


class _Connector(_NeverUnclosed, aiohttp.TCPConnector): ...


class _Connection(Connection):
    __slots__ = ()
    __del__ = _NeverUnclosed.__del__  # as a base class, it would keep a `Connection` from becoming one of these


class _Response(_NeverUnclosed, aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        connection.__class__ = _Connection  # aiohttp takes a `response_class`, but none for connections
        return await super().start(connection)


def _connector(socks: Address | None) -> aiohttp.BaseConnector:
    if socks is None:
        return _Connector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, resolver=aiohttp.ThreadedResolver())
    from aiohttp_socks import ProxyConnector

    class SocksConnector(_NeverUnclosed, ProxyConnector): ...

    url = socks.url.replace("socks5h:", "socks5:", 1)  # the proxy resolves names under either spelling
    return SocksConnector.from_url(url, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
