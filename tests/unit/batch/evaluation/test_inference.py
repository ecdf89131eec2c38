"""The intervals and the recommendation, against accuracies that are known."""

import random

import pytest

from fabrica.batch.evaluation.inference import _gap, compare, interval
from tests.support.evaluations import marks_of, recommended

SIMULATIONS = 1000


@pytest.mark.parametrize(("accuracy", "rows"), [(0.5, 30), (0.8, 100), (0.9, 200), (0.98, 200), (0.99, 50)])
def test_the_interval_covers_the_truth_95_times_in_100(accuracy, rows):
    rng = random.Random(1)
    intervals = [interval(sum(rng.random() < accuracy for _ in range(rows)), rows) for _ in range(SIMULATIONS)]
    assert 920 <= sum(low <= accuracy <= high for low, high in intervals) <= 990


@pytest.mark.parametrize(
    ("accuracies", "rows", "shared"),
    [((0.9, 0.879), 50, 0), ((0.9, 0.879), 200, 0.9), ((1, 0.979), 200, 0), ((0.8, 0.779, 0.779, 0.779), 100, 0.5)],
)
def test_a_candidate_just_past_the_tolerance_is_recommended_at_most_5_times_in_100(accuracies, rows, shared):
    rng = random.Random(2)
    chosen = [recommended(marks_of(rng, accuracies, rows, shared)) for _ in range(SIMULATIONS)]
    assert sum(place not in (None, 0) for place in chosen) <= 50


def test_a_cheaper_candidate_that_is_as_good_is_recommended():
    rng = random.Random(3)
    assert [recommended(marks_of(rng, (0.9, 0.9), 1000, 0.9)) for _ in range(100)].count(1) >= 90


def test_the_rows_that_it_asks_for_do_decide():
    rival = [True] * 50
    assert compare(rival, [rival], 0.02) == ("undecided", 189)
    assert compare([True] * 188, [[True] * 188], 0.02).verdict == "undecided"
    assert compare([True] * 189, [[True] * 189], 0.02).verdict == "good_enough"
    weaker = [False] * 2 + [True] * 48
    verdict, needed = compare(weaker, [rival], 0.02)
    times = needed // 50 + 1
    assert (verdict, compare(weaker * times, [rival * times], 0.02).verdict) == ("undecided", "worse")


def test_a_gap_of_exactly_the_tolerance_and_no_tolerance_have_answers():
    assert 100 < compare([False] * 2 + [True] * 98, [[True] * 100], 0.02).rows_needed < 10_000
    assert compare([True] * 9, [[True] * 9], 0) == ("undecided", None)


def test_the_published_figures_come_out():
    """Newcombe's 81 of 263; and 1 against 7 of 21 pairs, whose Tango interval is -0.517 to -0.026."""
    assert interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    ours = [False] * 7 + [True] * 14
    theirs = [True] * 20 + [False]
    assert [_gap(ours, theirs, bound).score for bound in (0.026, 0.517)] == pytest.approx([1.96, -1.96], abs=0.01)
