"""What a snapshot for undo costs in a large repository, beside the names and folders of a real node_modules.

Run: scripts/isolated .venv/bin/python benchmarks/coding.py
"""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from fabrica.coding.undo.storage import Storage
from fabrica.sessions import Session
from fabrica.sessions.folders import size_of

NODE_MODULES = Path(__file__).resolve().parents[1] / ".tools/npm/node_modules"
FILES = 50_000
ROUNDS = 21
SESSIONS = 10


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
    (root / ".gitignore").write_text("__pycache__/\n*.py[cod]\n.venv\nbuild/\nnode_modules\n")
    shutil.copytree(NODE_MODULES, root / "node_modules", symlinks=True, copy_function=lambda _, new: Path(new).touch())

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *settings, *arguments], cwd=root, capture_output=True, check=True)

    git("init")
    git("add", ".")
    git("commit", "-m", "Start")

    def snapshot(session: str) -> None:
        storage = Storage(Session(session, store=folder / "sessions.db"), root, None)
        snapshots = storage.snapshots(root)
        with snapshots.locked():
            with storage.ledger():
                pass
            snapshots.watch(storage.git_dir, with_secrets=False).close()

    first = timed(lambda: snapshot("0"))
    one_session = size_of(folder / "sessions.db-files")
    statuses = []
    later = []
    for number in range(ROUNDS):
        (root / f"package{number}/module0/file{number * 1000}.py").write_text(f"changed = {number}\n")
        statuses.append(timed(lambda: git("status")))
        later.append(timed(lambda: snapshot(str(len(later) % SESSIONS))))
    all_sessions = size_of(folder / "sessions.db-files")
    status = statistics.median(statuses)
    each = statistics.median(later)
    dependencies = sum(1 for _ in (root / "node_modules").rglob("*"))
    print(f"{FILES:,} files, and {dependencies:,} in node_modules: the first snapshot takes {first:.1f} s")
    print(f"A later one takes {each * 1000:.0f} ms, git status {status * 1000:.0f} ms: {each / status:.1f}x")
    print(f"One session stores {one_session / 2**20:.1f} MiB, and {SESSIONS} store {all_sessions / 2**20:.1f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_snapshots(Path(scratch))
