"""Recording what one turn changes.

A patch says exactly what it writes. A command is watched. So a turn that only reads costs nothing, and what the user
edits while the model thinks is not taken for the agent's work.
"""

import logging
import os
import stat
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import Contents
from fabrica.coding.undo.coverage import was_written
from fabrica.coding.undo.index import FOLDER
from fabrica.coding.undo.restore import current_version
from fabrica.coding.undo.storage import Storage
from fabrica.core import threads
from fabrica.core.errors import FabricaError
from fabrica.core.recording import Write


class TurnRecorder:
    """The `Recorder` that a turn's tools report to."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._cannot_watch = False
        self._closed_folders: set[str] = set()
        self._command_spans: list[tuple[int, int]] = []
        self._lock = threading.Lock()  # a cancelled call leaves its thread behind

    def begin(self) -> None:
        if self._storage.exists():
            with self._going_on():
                self._storage.catch_up()
                with self._storage.ledger() as ledger:
                    ledger.begin_turn()

    def end(self) -> None:
        """Record what background commands have done so far, and changes in folders that snapshots do not enter."""
        with self._going_on():
            self._storage.catch_up()
            self._add_lost([each for each in self._closed_folders if was_written(each, self._command_spans)])

    @contextmanager
    def writing(self, writes: Sequence[Write]) -> Iterator[None]:
        """The changes are recorded before they are made, so that undo knows them all after a kill."""
        files = [str(write.path) for write in writes]
        folders = {str(folder) for write in writes for folder in write.path.parents if not os.path.lexists(folder)}
        with ExitStack() as stack:
            with self._going_on(files):
                contents = stack.enter_context(self._storage.writing({*files, *folders}))
                planned = [Change(folder, None, Version(stat.S_IFDIR | 0o755, FOLDER)) for folder in folders]
                planned += [_planned(write, contents) for write in writes]
                with self._storage.ledger() as ledger:
                    ledger.add(planned, contents)
                stack.callback(self._correct, planned, contents)
            yield

    @asynccontextmanager
    async def watching(self, roots: Sequence[Path], *, confined: bool) -> AsyncIterator[None]:
        watches: dict[Path, IO[str]] = {}
        start = time.time_ns()
        number = len(self._command_spans)
        self._command_spans.append((start, sys.maxsize))
        try:
            await threads.in_thread(self._start_watching, roots, confined, watches)
            yield
        finally:
            self._command_spans[number] = (start, time.time_ns())
            await threads.in_thread(self._stop_watching, watches)

    def _start_watching(self, roots: Sequence[Path], confined: bool, watches: dict[Path, IO[str]]) -> None:
        with self._lock, self._going_on(list(map(str, roots))):
            if self._cannot_watch:
                return
            self._cannot_watch = True
            for root in roots:
                snapshots = self._storage.snapshots(root)
                with snapshots.locked():
                    with self._storage.ledger():  # it must exist, and know how far the conversation is
                        pass
                    watches[root] = snapshots.watch(self._storage.git_dir, with_secrets=not confined)
                self._closed_folders.update(snapshots.closed_folders)
            self._cannot_watch = False

    def _stop_watching(self, watches: dict[Path, IO[str]]) -> None:
        with self._lock:
            for root, watch in watches.items():
                watch.close()
                with self._going_on():  # the watch's file stays, so a later snapshot makes up for this one
                    snapshots = self._storage.snapshots(root)
                    with snapshots.locked():
                        snapshots.take()
                    self._closed_folders.update(snapshots.closed_folders)

    def _correct(self, planned: Sequence[Change], contents: Contents) -> None:
        """Record where the outcome is not as planned: a write failed, or a new file got other permissions."""
        with self._going_on(), self._storage.ledger() as ledger:
            for change in planned:
                actual = current_version(Path(change.path), contents.add)
                if actual != change.after:
                    ledger.add([replace(change, before=change.after, after=actual)], contents)

    def _add_lost(self, folders: Sequence[str]) -> None:
        if folders:
            with self._storage.ledger() as ledger:
                ledger.add(map(Change.somewhere_in, folders), ledger.contents)

    @contextmanager
    def _going_on(self, unrecorded: Sequence[str] = ()) -> Iterator[None]:
        """The work goes on without undo rather than not at all. The turn then names the `unrecorded` paths."""
        try:
            yield
        except (FabricaError, OSError) as error:
            if threads.is_abandoned():
                return
            logging.getLogger("fabrica").warning("Part of this turn cannot be undone. %s", error)
            with suppress(FabricaError, OSError):
                self._add_lost([path if os.path.isdir(path) else os.path.dirname(path) for path in unrecorded])


def _planned(write: Write, contents: Contents) -> Change:
    before = current_version(write.path, contents.add_only_copy)
    if write.data is None:
        return Change(str(write.path), before, None)
    mode = 0o644 if write.mode is None else write.mode
    return Change(str(write.path), before, Version(stat.S_IFREG | mode, contents.add(write.data)))
