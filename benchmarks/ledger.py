"""How long `fabrica usage --by` takes on a ledger of a million requests, and what recording one costs.

Run: scripts/isolated .venv/bin/python benchmarks/ledger.py
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time

from fabrica import Usage
from fabrica.system import ledger

ENTRIES = 1_000_000
ROUNDS = 3


def write_ledger() -> None:
    """A year of 40 projects and 5,000 sessions."""
    chance = random.Random(1)
    with ledger.ledger_file().open("w") as file:
        for number in range(ENTRIES):
            when = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(1_767_225_600 + 31 * number))
            origin = ["code", f"/home/user/projects/project{number // 200 % 40}", f"code-{number // 200:06}"]
            tokens = [chance.randrange(limit) for limit in (100_000, 90_000, 2000, 500)]
            entry = [ledger.VERSION, when, *origin, "gpt-6.2-sol", *tokens, round(chance.random(), 6)]
            file.write(json.dumps(entry, separators=(",", ":")) + "\n")


def report_seconds(by: str) -> tuple[float, float]:
    """The wall time and the CPU time of one report."""
    before = os.times()
    command = [sys.executable, "-m", "fabrica", "usage", "--by", by]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f" {ENTRIES:,} " in table
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, cpu


if __name__ == "__main__":
    assert not ledger.ledger_file().exists(), "This would replace your ledger. Run it under scripts/isolated."
    started = time.process_time()
    for _ in range(10_000):
        ledger.record(ledger.ledger_file(), "gpt-6.2-sol", Usage(1000, 100, credits=0.075))
    print(f"Recording a request takes {(time.process_time() - started) * 100:.0f} µs of CPU")
    write_ledger()
    for by in ("day", "project", "session", "model"):
        wall, cpu = map(statistics.median, zip(*(report_seconds(by) for _ in range(ROUNDS)), strict=True))
        print(f"fabrica usage --by {by}, {ENTRIES:,} entries: {wall:.2f} s from start to exit, {cpu:.2f} s of CPU")
