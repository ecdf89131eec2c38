"""What a sample shows about accuracies. No I/O."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

_Z_95 = NormalDist().inv_cdf(0.975)
_POISSON_BOUNDS = (0, 0.0513, 0.3554, 0.8177)  # the 95% lower bound of a mean, after 0, 1, 2 or 3 events
_RISK = 0.05  # of passing any candidate that is worse than the best by more than the tolerance

Marks = Sequence[bool]  # whether a candidate was right, row by row
Verdict = Literal["good_enough", "worse", "undecided"]


class Comparison(NamedTuple):
    verdict: Verdict
    rows_needed: int | None = None  # to decide, if the rows go on as they began


def interval(right: int, rows: int) -> tuple[float, float]:
    """The 95% interval for an accuracy: Wilson's, as Brown, Cai and DasGupta mended it near 0 and 1."""
    return round(_lower_bound(right, rows), 6), round(1 - _lower_bound(rows - right, rows), 6)


def _lower_bound(count: int, rows: int) -> float:
    if count < len(_POISSON_BOUNDS):
        return _POISSON_BOUNDS[count] / rows
    margin = _Z_95 * math.sqrt(count * (rows - count) / rows + _Z_95**2 / 4)
    return (count + _Z_95**2 / 2 - margin) / (rows + _Z_95**2)


def compare(marks: Marks, rivals: Sequence[Marks], tolerance: float) -> Comparison:
    """Whether a candidate's accuracy is within `tolerance` of the best.

    It is tested against every rival, since the best on the sample may not be the best on the file. The rivals share
    the risk, because any of them could pass by luck too.
    """
    if not rivals:
        return Comparison("good_enough")
    critical = NormalDist().inv_cdf(1 - _RISK / max(len(rivals), 2))
    gaps = [_gap(marks, rival, tolerance) for rival in rivals]
    gap = max(gaps, key=lambda each: each.score)
    if gap.score <= -critical:
        return Comparison("good_enough")
    if gap.score >= critical:
        return Comparison("worse")
    # No sample could decide a gap that equals the tolerance, but the true one will be a little to one side.
    distance = max(abs(gap.excess), min(tolerance / 4, gap.error))
    if not distance:
        return Comparison("undecided")
    return Comparison("undecided", math.ceil(len(marks) * (critical * gap.error / distance) ** 2))


class _Gap(NamedTuple):
    excess: float  # how far the rival leads, beyond the tolerance
    error: float  # its standard error

    @property
    def score(self) -> float:
        return self.excess / self.error if self.error else 0.0


def _gap(marks: Marks, rival: Marks, tolerance: float) -> _Gap:
    """Tango's score test for paired proportions. Only the rows that one of the two got right count."""
    rows = len(marks)
    losses = sum(theirs and not ours for ours, theirs in zip(marks, rival, strict=True))
    wins = sum(ours and not theirs for ours, theirs in zip(marks, rival, strict=True))
    # The likeliest rate of wins, were the rival's lead exactly the tolerance, is the root of a quadratic.
    linear = (2 * rows - losses + wins) * tolerance - losses - wins
    constant = -wins * tolerance * (1 - tolerance)
    win_rate = (math.sqrt(linear**2 - 8 * rows * constant) - linear) / (4 * rows)
    variance = (2 * win_rate + tolerance * (1 - tolerance)) / rows
    return _Gap((losses - wins) / rows - tolerance, math.sqrt(variance))
