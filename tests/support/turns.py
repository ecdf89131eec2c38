"""Recording a turn and undoing it with no agent. A shell stands in for the sandbox."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from fabrica.coding.undo.history import UndoHistory
from fabrica.coding.undo.recorder import TurnRecorder
from fabrica.coding.undo.storage import Storage
from fabrica.core.recording import Write
from fabrica.sessions import Session
from tests.support import wait_until


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True).stdout


def wait_for_the_file_clock():
    """The kernel dates files by a coarse clock, which lags. Wait until it has passed this moment."""
    now = time.time_ns()
    with tempfile.TemporaryFile(dir=Path.home()) as file:
        wait_until(lambda: os.utime(file.fileno()) or os.stat(file.fileno()).st_mtime_ns > now)


class Turn:
    def __init__(self, session="s", root="."):
        self.history = UndoHistory(Session(session), Path(root))
        self.mark = self.history.mark()
        self.recorder = TurnRecorder(Storage(Session(session), Path(root), None))
        self.recorder.begin()

    def run(self, work, confined=True):
        async def watched():
            async with self.recorder.watching([self.history.root], confined=confined):
                wait_for_the_file_clock()
                await asyncio.to_thread(work if callable(work) else lambda: sh(work))

        asyncio.run(watched())
        return self

    def patch(self, path, text):
        with self.recorder.writing([Write(Path(path).resolve(), text.encode(), None)]):
            Path(path).write_text(text)
        return self

    def end(self):
        self.recorder.end()
        return self.history.summary(self.mark)


def turn(work, **options):
    return Turn().run(work, **options).end()


def undo(confirm=None, session="s"):
    return asyncio.run(UndoHistory.latest(Session(session)).undo(confirm))


def redo(*paths):
    return asyncio.run(UndoHistory.latest(Session("s")).redo(paths))


def never(paths):
    raise AssertionError(f"asked about {paths}")


def changed(summary):
    return [file.path for file in summary.files]


def text(path):
    return Path(path).read_text()
