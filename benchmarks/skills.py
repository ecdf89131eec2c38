"""How `fabrica skills list` grows with the number of skills, and what a script that prints 1 GB costs.

Run: python benchmarks/skills.py
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FABRICA = [sys.executable, "-m", "fabrica"]
ROUNDS = 21
DESCRIPTION = "Reviews a change for faults and explains each one. Use it when the user asks for a review. " * 3


def make_skills(root: Path, count: int) -> None:
    """6,000 characters each, the median of public skills; one description in ten spans several lines."""
    for number in range(count):
        description = DESCRIPTION if number % 10 else f">\n  {DESCRIPTION}\n  {DESCRIPTION}"
        head = f"---\nname: skill-{number}\ndescription: {description}\nlicense: MIT\n---\n\n"
        (root / f"skill-{number}").mkdir(parents=True)
        (root / f"skill-{number}/SKILL.md").write_text((head + "A line of instructions.\n" * 250)[:6000])


def measure(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of one run."""
    started = time.perf_counter()
    process = subprocess.Popen([*FABRICA, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, arguments
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def listing(folder: Path) -> None:
    runs: dict[int, list[tuple[float, float, float]]] = {10: [], 1000: []}
    for count in runs:
        make_skills(folder / str(count), count)
    for _ in range(ROUNDS):
        for count in runs:
            runs[count].append(measure("skills", "list", "--skill-root", folder / str(count)))
    for column, clock in enumerate(("wall", "CPU")):
        few, many = (statistics.median(run[column] for run in each) for each in runs.values())
        print(f"list, {clock}: 10 skills {few * 1000:.0f} ms, 1,000 skills {many * 1000:.0f} ms, {many / few:.2f}x")


def scripts(folder: Path) -> None:
    make_skills(folder, 1)
    for name, text in {"empty.sh": ":", "gigabyte.sh": "head -c 1000000000 /dev/zero"}.items():
        (folder / "skill-0" / name).write_text(text)
        inspect = ["script-policy", "--json", "--skill-root", str(folder), "--skill-id", "skill-0", "--script-id", name]
        command = json.loads(subprocess.check_output([*FABRICA, *inspect]))["approve_command"]
        runs = [measure(*shlex.split(command)[1:], "--require-sandbox") for _ in range(5)]
        wall, _, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"script-execute {name}: {wall * 1000:.0f} ms, peak {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        listing(Path(temporary))
        scripts(Path(temporary, "scripts"))
