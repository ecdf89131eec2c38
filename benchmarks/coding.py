"""What a snapshot for undo costs in a large repository.

Run: scripts/isolated .venv/bin/python benchmarks/coding.py
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from fabrica.coding.undo.snapshots import Snapshots, TurnRecorder

FILES = 50_000
ROUNDS = 11


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare_snapshots(folder: Path) -> None:
    root = folder / "large"
    for number in range(FILES):
        path = root / f"package{number // 1000}/module{number // 20 % 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 40)
    (root / ".gitignore").write_text("__pycache__/\n*.py[cod]\n.venv\nbuild/\n")

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *settings, *arguments], cwd=root, capture_output=True, check=True)

    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    snapshots = Snapshots(folder / "sessions/one", root)
    first = timed(TurnRecorder(snapshots).before_call)
    statuses = []
    later = []
    for number in range(ROUNDS):
        (root / f"package{number}/module0/file{number * 1000}.py").write_text("changed\n")
        statuses.append(timed(lambda: git("status")))
        later.append(timed(TurnRecorder(snapshots).before_call))
    assert len(snapshots.turns()) == ROUNDS
    next_session = timed(TurnRecorder(Snapshots(folder / "sessions/two", root)).before_call)
    status = statistics.median(statuses)
    snapshot = statistics.median(later)
    print(f"{FILES:,} files: the first snapshot takes {first:.1f} s, and the next session's first {next_session:.1f} s")
    print(f"A later one takes {snapshot * 1000:.0f} ms, git status {status * 1000:.0f} ms: {snapshot / status:.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_snapshots(Path(scratch))
