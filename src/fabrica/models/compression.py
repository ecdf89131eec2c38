"""Request bodies in zstd, for routes that take them. A history is sent whole at each step, and uplinks are slow."""

import sys
from importlib import import_module
from typing import Any

from fabrica.core.errors import ContentError, ModelError
from fabrica.core.threads import in_thread
from fabrica.models.failures import ParameterError

_LEAST_BYTES = 8 * 2**10  # a smaller body leaves in one burst of packets anyway
_OFF_LOOP_BYTES = 256 * 2**10  # a millisecond's work
_LEVEL = 3
_UNREADABLE_STATUSES = (400, 403, 411, 422, 501)
_CRASH_STATUSES = (500, 502)  # outages look the same, so it takes two
_UNSPECIFIC_CODES = ("request_rejected", "network_blocked", "server_error")
_accepted: dict[str, bool] = {}  # by URL: what this process has found out


class Compression:
    """Whether the attempts of one request are compressed."""

    def __init__(self, url: str, *, offered: bool, needed_from: float) -> None:
        self._url = url
        self._offered = offered
        self._needed_from = needed_from  # bytes
        self._is_needed = False
        self._fell_back = False
        self._crashes = 0
        self.in_use = False  # by the latest attempt

    async def apply(self, body: bytes) -> bytes:
        allowed = self._offered and not self._fell_back and _accepted.get(self._url, True)
        self._is_needed = len(body) >= self._needed_from
        self.in_use = self._is_needed or (allowed and len(body) >= _LEAST_BYTES)
        if not self.in_use:
            return body
        return await in_thread(compress, body) if len(body) >= _OFF_LOOP_BYTES else compress(body)

    def succeeded(self) -> None:
        if self.in_use or self._fell_back:
            _accepted[self._url] = self.in_use

    def fall_back(self, status: int | None, error: ModelError) -> bool:
        """Go on with plain bodies if compression may have caused `error`. Few servers say so with a 415."""
        if self.in_use and not self._is_needed and (status == 415 or self._is_suspect(status, error)):
            self.in_use = False
            self._fell_back = True
            return True
        return False

    def _is_suspect(self, status: int | None, error: ModelError) -> bool:
        was_read = error.code not in _UNSPECIFIC_CODES or isinstance(error, ContentError | ParameterError)
        if was_read or _accepted.get(self._url):
            return False
        if status in _CRASH_STATUSES:
            self._crashes += 1
        return status in _UNREADABLE_STATUSES or self._crashes > 1


def compress(data: bytes) -> bytes:
    return bytes(_zstd().compress(data, _LEVEL))


def decompress(data: bytes) -> bytes:
    return bytes(_zstd().decompress(data))


def _zstd() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
