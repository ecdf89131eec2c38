"""How a row ended, and how far a batch is."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fabrica.batch.projection import Projection
from fabrica.batch.tables.results import Results
from fabrica.core.codec import encode_usage
from fabrica.core.errors import InputError
from fabrica.core.messages import Citation
from fabrica.core.records import Record, fields_of
from fabrica.core.usage import Quota, Usage, UsageTally

if TYPE_CHECKING:
    from fabrica.batch.tables.frames import Frame

# These say nothing about the row: the next one would end the same way.
_STOPS = {
    *("quota_exhausted", "quota_reserve", "insufficient_quota", "usage_not_included"),  # the plan
    *("authentication_failed", "not_logged_in", "broken_login", "region_refused", "consent_required"),  # the login
    *("model_unavailable", "invalid_model", "download_failed"),  # the model
    *("network_blocked", "tls_error", "too_many_open_files", "outage"),  # the machine and the network
    *("configuration_error", "missing_extra", "worker_refused", "no_rate"),  # the set-up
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
class RowResult(Record):
    """How one row of a batch ended.

    Attributes:
        id: The row's `id`, or else its number, from 1.
        status: `success`, the error code of a failed run, `pending` or `skipped`.
        output: The answer, of the agent's `output_type`. None unless the row succeeded.
        output_text: The answer as text.
        error: The message of a failed run.
        citations: The answer's web sources.

    Example:
        moods = {row.id: row.output.mood for row in report.rows() if row.status == "success"}
    """

    id: str | int
    status: str
    output: Any
    output_text: str | None
    error: str | None
    citations: Sequence[Citation]


class Answers(NamedTuple):
    """What a finished batch leaves for its report to read."""

    results: Results
    frame: "Frame | None"  # the input, if it was one
    output_type: Any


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
    _answers: Answers | None = field(default=None, repr=False, compare=False)

    def rows(self) -> Iterator[RowResult]:
        """The result of each row, in the input's order."""
        answers = self._final_answers()
        adapter = None
        if answers.output_type not in (None, str) and not isinstance(answers.output_type, Mapping):
            from pydantic import TypeAdapter

            adapter = TypeAdapter[Any](answers.output_type)
        for result in answers.results:
            fields = json.loads(result.fields)
            output = fields["output"]
            if adapter and fields["status"] == "success":
                output = adapter.validate_json(fields["output_text"])
            citations = tuple(Citation(each["url"], each["title"]) for each in fields.get("citations", ()))
            id = json.loads(result.id_json)
            yield RowResult(id, fields["status"], output, fields["output_text"], fields["error"], citations)

    def to_frame(self, library: Literal["pandas", "polars", "pyarrow"] | None = None) -> Any:
        """A data frame of the input's columns, then the answer or each of its fields, `status` and `error`.

        Args:
            library: The kind of frame. By default it is that of the input, whose index is kept, or else pandas.
        """
        from fabrica.batch.tables.frames import native, result_frame

        answers = self._final_answers()
        return native(result_frame(answers.results, answers.frame, library or "pandas"), library)

    def _final_answers(self) -> Answers:
        if self._answers is None:
            raise InputError("This report is of a batch in progress. Use the one that `run_batch` returns.")
        return self._answers

    def _dumped_fields(self) -> dict[str, Any]:
        return {name: value for name, value in fields_of(self).items() if name != "_answers"}
