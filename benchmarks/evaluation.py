"""How often `fabrica eval` is wrong, and how far a batch's projection is from the real total.

Run: python benchmarks/evaluation.py
"""

import os
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fabrica import Agent
from fabrica.batch import run_batch_sync
from fabrica.batch.evaluation.inference import interval
from fabrica.testing import LoopbackBackend
from tests.support.batches import prompt_of
from tests.support.evaluations import marks_of, recommended

SIMULATIONS = 1000
SAMPLES = (50, 200, 500)
SHARED = (0, 0.9)  # the part of the rows whose difficulty is the same for every candidate
ACCURACIES = [(0.7, 0.679), (0.9, 0.879), (0.99, 0.969), (0.9, 0.879, 0.879, 0.879)]  # the others are cheaper
FILE_ROWS = 10_000
SEEDS = 10


def simulations() -> None:
    print("| True accuracies | Intervals that cover the truth | A worse candidate is recommended |\n|---|--:|--:|")
    rng = random.Random(0)
    for accuracies in ACCURACIES:
        covered = []
        misled = []
        for rows in SAMPLES:
            for shared in SHARED:
                runs = [marks_of(rng, accuracies, rows, shared) for _ in range(SIMULATIONS)]
                intervals = [interval(sum(marks[0]), rows) for marks in runs]
                covered.append(sum(low <= accuracies[0] <= high for low, high in intervals) / SIMULATIONS)
                misled.append(sum(recommended(marks) not in (None, 0) for marks in runs) / SIMULATIONS)
        named = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print(f"| {named} | {min(covered):.1%} to {max(covered):.1%} | at most {max(misled):.1%} |", flush=True)


def projections(backend: LoopbackBackend, folder: Path) -> None:
    """Prompts with a long tail of lengths, sorted by length, under instructions that the prompt cache serves."""
    rng = random.Random(0)
    lengths = sorted(min(1 + int(rng.lognormvariate(4.5, 1.3)), 20_000) for _ in range(FILE_ROWS))
    rows = [f"{number} " + "word " * length for number, length in enumerate(lengths)]

    def answer(request):
        backend.requests.clear()
        return "word " * random.Random(prompt_of(request)).randint(1, 60)

    backend.script(then=answer)
    agent = Agent("Judge the review by this rule. " * 200)
    estimates = []
    for seed in range(SEEDS):
        sample = run_batch_sync(agent, rows, folder / f"{seed}.jsonl", sample=200, seed=seed)
        estimates.append(sample.total_credits + sample.projection.credits)
    real = run_batch_sync(agent, rows, folder / "0.jsonl").total_credits
    errors = [estimate / real - 1 for estimate in estimates]
    print(f"\n{SEEDS} samples of 200 project {real:,.1f} credits to within {min(errors):+.1%} and {max(errors):+.1%}.")


if __name__ == "__main__":
    simulations()
    with tempfile.TemporaryDirectory() as home, LoopbackBackend() as loopback:
        os.environ.update(loopback.login(Path(home, ".codex")), HOME=home)
        projections(loopback, Path(home))
