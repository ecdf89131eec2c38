"""How a row ended, and how far a batch is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fabrica.batch.projection import Projection
from fabrica.core.codec import encode_usage
from fabrica.core.messages import Citation
from fabrica.core.records import Record
from fabrica.core.usage import Quota, Usage, UsageTally

# These say nothing about the row: the next one would end the same way.
_STOPS = {
    *("quota_exhausted", "quota_reserve", "insufficient_quota", "usage_not_included"),  # the plan
    *("authentication_failed", "not_logged_in", "broken_login", "region_refused", "consent_required"),  # the login
    *("model_unavailable", "invalid_model", "download_failed"),  # the model
    *("network_blocked", "tls_error", "too_many_open_files"),  # the machine
    *("configuration_error", "missing_extra", "worker_refused"),  # the set-up
}


@dataclass(frozen=True)
class Outcome:
    """A run, as plain data."""

    status: str
    output_text: str | None = None
    output: Any = None
    error: str | None = None
    usage_by_model: Mapping[str, Usage] = field(default_factory=dict)
    citations: Sequence[Citation] = ()
    seconds: float = 0.0

    @property
    def stops_the_batch(self) -> bool:
        return self.status in _STOPS

    def encode(self) -> dict[str, Any]:
        """A result line but for the `id`, as the checkpoint stores it. These keys are a stored format."""
        usage = UsageTally().add_all(self.usage_by_model).total
        fields = {
            "status": self.status,
            "output_text": self.output_text,
            "output": self.output,
            "usage": {**encode_usage(usage), "total_tokens": usage.total_tokens},
            "error": self.error,
            "model": next(iter(self.usage_by_model), None),  # the one that served the row's first request
            "seconds": self.seconds,
        }
        return fields | self.encode_citations()

    def encode_citations(self) -> dict[str, Any]:
        """The key is there only if the answer has sources."""
        citations = [{"url": citation.url, "title": citation.title} for citation in self.citations]
        return {"citations": citations} if citations else {}


CANCELLED = Outcome("cancelled", error="The batch was cancelled.")


@dataclass(frozen=True)
class BatchReport(Record):
    """How far a batch is: what `run_batch` returns, and what it gives to `on_progress`.

    Attributes:
        status: `running`, `success`, `rows_failed`, `detached`, `cancelled`, or the code that stopped the batch.
        error: Why the batch stopped, or the error of the first row that failed.
        total: The number of rows. `succeeded`, `failed`, `pending` and `skipped` divide it.
        reused: How many of the succeeded rows had finished before this call.
        seconds: How long this call has taken.
        usage: What this call has spent. `usage_by_model` divides it.
        quota: The latest report of the subscription, if the provider gives one.
        concurrency: How many requests may be in flight now. A rate limit lowers it.
        paused_until: The end of a pause, in Unix seconds.
        skipped: The rows that `limit`, `sample` or `skip_empty` left out.
        total_credits: The estimate for the whole job, over all its runs. None if no model with a rate has answered.
        projection: After a sample, a limit or a stop, the `rows`, `credits`, `tokens` and `seconds` of the rest.

    Example:
        print(f"{report.succeeded} of {report.total} rows, {report.usage.total_tokens} tokens")
    """

    status: str
    error: str | None
    total: int
    succeeded: int
    failed: int
    pending: int
    reused: int
    seconds: float
    usage: Usage
    usage_by_model: Mapping[str, Usage]
    quota: Quota | None
    concurrency: int
    paused_until: float | None
    skipped: int = 0
    total_credits: float | None = None
    projection: Projection | None = None
