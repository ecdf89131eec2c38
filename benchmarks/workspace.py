"""The workspace tools in a big repository, beside `grep` and `sed`.

Run: python benchmarks/workspace.py [FILES ...]
"""

import asyncio
import inspect
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fabrica.tools import workspace_tools

ROUNDS = 5
PATTERN = "(NEEDLE|PIN)_42"
NO_LITERAL = "[A-Z]{6}[_-][0-9]{2}"
SOURCE = "".join(
    f'def handle_{n}(request, token):\n    return request.get("key_{n}", {n}) or token\n\n' for n in range(25)
)


def call(root: Path, name: str, **arguments: object) -> str:
    tools = workspace_tools(root, shell=True, approved=["shell"])
    result = next(tool for tool in tools if tool.definition.name == name).handler(arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def output_of(root: Path, *command: str) -> str:
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout


def side_by_side(row: str, ours: Callable[[], object], name: str, theirs: Callable[[], object]) -> None:
    """Median wall seconds, measured in turns."""
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for times, work in zip(seconds, (ours, theirs), strict=True):
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
    our_time, their_time = map(statistics.median, seconds)
    print(f"{row}: {our_time:.2f} s; {name}: {their_time:.2f} s; ratio {our_time / their_time:.1f}", flush=True)


def search(root: Path, count: int) -> None:
    """Files of 2 KB, 100 to a folder. One in 5,000 matches."""
    (root / ".gitignore").write_text("*.pyc\nbuild/\n.venv\n")
    for number in range(count):
        path = root / f"src/package_{number // 100}/module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SOURCE + "NEEDLE_42 = 1\n" * (number % 5000 == 0))
    ours = partial(call, root, "search_files", pattern=PATTERN)
    grep = partial(output_of, root, "grep", "-rnE", PATTERN)
    assert sorted(ours().splitlines()) == sorted(grep().splitlines())
    side_by_side(f"search_files for {PATTERN} in {count:,} files", ours, "grep -rE", grep)
    ours = partial(call, root, "search_files", pattern=NO_LITERAL)
    grep = partial(output_of, root, "grep", "-rnE", NO_LITERAL)
    assert sorted(ours().splitlines()) == sorted(grep().splitlines())
    side_by_side(f"search_files for {NO_LITERAL} in {count:,} files", ours, "grep -rE", grep)


def read_one_line(root: Path) -> None:
    line = "2026-01-05 12:00:00 INFO GET /orders?key=17 took 12 ms, token refreshed\n"
    count = 32 * 2**20 // len(line)
    (root / "app.log").write_text(line * count)
    ours = partial(call, root, "read_file", path="app.log", start_line=count, max_lines=1)
    assert ours() == f"{count}\t{line.strip()}"
    sed = partial(output_of, root, "sed", "-n", f"{count}p", "app.log")
    side_by_side("read_file, the last line of a 32 MiB log", ours, "sed", sed)


def start_a_command(root: Path, count: int) -> None:
    """The worst layout: each withheld file is in a folder of its own, which must be held in place too."""
    (root / "empty").mkdir()
    for number in range(count):
        (root / f"full/host_{number}").mkdir(parents=True)
        (root / f"full/host_{number}/.env").write_text(f"SALT=vq83LmzT{number}p4x\n")
    full, empty = (partial(call, root / name, "run_command", command="true") for name in ("full", "empty"))
    side_by_side(f"run_command with {count:,} withheld files", full, "with none", empty)


def start_with_caches(root: Path) -> None:
    """A home whose caches hold 4 GB in 40,000 files, beside an empty one. Each call is a conversation's first."""
    for cache in (".cargo/registry", ".m2/repository", ".npm/_cacache", ".cache/uv"):
        for number in range(10_000):
            path = root / "full" / cache / str(number % 100) / str(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.truncate(100_000)
    for name in ("empty", "project"):
        (root / name).mkdir()

    def start(home: str) -> None:
        os.environ["HOME"] = str(root / home)
        call(root / "project", "run_command", command="touch new")

    side_by_side("run_command with 4 GB of caches", partial(start, "full"), "with none", partial(start, "empty"))


def main() -> None:
    rows = [partial(search, count=int(count)) for count in sys.argv[1:] or (50_000, 100_000)]
    rows.append(read_one_line)
    if sys.platform == "linux":
        rows += [partial(start_a_command, count=count) for count in (1500, 3000)]
        rows.append(start_with_caches)
    for row in rows:
        with tempfile.TemporaryDirectory() as folder:
            row(Path(folder))


if __name__ == "__main__":
    main()
