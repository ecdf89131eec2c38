"""From grades to each candidate's figures, and the recommendation. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, Literal

from fabrica.batch.evaluation.grading import Grade
from fabrica.batch.evaluation.inference import Comparison, Verdict, interval
from fabrica.batch.evaluation.sample import Case, Sample
from fabrica.batch.projection import Measurement, Projection, project
from fabrica.core.records import Record, fields_of
from fabrica.core.usage import Usage

Metric = Literal["accuracy", "agreement"]
Graded = tuple[Case, Sequence[Grade]]  # a row, and each candidate's grade for it


@dataclass(frozen=True)
class CandidateReport(Record):
    """How one candidate did.

    Attributes:
        name: Such as `gpt-6-luna:low`.
        metric: `accuracy`, or `agreement` with the first candidate. In JSON, the score has this name.
        score: The share of the rows that it got right, from 0 to 1. A failed row counts as wrong.
        interval: The score's 95% interval.
        fields: With a schema, the score of each field.
        failed: How many of its rows failed. `error` is that of the first.
        latency: The median seconds for a row.
        credits_per_1000: The estimate for 1,000 rows of this file, or None for a model with no rate.
        projection: The `credits`, `tokens` and `seconds` of the whole file.
        verdict: `good_enough` if it is shown to be within the tolerance of the best, `worse`, or `undecided`.
        rows_needed: About how large a sample would decide.
    """

    name: str
    metric: Metric
    score: float
    interval: tuple[float, float]
    fields: Mapping[str, float]
    failed: int
    error: str | None
    latency: float
    credits_per_1000: float | None
    projection: Projection | None
    verdict: Verdict
    rows_needed: int | None

    def _dumped_fields(self) -> dict[str, Any]:
        dumped = fields_of(self)
        return {dumped.pop("metric"): dumped.pop("score"), **dumped}


@dataclass(frozen=True)
class Evaluation(Record):
    """What `evaluate` returns.

    Attributes:
        status: `success`, `below_min_accuracy`, `judge_failed`, or the code that stopped the evaluation.
        error: Why it is no success.
        metric: `accuracy`, or `agreement` if there were neither labels nor a judge.
        candidates: A `CandidateReport` for each, in the order given. Empty if no row was scored.
        recommended: The name of the cheapest candidate that is shown to be good enough, or None.
        rows_needed: About how large a sample would decide on a cheaper candidate, if one is undecided.
        scored: The rows that the figures rest on. Every candidate has answered each of them.
        ungraded: The rows that were left out because the judge failed on them.
        available: The rows that could be sampled, which with `expect` are the labelled ones.
        total: The rows of the whole file.
        usage_by_model: What this call has spent, with the judge.
        total_credits: The estimate for this input and prompt, over all runs.
        checkpoint: The file that keeps the answers.

    Example:
        print(evaluation.recommended or f"Try a sample of {evaluation.rows_needed} rows.")
    """

    status: str
    error: str | None
    metric: Metric
    candidates: tuple[CandidateReport, ...]
    recommended: str | None
    rows_needed: int | None
    scored: int
    ungraded: int
    available: int
    total: int
    usage_by_model: Mapping[str, Usage] = field(repr=False)
    total_credits: float | None
    checkpoint: str


def candidate_report(
    name: str,
    metric: Metric,
    grades: Sequence[tuple[Case, Grade]],
    comparison: Comparison,
    sample: Sample,
    concurrency: int,
) -> CandidateReport:
    right = sum(grade.is_right for _, grade in grades)
    errors = [grade.answer["error"] for _, grade in grades if grade.answer["status"] != "success"]
    by_field: dict[str, list[bool]] = {}
    for _, grade in grades:
        for field_name, is_right in grade.fields.items():
            by_field.setdefault(field_name, []).append(is_right)
    measured = [Measurement.of(len(case.row.prompt.encode()), grade.answer) for case, grade in grades]
    projection = project(measured, sample.total, sample.size, concurrency)
    credits = projection.credits if projection else None
    return CandidateReport(
        name=name,
        metric=metric,
        score=right / len(grades),
        interval=interval(right, len(grades)),
        fields={field_name: fmean(marks) for field_name, marks in by_field.items()},
        failed=len(errors),
        error=errors[0] if errors else None,
        latency=median(each.seconds for each in measured),
        credits_per_1000=None if credits is None else round(1000 * credits / sample.total, 6),
        projection=projection,
        verdict=comparison.verdict,
        rows_needed=comparison.rows_needed,
    )


def recommend(candidates: Sequence[CandidateReport], min_score: float) -> tuple[str | None, int | None]:
    """The cheapest that is good enough, and the rows that would decide on the cheapest undecided one before it."""
    rows_needed = None
    for candidate in by_cost(candidates):
        if candidate.score == 0 or candidate.score < min_score:
            continue
        if candidate.verdict == "good_enough":
            return candidate.name, rows_needed
        rows_needed = rows_needed or candidate.rows_needed
    return None, rows_needed


def by_cost(candidates: Sequence[CandidateReport]) -> list[CandidateReport]:
    """The cheapest first. Those with no rate come last, since they may cost anything, and the fastest of them first."""
    return sorted(candidates, key=lambda each: (each.credits_per_1000 is None, each.credits_per_1000, each.latency))
