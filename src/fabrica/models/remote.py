"""A remote model is an account, a dialect, a transport and one retry policy."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from fabrica.core.context import RunContext
from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, ModelSettings, Retry
from fabrica.core.usage import Rate
from fabrica.models.account import Account
from fabrica.models.dialects.base import Dialect
from fabrica.models.rates import RATES
from fabrica.models.retry import RetryPolicy
from fabrica.models.transports.base import Attempt, Transport
from fabrica.models.transports.post import Post
from fabrica.models.transports.websocket import SocketHealth, WebSocket, gains_from_socket
from fabrica.system import ledger
from fabrica.system.settings import TRANSPORTS, Settings

_REMEMBERED_ANSWERS = 4096


class RemoteModel(Model):
    """Sends what `dialect` writes to where `account` says. Of `attributes`, those that are None keep their default."""

    path: str  # under the base URL
    has_socket = False  # whether the path also takes a WebSocket
    prefers_socket = False  # whether to use it without being told to
    transport = Settings.transport
    idle_timeout = Settings.idle_timeout
    max_retries = Settings.max_retries
    rates: Mapping[str, Rate] = RATES

    def __init__(
        self, account: Account, dialect: Dialect, model_settings: ModelSettings | None = None, **attributes: object
    ) -> None:
        self.model_settings = checked_settings(model_settings or {})  # for requests that do not set them
        self.account = account
        self.dialect = dialect
        self.can_search = dialect.can_search
        self.socket_health = SocketHealth()
        self._answered: deque[str | None] = deque(maxlen=_REMEMBERED_ANSWERS)  # conversation ids, latest first
        self._ledger: Path | None = None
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
        if self.transport not in TRANSPORTS:
            raise ConfigurationError(f"`transport` must be one of {', '.join(TRANSPORTS)}, not {self.transport!r}.")
        self.account.timeout = min(Account.timeout, self.idle_timeout)

    def _set_up_billing(self, settings: Settings) -> None:
        """Take the user's rates, and find their ledger.

        A model that was pointed at a scripted backend is a scripted model, and keeps none. If the settings point
        there, the whole program is under test, with its ledger.
        """
        self.rates = {**self.rates, **settings.rates}
        configured = (settings.base_url, settings.codex_base_url, settings.chatgpt_base_url)
        is_scripted = self.base_url.startswith(tuple(ledger.test_servers)) and self.base_url not in configured
        if settings.ledger and not is_scripted:
            self._ledger = ledger.ledger_file()

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        self.prepare()
        request = self._with_own_settings(request)
        retries = RetryPolicy(self.max_retries, is_patient=lambda: self._is_patient(request))
        transport = self._transport(request)
        while True:
            attempt = Attempt(self.name, request, self.dialect.reader(self.name))
            try:
                await self._authorize(attempt)
                async with aclosing(transport.exchange(attempt)) as arrivals:
                    async for events in arrivals:
                        for event in events:
                            yield event
            except ModelError as failure:
                error = self.account.redact(failure, attempt.headers)
                if isinstance(error.partial, ModelResponse):
                    error.partial = self._billed(error.partial, request)
            else:
                yield self._response(attempt)
                return
            try:
                delay = await self._delay_after(error, attempt, transport, retries)
            except ModelError as final:
                raise final.with_traceback(None) from None  # the frames below hold the credentials
            if delay is None:
                continue
            next_attempt_at = time.monotonic() + delay  # a batch may hold us at the event, which counts as waiting
            yield Retry(len(retries.failures), delay, error)
            await asyncio.sleep(next_attempt_at - time.monotonic())

    def _transport(self, request: ModelRequest) -> Transport:
        post = Post(self.account, self.dialect, self.path, self.idle_timeout)
        is_preferred = self.transport == "auto" and self.prefers_socket and gains_from_socket(request)
        if self.has_socket and (is_preferred or self.transport == "websocket"):
            return WebSocket(post, self.socket_health)
        return post

    def _is_patient(self, request: ModelRequest) -> bool:
        """Whether to wait out an outage. Until this run or batch has had an answer, the URL may just be wrong."""
        if "max_retries" in vars(self):  # the user's own limit
            return False
        if request.conversation_id is None or RunContext.current():  # a summary, or a child agent's request
            return bool(self._answered)
        return request.conversation_id in self._answered

    def _with_own_settings(self, request: ModelRequest) -> ModelRequest:
        if request.web_search and not self.can_search:
            raise ConfigurationError(f"{self!r} cannot search the web. Use the provider codex, chatgpt or responses.")
        effort = request.effort or self.reasoning_effort
        return replace(request, effort=effort, settings=self.model_settings | request.settings)

    async def _authorize(self, attempt: Attempt) -> None:
        attempt.headers = await self.account.headers(attempt.request.conversation_id)
        attempt.is_authorized = True
        attempt.request = await self.account.with_defaults(attempt.request, attempt.model)

    def _response(self, attempt: Attempt) -> ModelResponse:
        response = attempt.reader.response
        assert response
        self._answered.appendleft(attempt.request.conversation_id)
        served = response.model
        if not served.lower().startswith(attempt.model.lower()):  # more than a date was added
            self.dialect.warn_once(served, f"The provider had {served} answer instead of {attempt.model}.")
        self.dialect.review(attempt.request, response)
        if attempt.briefing and response.items:
            first = response.items[0].with_memo(briefing=attempt.briefing)
            response = replace(response, items=(first, *response.items[1:]))
        return self._billed(response, attempt.request)

    def _billed(self, response: ModelResponse, request: ModelRequest) -> ModelResponse:
        response = self.priced(response)
        if self._ledger:
            ledger.record(self._ledger, response.model, response.usage, request.session, request.project)
        return response

    async def _delay_after(
        self, error: ModelError, attempt: Attempt, transport: Transport, retries: RetryPolicy
    ) -> float | None:
        """Seconds until the next attempt, or None if this one is not worth a word. Raises if there is to be none."""
        if attempt.is_authorized and transport.adapt(attempt, error):
            if not (error.retryable or attempt.reader.has_output):
                return None
            retries.failures.append(error)
            return 0.0
        retries.failures.append(error)
        if error.retryable:
            return retries.delay(error, had_output=attempt.reader.has_output)
        if not attempt.is_authorized:  # the account's own refusal, such as a missing login
            raise error
        if error.code == "model_unavailable":
            self.name = await self.account.replace_model(attempt.model, error)
        elif not (retries.is_first(error) and await self._recover(error, attempt)):
            raise self.account.explain(error)
        return 0.0

    async def _recover(self, error: ModelError, attempt: Attempt) -> bool:
        """Remove the cause of a final failure if the account or the dialect can. Returns whether one did."""
        if error.code == "authentication_failed":
            return await self.account.renew(attempt.headers)
        return self.dialect.adapt(error, attempt.request, attempt.model)


def checked_settings(given: ModelSettings) -> ModelSettings:
    """A model's constructor takes them as keyword arguments, where a misspelling would pass unnoticed."""
    known = ModelSettings.__annotations__.keys()
    if unknown := given.keys() - known:
        raise TypeError(f"A model takes no argument {min(unknown)!r}. Its settings are: {', '.join(known)}.")
    return given
