"""How a row ended, and how far a batch is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fabrica.core.records import Record
from fabrica.core.usage import Quota, Usage

# These say nothing about the row: the next one would end the same way.
_STOPS = frozenset(
    {
        "quota_exhausted",
        "quota_reserve",
        "insufficient_quota",
        "usage_not_included",
        "authentication_failed",
        "not_logged_in",
        "broken_login",
        "region_refused",
        "model_unavailable",
        "invalid_model",
        "download_failed",
        "network_blocked",
        "tls_error",
        "configuration_error",
        "missing_extra",
        "worker_refused",
    }
)


@dataclass(frozen=True)
class Outcome:
    """A run, as plain data."""

    status: str
    output_text: str | None = None
    output: Any = None
    error: str | None = None
    usage_by_model: Mapping[str, Usage] = field(default_factory=dict)

    @property
    def stops_the_batch(self) -> bool:
        return self.status in _STOPS

    def fields(self) -> dict[str, Any]:
        """A result line, but for the `id`."""
        return {
            "status": self.status,
            "output_text": self.output_text,
            "output": self.output,
            "usage": sum(self.usage_by_model.values(), Usage()).model_dump(),
            "error": self.error,
        }


CANCELLED = Outcome("cancelled", error="The batch was cancelled.")


@dataclass(frozen=True)
class BatchReport(Record):
    """`status` is `running`, `success`, `rows_failed`, `detached`, `cancelled`, or the error that stopped the batch."""

    status: str
    error: str | None
    total: int
    succeeded: int
    failed: int
    pending: int
    reused: int  # of the succeeded: finished before this call
    seconds: float
    usage: Usage  # of this call
    usage_by_model: Mapping[str, Usage]
    quota: Quota | None
    concurrency: int  # what the limiter allows now
    paused_until: float | None  # Unix seconds
