"""Seeded turns of the real coding agent in a process that gets killed, and then their undoing."""

import asyncio
import os
import random
import shlex
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fabrica.coding import coding_agent
from fabrica.coding.undo.changes import combined
from fabrica.coding.undo.history import UndoHistory
from fabrica.core.errors import FabricaError
from fabrica.sessions import Session
from fabrica.testing import Reply, ScriptedModel
from tests.support import ROOT, processes, trees, wait_until

SESSION = "soak"
_SHARED_FILES = ["a.py", "src/b.py", "src/c.py", "ignored/data", "ignored.log"]


class Worker:
    """Does one job for each line that it is sent: `undo`, `redo`, or a turn with that seed."""

    def __init__(self):
        self.kills = 0
        self._process = None

    def do(self, job, kill_after=None, meanwhile=lambda: None):
        """Returns how long it took."""
        if self._process is None:
            program = f"import sys; sys.path.append({str(ROOT)!r}); from tests.support.undo import serve; serve()"
            self._process = subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True)
            assert self._process.stdout.readline() == "ready\n"
        started = time.monotonic()
        print(job, file=self._process.stdin, flush=True)
        meanwhile()
        if kill_after is None:
            assert self._process.stdout.readline() == "ready\n"
        else:
            time.sleep(kill_after)
            self.kill()
            self.kills += 1
        return time.monotonic() - started

    def kill(self):
        if self._process:
            with self._process as process:
                process.kill()
            wait_until(lambda: not processes(_has_this_home))  # its sandbox dies a moment after it
        self._process = None


def _has_this_home(process):
    """Each test has its own. The working folder would not tell a sandbox that is still starting."""
    return b"HOME=" + os.environb[b"HOME"] in (process / "environ").read_bytes().split(b"\0")


def serve():
    print("ready", flush=True)
    for job in map(str.strip, sys.stdin):
        if job in ("undo", "redo"):
            restore(job)
        else:
            calls = _mixed_calls(job) if job.startswith("mixed") else [_command(f"{job}a"), _command(f"{job}b")]
            model = ScriptedModel(*calls, "Done.", context_window=10**8)
            result = coding_agent(model=model, approved=["write", "shell"], session=SESSION).run_sync("Change things.")
            statuses = [each.status for each in result.tool_results[-2:]]
            assert job.startswith("mixed") or statuses == ["success"] * 2, result.tool_results[-2:]
        print("ready", flush=True)


def restore(action, *arguments):
    """Undo or redo. None if there is nothing left."""
    try:
        return asyncio.run(getattr(UndoHistory(Session(SESSION), Path.cwd()), action)(*arguments))
    except FabricaError as error:
        assert error.code == f"nothing_to_{action}", error


def check_turns_and_their_undoing(count, kill_share, seed):
    """Returns how many turns changed something, and how many kills there were."""
    rng = random.Random(seed)
    Path(".gitignore").write_text("changer.py\n")
    Path("changer.py").write_text(Path(trees.__file__).read_text())

    def turns_left():
        records = UndoHistory(Session(SESSION), Path.cwd())._caught_up("done")
        turns = {record.turn for record in records}
        return sum(bool(combined(each.change for each in records if each.turn == turn)) for turn in turns)

    worker = Worker()
    states = [trees.state(".")]
    try:
        seconds = 0
        for number in range(count):
            if number and rng.random() < kill_share:
                worker.do(f"{seed}-{number}", kill_after=rng.uniform(0, seconds))
            else:
                seconds = worker.do(f"{seed}-{number}")
            if trees.state(".") != states[-1]:
                states.append(trees.state("."))
        assert turns_left() == len(states) - 1
        seconds = 0.02
        for left, expected in reversed(list(enumerate(states[:-1]))):
            if rng.random() < kill_share:
                worker.do("undo", kill_after=rng.uniform(0, seconds))
            if turns_left() > left:
                seconds = worker.do("undo")
            assert trees.state(".") == expected
    finally:
        worker.kill()
    return len(states) - 1, worker.kills


def check_that_no_work_is_lost(count, kill_share, seed, large_bytes):
    """A user writes during and between turns, undos and redos. Each content must be on disk, or come back.

    During a command the user only adds files and leaves alone those that commands write, since a content that is
    overwritten between two snapshots is never seen. Returns counts of what happened.
    """
    rng = random.Random(seed)
    written = {}  # content -> path
    counts = Counter()

    def user_writes(path):
        content = f"user {len(written)}\n".encode()
        Path(path).parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # a content that the user replaces is given up
            written[Path(path).read_bytes()] = None
        Path(path).write_bytes(content)
        written[content] = path

    def user_works():
        for _ in range(rng.randint(0, 3)):
            time.sleep(rng.uniform(0, seconds / 3))
            with suppress(FileNotFoundError):  # an undo has just removed the folder
                user_writes(f"{rng.choice(['mine', 'ignored-mine'])}/{len(written)}")

    Path(".gitignore").write_text("ignored*\n")
    large = b"1,2,3,4\n" * (large_bytes // 8)
    Path("large.csv").write_bytes(large)
    written[large] = "large.csv"
    subprocess.run("git init -q && git add large.csv", shell=True, check=True)
    worker = Worker()
    seconds = 0.3
    try:
        while counts["turns"] < count:
            for _ in range(rng.randint(0, 2)):
                user_writes(rng.choice([*_SHARED_FILES, "mine/notes", "ignored-mine/notes"]))
            job = rng.choice(["turns"] * 4 + ["undo", "undo", "redo"])
            counts[job] += 1
            line = f"mixed {seed} {counts['turns']}" if job == "turns" else job
            kill_after = rng.uniform(0, seconds) if rng.random() < kill_share else None
            took = worker.do(line, kill_after, user_works)
            if job == "turns" and kill_after is None:
                seconds = min(took, 1)
    finally:
        worker.kill()

    missing = {content: path for content, path in written.items() if path}
    counts.update(contents=len(missing), kills=worker.kills)

    def look(paths):
        for path in filter(os.path.isfile, paths):
            missing.pop(Path(path).read_bytes(), None)

    look(set(missing.values()))
    counts["on disk"] = counts["contents"] - len(missing)
    while undone := restore("undo"):
        assert not undone.failures
        look(undone.files)
    for path in set(missing.values()):
        while path in missing.values() and restore("redo", [path]):
            look([path])
    assert not missing
    return dict(counts)


def _mixed_calls(seed):
    rng = random.Random(seed)
    calls = []
    for number in range(rng.randint(1, 3)):
        one, other = rng.sample(_SHARED_FILES, 2)
        patches = [
            f"*** Add File: {one}\n+agent {seed} {number}",
            f"*** Delete File: {one}\n*** Add File: {other}\n+agent",
            f"*** Update File: {one}\n*** Move to: {other}\n@@\n+more",
        ]
        commands = [f"echo agent > {one}", f"mv {one} {other}", "rm -rf ignored", "rm -rf src", ": > large.csv"]
        if rng.random() < 0.5:
            calls.append(Reply.call("apply_patch", input=f"*** Begin Patch\n{rng.choice(patches)}\n*** End Patch"))
        else:
            calls.append(Reply.call("run_command", command=f"mkdir -p src ignored; {rng.choice(commands)}; sleep .1"))
    return calls


def _command(seed):
    program = f"import changer; changer.change_things({seed!r})"
    python = Path(sys.base_prefix, "bin/python3")
    return Reply.call("run_command", command=shlex.join([str(python), "-BS", "-c", program]))
