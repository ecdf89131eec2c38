"""The whole request in a POST, and its answer as server-sent events."""

import logging
from collections.abc import AsyncGenerator, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from fabrica.core.errors import ModelError
from fabrica.core.ports import ModelEvent
from fabrica.models.account import BASE_HEADERS
from fabrica.models.compression import Compression
from fabrica.models.failures import http_failure
from fabrica.models.quota import quota_from_headers
from fabrica.models.transports.base import Attempt, Transport

if TYPE_CHECKING:
    from fabrica.system.http import Reply

_MAX_ERROR_BYTES = 2**20
_log = logging.getLogger("fabrica")


class Post(Transport):
    _status: int | None = None  # of the latest attempt

    async def exchange(self, attempt: Attempt) -> AsyncGenerator[Iterable[ModelEvent], None]:
        self._status = None
        async with await self._send(attempt) as reply:
            self._status = reply.status
            if quota := quota_from_headers(reply.headers):
                yield [quota]
            chunk = await _first_chunk(reply)
            self._compression.succeeded()
            attempt.reader.take_headers(reply.headers)
            yield attempt.reader.feed(chunk)
            while attempt.reader.response is None:
                yield attempt.reader.feed(await reply.read())

    def adapt(self, attempt: Attempt, error: ModelError) -> bool:
        return self._compression.fall_back(self._status, error)

    @cached_property
    def _compression(self) -> Compression:
        account = self.account
        return Compression(account.base_url, offered=account.takes_zstd, needed_from=account.max_plain_bytes)

    async def _send(self, attempt: Attempt) -> "Reply":
        from fabrica.system import http

        headers = {**BASE_HEADERS, "accept": "text/event-stream", **attempt.headers}
        body = await self._compression.apply(self._body(attempt).encode())
        if self._compression.in_use:
            headers["content-encoding"] = "zstd"
        items = len(attempt.request.items)
        _log.debug("POST %s: model %s, %d items, %d bytes", self.path, attempt.model, items, len(body))
        return await http.request("POST", self.url, headers, body, idle_timeout=self.idle_timeout, resend=True)


async def _first_chunk(reply: "Reply") -> bytes:
    """Raises unless the reply is a stream. Content-Type cannot tell: a stream may have none."""
    chunk = await reply.read() if reply.status == 200 else b""
    if reply.status != 200 or chunk.lstrip().startswith((b"{", b"<")):  # some gateways answer 200 with an error
        raise http_failure(reply.status, reply.headers, chunk + await reply.read_all(_MAX_ERROR_BYTES))
    return chunk
