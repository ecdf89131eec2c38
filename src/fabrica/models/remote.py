"""A remote model is an account, a dialect and one retry policy."""

import asyncio
import logging
import random
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, ModelSettings, Retry
from fabrica.models.account import BASE_HEADERS, Account, Headers
from fabrica.models.compression import Compression
from fabrica.models.dialects.base import Dialect, StreamReader
from fabrica.models.failures import ParameterError, http_failure, with_advice
from fabrica.models.quota import quota_from_headers
from fabrica.models.rates import RATES
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.system.http import Reply

MAX_RETRY_AFTER = 120.0  # seconds; a server that asks for more gets its answer reported instead
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 20.0
_MAX_ERROR_BYTES = 2**20
_log = logging.getLogger("fabrica")


class RetryPolicy:
    """One request's failures so far, and when to try again. `error_codes.py` says which of them are final."""

    def __init__(self, max_retries: int) -> None:
        self.max_retries = max_retries
        self.failures: list[ModelError] = []

    def is_first(self, error: ModelError) -> bool:
        """Whether no earlier attempt failed in the same way."""
        return all(earlier is error or _cause(earlier) != _cause(error) for earlier in self.failures)

    def delay(self, error: ModelError) -> float:
        """Seconds until the next attempt. Raises `error` if there is to be none."""
        attempts = sum(failure.retryable for failure in self.failures)
        if (error.retry_after or 0) > MAX_RETRY_AFTER:
            raise with_advice(error, f"The server asks for a pause of {error.retry_after:.0f} s: try again then.")
        if attempts > self.max_retries or (error.code == "idle_timeout" and not self.is_first(error)):
            raise with_advice(error, f"Gave up after {attempts} attempt{'s' * (attempts > 1)}; try again later.")
        if error.retry_after is not None:
            return error.retry_after + random.uniform(0, _FIRST_BACKOFF)
        return min(_FIRST_BACKOFF * 2.0 ** min(attempts - 1, 16), _MAX_BACKOFF) * random.uniform(0.5, 1)


def _cause(error: ModelError) -> str:
    return error.parameter if isinstance(error, ParameterError) else error.code


@dataclass
class _Attempt:
    """What was sent, as far as it got."""

    model: str  # a concurrent run may rename the `RemoteModel` meanwhile
    request: ModelRequest
    compression: Compression
    headers: Headers | None = field(default=None, repr=False)  # error reporters show a traceback's variables
    status: int | None = None


class RemoteModel(Model):
    """Sends what `dialect` writes to where `account` says. Of `attributes`, those that are None keep their default."""

    path: str  # under the base URL
    idle_timeout = Settings.idle_timeout
    max_retries = Settings.max_retries
    rates = RATES

    def __init__(
        self, account: Account, dialect: Dialect, model_settings: ModelSettings | None = None, **attributes: object
    ) -> None:
        self.model_settings = checked_settings(model_settings or {})  # for requests that do not set them
        self.account = account
        self.dialect = dialect
        self.can_search = dialect.can_search
        for name, value in attributes.items():
            if value is not None:
                setattr(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def base_url(self) -> str:
        return self.account.base_url

    @base_url.setter
    def base_url(self, url: str) -> None:
        self.account.base_url = url

    def prepare(self) -> None:
        self.account.timeout = min(Account.timeout, self.idle_timeout)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        self.prepare()
        request = self._with_own_settings(request)
        retries = RetryPolicy(self.max_retries)
        compression = Compression(self.base_url, offered=self.account.takes_zstd)
        for number in count(1):
            attempt = _Attempt(self.name, request, compression)
            try:
                reply = await self._send(attempt)
                async with reply:
                    if quota := quota_from_headers(reply.headers):
                        yield quota
                    chunk = await _first_chunk(reply)
                    compression.succeeded()
                    reader = self._reader(attempt.model, reply.headers)
                    while True:
                        for event in reader.feed(chunk):
                            yield event
                        if reader.response:
                            break
                        chunk = await reply.read()
            except ModelError as failure:
                error = self.account.redact(failure, attempt.headers or {})
                if isinstance(error.partial, ModelResponse):
                    error.partial = self.priced(error.partial)
            else:
                self.dialect.review(request, reader.response)
                yield self.priced(reader.response)
                return
            try:
                delay = await self._delay_after(error, attempt, retries)
            except ModelError as final:
                raise final.with_traceback(None) from None  # the frames below hold the credentials
            yield Retry(number, delay, error)
            await asyncio.sleep(delay)

    def _with_own_settings(self, request: ModelRequest) -> ModelRequest:
        if request.web_search and not self.can_search:
            raise ConfigurationError(f"{self!r} cannot search the web. Use the provider codex, chatgpt or responses.")
        effort = request.effort or self.reasoning_effort
        return replace(request, effort=effort, settings=self.model_settings | request.settings)

    async def _send(self, attempt: _Attempt) -> "Reply":
        url = self.account.url(self.path)
        from fabrica.system import http

        attempt.headers = await self.account.headers(attempt.request.conversation_id)
        attempt.request = await self.account.with_defaults(attempt.request, attempt.model)
        headers = {**BASE_HEADERS, "accept": "text/event-stream", **attempt.headers}
        body = await attempt.compression.apply(self.dialect.body(attempt.request, attempt.model))
        if attempt.compression.in_use:
            headers["content-encoding"] = "zstd"
        items = len(attempt.request.items)
        _log.debug("POST %s: model %s, %d items, %d bytes", self.path, attempt.model, items, len(body))
        reply = await http.request("POST", url, headers, body, idle_timeout=self.idle_timeout, resend=True)
        attempt.status = reply.status
        return reply

    def _reader(self, model: str, headers: Headers) -> StreamReader:
        reader = self.dialect.reader(model)
        if served := re.fullmatch(r"[\w.:/@-]{1,200}", headers.get("openai-model", "")):
            reader.model = served[0]
            if not served[0].lower().startswith(model.lower()):  # more than a date was added
                self.dialect.warn_once(served[0], f"The provider had {served[0]} answer instead of {model}.")
        return reader

    async def _delay_after(self, error: ModelError, attempt: _Attempt, retries: RetryPolicy) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        if attempt.compression.fall_back(attempt.status, error):
            return 0.0
        retries.failures.append(error)
        if error.retryable:
            return retries.delay(error)
        if attempt.headers is None:  # the account's own refusal, such as a missing login
            raise error
        if error.code == "model_unavailable":
            self.name = await self.account.replace_model(attempt.model, error)
        elif not (retries.is_first(error) and await self._recover(error, attempt, attempt.headers)):
            raise self.account.explain(error)
        return 0.0

    async def _recover(self, error: ModelError, attempt: _Attempt, headers: Headers) -> bool:
        """Remove the cause of a final failure if the account or the dialect can. Returns whether one did."""
        if error.code == "authentication_failed":
            return await self.account.renew(headers)
        return self.dialect.adapt(error, attempt.request, attempt.model)


def checked_settings(given: ModelSettings) -> ModelSettings:
    """A model's constructor takes them as keyword arguments, where a misspelling would pass unnoticed."""
    known = ModelSettings.__annotations__.keys()
    if unknown := given.keys() - known:
        raise TypeError(f"A model takes no argument {min(unknown)!r}. Its settings are: {', '.join(known)}.")
    return given


async def _first_chunk(reply: "Reply") -> bytes:
    """Raises unless the reply is a stream. Content-Type cannot tell: a stream may have none."""
    chunk = await reply.read() if reply.status == 200 else b""
    if reply.status != 200 or chunk.lstrip().startswith((b"{", b"<")):  # some gateways answer 200 with an error
        raise http_failure(reply.status, reply.headers, chunk + await reply.read_all(_MAX_ERROR_BYTES))
    return chunk
