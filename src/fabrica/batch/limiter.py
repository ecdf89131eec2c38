"""One gate for every model request of a batch. It narrows on a 429, widens on success, and shuts for a pause."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from fabrica.batch.outage import Attempts, Outage
from fabrica.core.errors import ModelError, QuotaError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, ModelWrapper, Retry
from fabrica.core.usage import Quota
from fabrica.models.failures import reset_time
from fabrica.models.retry import is_outage

_ANNOUNCED_SECONDS = 10.0  # a rate limit's pause is worth a message from this length on
_SAME_PAUSE_SECONDS = 5.0
_EXTRA_ROUNDS = 2  # for a request that a rate limit has refused through all the model's own retries


class Limiter:
    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.quota: Quota | None = None  # the latest report
        self.outage = Outage()
        self._announcements = 0
        self._width = float(ceiling)
        self._narrowings = 0
        self._shut_until = self._announced_until = 0.0
        self._active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def limit(self) -> int:
        return int(self._width)

    @property
    def pauses(self) -> int:
        """How many have been announced so far."""
        return self._announcements + self.outage.announcements

    @property
    def paused_until(self) -> float | None:
        if self.outage.is_announced:
            return self.outage.next_probe
        return self._announced_until if self._announced_until > time.time() else None

    def guard(self, model: Model) -> Model:
        return _LimitedModel(model, self)

    async def wait_until_open(self) -> None:
        while (left := self._shut_until - time.time()) > 0:  # by the wall clock, which runs on while a laptop sleeps
            await asyncio.sleep(min(left, 30))

    async def stream(self, model: Model, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        turn = Attempts()  # its place in the line during an outage
        for attempt in range(1, _EXTRA_ROUNDS + 2):
            ticket: int | None = await self._enter(first=attempt > 1)
            try:
                await self.wait_until_open()
                await self.outage.wait_for_turn(turn)
                async with aclosing(model.stream(request)) as events:
                    async for event in events:
                        if not isinstance(event, Retry):
                            self._observe(event)
                            yield event
                            continue
                        self._observe_retry(turn, event)
                        if event.error.code == "rate_limited":
                            self._narrow(ticket, event.error)
                            ticket = None  # the retry needs a place in the narrower gate
                            self._leave()
                            ticket = await self._enter(first=True)
                        yield event
                        await self.outage.wait_for_turn(turn)
                return
            except ModelError as error:
                if is_outage(error):
                    self.outage.failed(turn, error)
                if is_outage(error) and self.outage.is_on:
                    raise self.outage.give_up() from None
                if error.code != "rate_limited":
                    raise
                self._narrow(ticket, error)
                if attempt > _EXTRA_ROUNDS:
                    raise
                retry = Retry(attempt, error.retry_after or 0.0, error)
            finally:
                self.outage.leave(turn)
                if ticket is not None:
                    self._leave()
            yield retry

    def _observe(self, event: ModelEvent) -> None:
        if isinstance(event, Quota):
            self.quota = event
        elif isinstance(event, ModelResponse):
            self.outage.answered()
            self._widen()

    def _observe_retry(self, turn: Attempts, retry: Retry) -> None:
        if isinstance(retry.error, QuotaError):
            self._shut(retry.delay, retry.error)
        elif is_outage(retry.error):
            self.outage.check_row(turn, retry.error)
            self.outage.failed(turn, retry.error, retry.delay)
        self.outage.leave(turn)

    async def _enter(self, *, first: bool) -> int:
        """Take a place. The ticket says how often the gate had narrowed by then."""
        place = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(place)
        self._admit()
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():  # it was granted in the same moment
                self._leave()
            raise
        return self._narrowings

    def _leave(self) -> None:
        self._active -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._active < self.limit:
            if not (place := self._waiting.popleft()).done():
                self._active += 1
                place.set_result(None)

    def _narrow(self, ticket: int | None, error: ModelError) -> None:
        if ticket == self._narrowings:  # requests that were in flight together are one signal, not many
            self._narrowings += 1
            self._width = max(1.0, self._width / 2)
        self._shut(error.retry_after or 0.0, error)

    def _widen(self) -> None:
        """By one, or by a tenth if that is more, for each gateful of answers."""
        self._width = min(self.ceiling, self._width + max(1 / self._width, 0.1))

    def _shut(self, seconds: float, cause: ModelError) -> None:
        until = time.time() + seconds
        self._shut_until = max(self._shut_until, until)
        if isinstance(cause, QuotaError) or seconds >= _ANNOUNCED_SECONDS:
            if not self.paused_until or until > self._announced_until + _SAME_PAUSE_SECONDS:
                self._announcements += 1
                when = "then" if isinstance(cause, QuotaError) and cause.resets_at else reset_time(until)
                logging.getLogger("fabrica").warning("%s The batch is paused, and goes on %s.", cause, when)
            self._announced_until = max(self._announced_until, until)


class _LimitedModel(ModelWrapper):
    def __init__(self, model: Model, limiter: Limiter) -> None:
        super().__init__(model)
        self._limiter = limiter

    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        return self._limiter.stream(self.wrapped, replace(request, in_batch=True))
