"""What the rest of a file will cost, from the rows that have run. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from statistics import StatisticsError, fmean, linear_regression
from typing import Any, NamedTuple, Self

from fabrica.core.codec import decode_usage
from fabrica.core.records import Record
from fabrica.core.usage import Usage

_BYTES_PER_TOKEN = 4


class Measurement(NamedTuple):
    """One row that has run."""

    size: int  # of its prompt, in bytes
    usage: Usage
    seconds: float

    @classmethod
    def of(cls, size: int, fields: Mapping[str, Any]) -> Self:
        """From a stored result. Earlier releases did not time their rows."""
        return cls(size, decode_usage(fields["usage"]), fields.get("seconds", 0.0))


@dataclass(frozen=True)
class Projection(Record):
    """An estimate for rows that have not run yet.

    Attributes:
        rows: How many rows it is for.
        credits: What they will cost, or None for a model with no rate.
        tokens: The tokens that they will use.
        seconds: How long they will take at the same concurrency.
    """

    rows: int
    credits: float | None
    tokens: int
    seconds: float


def project(measured: Sequence[Measurement], rows: int, size: int, concurrency: int) -> Projection | None:
    """For `rows` rows whose prompts have `size` bytes in all. None if no measured row reached a model.

    A row costs a fixed part, and a part for each byte. A plain mean would miss the few long rows that a sample seldom
    holds, and that cost the most.
    """
    measured = _after_warm_up([each for each in measured if each.usage.requests])
    if not measured or not rows:
        return None
    sizes = [each.size for each in measured]
    tokens = [each.usage.total_tokens for each in measured]
    share_of_a_byte = 1 / max(fmean(tokens) * _BYTES_PER_TOKEN, 1)

    def total(values: Sequence[float]) -> float:
        slope = _slope(sizes, values, default=fmean(values) * share_of_a_byte)
        return rows * fmean(values) + slope * (size - rows * fmean(sizes))

    priced = [each.usage.credits for each in measured if each.usage.credits is not None]
    credits = round(total(priced), 6) if len(priced) == len(measured) else None
    seconds = total([each.seconds for each in measured]) / min(concurrency, rows)
    return Projection(rows, credits, round(total(tokens)), round(seconds, 3))


def _after_warm_up(measured: Sequence[Measurement]) -> Sequence[Measurement]:
    """Leave out the first rows if they paid for the prefix that later rows got from the prompt cache."""
    warm = list(dropwhile(lambda each: not each.usage.cached_tokens, measured))
    return warm if len(warm) >= len(measured) / 2 else measured


def _slope(sizes: Sequence[int], values: Sequence[float], default: float) -> float:
    """What a byte adds to a row's value, such that neither this nor the fixed part is negative."""
    try:
        slope = linear_regression(sizes, values).slope
    except StatisticsError:  # the prompts are all of one size
        slope = default
    return min(max(slope, 0), fmean(values) / max(fmean(sizes), 1))
