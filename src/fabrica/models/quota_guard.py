"""Leaving the owner some quota: stop, or wait, before a request would eat into the reserve."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fabrica.core.errors import ConfigurationError, InputError, ModelError, QuotaError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelWrapper, Retry
from fabrica.core.usage import Quota, QuotaWindow
from fabrica.models.failures import reset_time

_RECHECK_SECONDS = 300.0  # how long a report holds when it names no reset time
_FRESH_SECONDS = 60.0
_MIN_WAIT_SECONDS = 1.0


class QuotaGuard:
    """What is known of one subscription. Every model that it guards shares that knowledge."""

    def __init__(self, reserve: float | None = None, *, wait: bool = False) -> None:
        if reserve is not None and not 0 <= reserve < 100:
            raise InputError(f"The quota reserve is a percentage from 0 to below 100, not {reserve}.")
        self.reserve, self.wait = reserve, wait
        self._quota: Quota | None = None
        self._seen_at = 0.0
        self._probe: asyncio.Task[Quota | None] | None = None

    def guard(self, model: Model) -> Model:
        if self.reserve is None and not self.wait:
            return model
        if model.quota_refusal:
            raise ConfigurationError(model.quota_refusal)
        return _GuardedModel(model, self)

    def observe(self, quota: Quota) -> None:
        self._quota, self._seen_at = quota, time.time()

    def forget(self) -> None:
        self._quota, self._seen_at = None, 0.0

    async def learn(self, model: Model) -> None:
        """If there is no fresh report, ask: once for all who wait. Other programs spend the same quota."""
        if self.reserve is None or time.time() - self._seen_at < _FRESH_SECONDS:
            return
        if self._probe is None or self._probe.done() or self._probe.get_loop() is not asyncio.get_running_loop():
            self._probe = asyncio.create_task(_probe(model))
        quota = await asyncio.shield(self._probe)
        if quota is not None and time.time() - self._seen_at >= _FRESH_SECONDS:
            self.observe(quota if quota.windows or self._quota is None else self._quota)

    def refusal(self, model: str) -> QuotaError | None:
        if self.reserve is None or self._quota is None:
            return None
        ends = {
            window: window.resets_at or self._seen_at + _RECHECK_SECONDS
            for window in self._quota.windows
            if window.used_percent >= 100 - self.reserve and _meters(window, model)
        }
        window = max(ends, key=ends.__getitem__, default=None)
        if window is None or ends[window] <= time.time():
            return None
        return QuotaError(
            f"The {window.label} window is {window.used_percent:g}% used, and {self.reserve:g}% is reserved. "
            f"It resets {reset_time(window.resets_at)}.",
            code="quota_reserve",
            resets_at=window.resets_at,
        )


def _meters(window: QuotaWindow, model: str) -> bool:
    """A window with a name counts only that model, or that family of models."""
    return window.name is None or f"-{window.name.lower().replace(' ', '-')}-" in f"-{model.lower()}-"


async def _probe(model: Model) -> Quota | None:
    try:
        return await model.quota()
    except ModelError as error:
        if error.code != "not_logged_in":  # the request is about to say that
            logging.getLogger("fabrica").warning("The quota is unknown until the first answer. %s", error)
        return Quota()


class _GuardedModel(ModelWrapper):
    def __init__(self, model: Model, guard: QuotaGuard) -> None:
        super().__init__(model)
        self._guard = guard

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        guard, waits = self._guard, 0
        while True:
            try:
                await guard.learn(self.wrapped)
                if refusal := guard.refusal(self.wrapped.name):
                    raise refusal
                async with aclosing(self.wrapped.stream(request)) as events:
                    async for event in events:
                        if isinstance(event, Quota):
                            guard.observe(event)
                        elif isinstance(event, Retry) and (refusal := guard.refusal(self.wrapped.name)):
                            raise refusal
                        yield event
                return
            except QuotaError as error:
                if not guard.wait:
                    raise
                stop = error
            waits += 1
            until = stop.resets_at or time.time() + _RECHECK_SECONDS
            until = max(until, time.time() + min(_MIN_WAIT_SECONDS * waits**2, _RECHECK_SECONDS))  # clocks differ
            yield Retry(waits, until - time.time(), stop)
            while (left := until - time.time()) > 0:  # by the wall clock, which runs on while a laptop sleeps
                await asyncio.sleep(min(left, 30))
            guard.forget()
