"""Simulated evaluations, for the tests and the benchmark."""

from types import SimpleNamespace

from fabrica.batch.evaluation.inference import compare
from fabrica.batch.evaluation.report import recommend


def marks_of(rng, accuracies, rows, shared):
    """On a `shared` part of the rows, one difficulty holds for every candidate, as on real rows."""
    marks = [[] for _ in accuracies]
    for _ in range(rows):
        difficulty = rng.random() if rng.random() < shared else None
        for own, accuracy in zip(marks, accuracies, strict=True):
            own.append((rng.random() if difficulty is None else difficulty) < accuracy)
    return marks


def recommended(marks):
    """The place of the recommended candidate. Each is cheaper than the one before it."""
    reports = [
        SimpleNamespace(
            name=place,
            score=sum(own) / len(own),
            credits_per_1000=-place,
            latency=0,
            **compare(own, marks[:place] + marks[place + 1 :], 0.02)._asdict(),
        )
        for place, own in enumerate(marks)
    ]
    return recommend(reports, 0)[0]
