"""When to try a request again, on any transport. No I/O."""

import math
import random
import time
from collections.abc import Callable

from fabrica.core.errors import ModelError
from fabrica.models.failures import ParameterError, with_advice

MAX_RETRY_AFTER = 120.0  # seconds; a server that asks for more gets its answer reported instead
OUTAGE_SECONDS = 300.0
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 20.0


def is_outage(error: ModelError) -> bool:
    """Whether the network or the service is down, whatever the request: a network error or a 5xx."""
    return error.retryable and error.code in ("network_error", "server_error")


class RetryPolicy:
    """One request's failures so far, and when to try again. `error_codes.py` says which of them are final.

    Args:
        max_retries: How many more attempts follow a failure that may pass.
        is_patient: Whether to wait out an outage for `OUTAGE_SECONDS`, however many attempts that takes.
    """

    def __init__(self, max_retries: int, *, is_patient: Callable[[], bool]) -> None:
        self.max_retries = max_retries
        self.failures: list[ModelError] = []
        self._is_patient = is_patient
        self._outage_ends: float | None = None
        self._waited_out = 0  # failures that do not count against `max_retries`

    def is_first(self, error: ModelError) -> bool:
        """Whether no earlier attempt failed in the same way."""
        return all(earlier is error or _cause(earlier) != _cause(error) for earlier in self.failures)

    def delay(self, error: ModelError, *, had_output: bool) -> float:
        """Seconds until the next attempt. Raises `error` if there is to be none.

        An attempt that `had_output` was paid for, so it always counts against `max_retries`.
        """
        attempts = sum(failure.retryable for failure in self.failures)
        counted = attempts - self._waited_out
        patience = 0.0
        if is_outage(error) and not had_output:
            patience = self._patience_left()
            counted = attempts
        if (error.retry_after or 0) > max(MAX_RETRY_AFTER, patience):
            raise with_advice(error, f"The server asks for a pause of {error.retry_after:.0f} s: try again then.")
        if patience > 0:
            self._waited_out += 1
            with_advice(error, f"Waiting up to {math.ceil(patience / 60)} min for the service to come back.")
        elif counted > self.max_retries or (error.code == "idle_timeout" and not self.is_first(error)):
            raise with_advice(error, f"Gave up after {attempts} attempt{'s' * (attempts > 1)}; try again later.")
        if error.retry_after is not None:
            return error.retry_after + random.uniform(0, _FIRST_BACKOFF)
        return min(_FIRST_BACKOFF * 2.0 ** min(attempts - 1, 16), _MAX_BACKOFF) * random.uniform(0.5, 1)

    def _patience_left(self) -> float:
        if not self._is_patient():
            return 0.0
        self._outage_ends = self._outage_ends or time.monotonic() + OUTAGE_SECONDS
        return self._outage_ends - time.monotonic()


def _cause(error: ModelError) -> str:
    return error.parameter if isinstance(error, ParameterError) else error.code
