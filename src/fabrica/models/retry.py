"""When to try a request again, on any transport. No I/O."""

import random

from fabrica.core.errors import ModelError
from fabrica.models.failures import ParameterError, with_advice

MAX_RETRY_AFTER = 120.0  # seconds; a server that asks for more gets its answer reported instead
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 20.0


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
