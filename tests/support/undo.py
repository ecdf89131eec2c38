"""Seeded turns of the real coding agent in a process that gets killed, and then their undoing."""

import asyncio
import random
import shlex
import subprocess
import sys
import time
from pathlib import Path

from fabrica.coding import coding_agent
from fabrica.coding.undo.snapshots import Snapshots
from fabrica.coding.undo.turns import undo_turn
from fabrica.sessions import Session
from fabrica.testing import Reply, ScriptedModel
from tests.support import ROOT, trees

SESSION = "soak"


class Worker:
    """Does one job for each line that it is sent: a turn with that seed, or `undo`."""

    def __init__(self):
        self.kills = 0
        self._process = None

    def do(self, job, kill_after=None):
        """Returns how long it took."""
        if self._process is None:
            program = f"import sys; sys.path.append({str(ROOT)!r}); from tests.support.undo import serve; serve()"
            self._process = subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True)
            assert self._process.stdout.readline() == "ready\n"
        started = time.monotonic()
        print(job, file=self._process.stdin, flush=True)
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
            time.sleep(0.3)  # its sandbox dies a moment after it
        self._process = None


def serve():
    print("ready", flush=True)
    for job in map(str.strip, sys.stdin):
        if job == "undo":
            assert not asyncio.run(undo_turn(Session(SESSION), lambda paths: True)).failures
        else:
            model = ScriptedModel(_command(f"{job}a"), _command(f"{job}b"), "Done.", context_window=10**8)
            result = coding_agent(model=model, approved=["shell"], session=SESSION).run_sync("Change things.")
            assert [each.status for each in result.tool_results[-2:]] == ["success"] * 2, result.tool_results[-2:]
        print("ready", flush=True)


def check_turns_and_their_undoing(count, kill_share, seed):
    """Returns how many turns changed something, and how many kills there were."""
    rng = random.Random(seed)
    Path(".gitignore").write_text("changer.py\n")
    Path("changer.py").write_text(Path(trees.__file__).read_text())
    snapshots = Snapshots(Session(SESSION).folder, Path.cwd())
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
        snapshots.recover()
        assert len(snapshots.turns()) == len(states) - 1
        seconds = 0.02
        for left, expected in reversed(list(enumerate(states[:-1]))):
            if rng.random() < kill_share:
                worker.do("undo", kill_after=rng.uniform(0, seconds))
            if len(snapshots.turns()) > left:
                seconds = worker.do("undo")
            assert trees.state(".") == expected
    finally:
        worker.kill()
    return len(states) - 1, worker.kills


def _command(seed):
    program = f"import changer; changer.change_things({seed!r})"
    python = Path(sys.base_prefix, "bin/python3")
    return Reply.call("run_command", command=shlex.join([str(python), "-BS", "-c", program]))
