"""Pausing a whole batch while its model cannot be reached, with one request at a time as the probe."""

import asyncio
import logging
import time
from dataclasses import dataclass

from fabrica.core.errors import ModelError

_FAILURES_TO_PAUSE = 3  # in a row; fewer are the odd errors of a server that works
_STRIKES_TO_FAIL = 8  # about half a minute of retries
_LONGEST_WAIT = 20.0  # seconds between probes
_LOOK_SECONDS = 0.1
_GIVEN_UP_SECONDS = 5.0  # long enough for the batch to stop; a worker then serves the next one
_log = logging.getLogger("fabrica")


@dataclass(eq=False)
class Attempts:
    """One request, through its retries."""

    answers_at_failure: int | None = None  # how many the batch had when this request last failed
    strikes: int = 0  # its server errors that no outage explains


class Outage:
    """The model's retry policy decides when to give up. This decides which request may try, and when.

    Requests take turns as the probe, so that one which always fails cannot hold up the others.
    """

    def __init__(self) -> None:
        self.announcements = 0
        self.next_probe = 0.0  # Unix seconds
        self.is_last_row = False
        self._answers = 0
        self._failures = 0  # since the latest answer
        self._began = 0.0
        self._line: dict[Attempts, None] = {}  # the requests that wait, after the probe
        self._given_up_until = 0.0
        self._cause = ""

    @property
    def is_on(self) -> bool:
        return self._failures >= _FAILURES_TO_PAUSE

    @property
    def is_announced(self) -> bool:
        return self._failures > _FAILURES_TO_PAUSE

    def answered(self) -> None:
        if self.is_announced:
            _log.info("The model answers again, and the batch goes on.")
        self._answers += 1
        self._failures = 0

    def failed(self, request: Attempts, error: ModelError, delay: float = 0.0) -> None:
        """Count a failed attempt, unless it was in flight when the pause began.

        Before the first answer none counts: the cause is more likely a wrong address, which should fail fast.
        """
        now = time.time()
        self._cause = _without_advice(error)
        if not self._answers or (self.is_on and request not in self._line):
            return
        self._failures += 1
        if self._failures <= _FAILURES_TO_PAUSE:
            self._began = now
        elif self._failures == _FAILURES_TO_PAUSE + 1:
            self.announcements += 1
            _log.warning("%s The batch is paused, and tries one row at a time.", error)
        self.next_probe = now + max(delay, min((now - self._began) / 4, _LONGEST_WAIT))

    def check_row(self, request: Attempts, error: ModelError) -> None:
        """Fail a request that keeps getting server errors while others are answered, or while no other is left."""
        has_company = request.answers_at_failure not in (None, self._answers)
        request.answers_at_failure = self._answers
        if error.code == "server_error" and (has_company or self.is_last_row):
            request.strikes += 1
        if request.strikes == _STRIKES_TO_FAIL:
            self._failures = 0
            message = f"{_without_advice(error)} Gave up on this row after {request.strikes} such errors."
            raise ModelError(message, code=error.code)

    def give_up(self) -> ModelError:
        """End every request that waits, with an error that stops the batch."""
        self._failures = 0
        self._given_up_until = time.time() + _GIVEN_UP_SECONDS
        return self._error()

    async def wait_for_turn(self, request: Attempts) -> None:
        """Return when `request` may be sent. It is then the probe, if the outage lasts, until it leaves."""
        while self.is_on:
            self._line[request] = None
            if next(iter(self._line)) is request and time.time() >= self.next_probe:
                return
            await asyncio.sleep(_LOOK_SECONDS)
        self.leave(request)
        if time.time() < self._given_up_until:
            raise self._error()

    def leave(self, request: Attempts) -> None:
        self._line.pop(request, None)

    def _error(self) -> ModelError:
        return ModelError(f"The batch has stopped, since its model no longer answers. {self._cause}", code="outage")


def _without_advice(error: ModelError) -> str:
    return str(error).removesuffix(error.advice).rstrip()
