"""Recording what each turn changes in a workspace, for undo.

A snapshot is taken before and after each tool call that can write. So a turn that only reads costs nothing, and what
the user edits while the model thinks is not taken for the agent's work.
"""

import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fabrica.coding.undo.changes import Change, changes_between, combined
from fabrica.coding.undo.contents import Contents
from fabrica.coding.undo.ledger import FILE_NAME, Ledger, open_ledger
from fabrica.coding.undo.scan import CLOCK_TICK_NS, Files, Scan, Scanner, read_content
from fabrica.core.errors import FabricaError
from fabrica.system.exclusions import settings_for
from fabrica.system.secret_paths import private_paths
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings


class Snapshots:
    """Those of one workspace in one session. They are kept below `session_folder`, and go when it goes."""

    def __init__(self, session_folder: Path, root: Path, settings: Settings | None = None) -> None:
        self.root = Path(os.path.realpath(root))
        self.git_dir = session_folder / f"{hashlib.sha256(os.fsencode(self.root)).hexdigest()[:32]}.git"
        self.contents = Contents(self.git_dir)
        self.settings = settings

    @classmethod
    def latest(cls, session_folder: Path) -> "Snapshots | None":
        """Those of the workspace in which the session last worked."""
        git_dir = _newest(session_folder.glob(f"*.git/{FILE_NAME}"))
        if git_dir is None:
            return None
        with open_ledger(git_dir) as ledger:
            root = ledger.root()
        return cls(session_folder, Path(root)) if root else None

    def turns(self, *, after: int = 0) -> dict[int, list[Change]]:
        """What each turn that is not undone has changed, the oldest first. Turns that changed nothing are left out."""
        if not self._exist():
            return {}
        with open_ledger(self.git_dir) as ledger:
            turns = {number: combined(ledger.changes(number)) for number in ledger.turns() if number > after}
        return {number: changes for number, changes in turns.items() if changes}

    def last_turn(self) -> int:
        """The number that any later turn comes after."""
        if not self._exist():
            return 0
        with open_ledger(self.git_dir) as ledger:
            return max(ledger.turns(), default=0)

    def recover(self) -> None:
        """Find out what a call changed during which the process was killed. The caller holds the session's lock."""
        if not self._exist():
            return
        with open_ledger(self.git_dir) as ledger:
            was_killed = ledger.open_turn() is not None
        if was_killed:
            TurnRecorder(self).after_call()

    def forget(self, turn: int) -> None:
        with open_ledger(self.git_dir) as ledger:
            ledger.remove_turn(turn)

    def _exist(self) -> bool:
        return (self.git_dir / FILE_NAME).exists()


class TurnRecorder:
    """Records one turn. The caller holds the session's lock."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._turn = 0
        self._call_began: int | None = None
        self._lock = threading.Lock()  # a cancelled call leaves its thread behind

    def before_call(self) -> None:
        with self._lock:
            self._take(None, open_call=True)
            self._call_began = time.time_ns()

    def after_call(self) -> None:
        with self._lock:
            self._take(self._call_began, open_call=False)

    def _take(self, call_began: int | None, *, open_call: bool) -> None:
        """Store the workspace as it is now. If a call was open, what differs is that call's work."""
        snapshots = self._snapshots
        snapshots.contents.create()
        with open_ledger(snapshots.git_dir) as ledger:
            scan = self._scan(ledger)
            ledger.save(scan)
            if (turn := ledger.open_turn()) is not None:
                ledger.add_changes(turn, self._changes(scan, call_began))
            self._turn = self._turn or max(ledger.turns(), default=0) + 1
            ledger.set_state(snapshots.root, self._turn if open_call else None)

    def _scan(self, ledger: Ledger) -> Scan:
        root = self._snapshots.root
        contents = self._snapshots.contents
        settings = settings_for(root, self._snapshots.settings)
        secret_files = SecretFiles(root, settings)
        closed = [*private_paths(settings), Path(os.path.realpath(self._snapshots.git_dir.parents[1]))]
        private = {str(path.relative_to(root)) for path in closed if path.is_relative_to(root)}
        earlier_contents, earlier_files = (contents, {}) if ledger.root() else self._earlier_session()

        def is_withheld(path: str) -> bool:
            return path.rstrip("/") in private or path in secret_files

        def keep(path: str, stamp: int) -> str | None:
            earlier = earlier_files.get(path)
            if earlier and earlier.blob and earlier.stamp == stamp and contents.share(earlier.blob, earlier_contents):
                return earlier.blob
            data = read_content(os.path.join(root, path))
            return None if data is None else contents.add(data)

        return Scanner(root, ledger, is_withheld).scan(keep)

    def _earlier_session(self) -> tuple[Contents, Files]:
        """The latest snapshot of this workspace in another session, so that only its first session reads every file."""
        own = self._snapshots.git_dir
        files: Files = {}
        with suppress(FabricaError, OSError):
            ledgers = own.parents[1].glob(f"*/{own.name}/{FILE_NAME}")
            if git_dir := _newest(path for path in ledgers if path.parent != own):
                with open_ledger(git_dir) as ledger:
                    for folder in ledger.folder_stamps():
                        files |= ledger.entries_of(folder)
                return Contents(git_dir), files
        return self._snapshots.contents, {}

    def _changes(self, scan: Scan, call_began: int | None) -> Iterator[Change]:
        held = {entry.blob for entry in scan.old.values()}
        for change in changes_between(scan.old, scan.new):
            if call_began is None:  # the call's end was not seen, and the user may have worked on since
                yield replace(change, doubtful=True)
            elif change.after and change.after.blob and change.after.blob not in held:
                # A file with an old date was moved here from out of sight, so this may be its only copy.
                yield replace(change, doubtful=self._date_of(change.path) < call_began - CLOCK_TICK_NS)
            else:
                yield change

    def _date_of(self, path: str) -> int:
        try:
            return (self._snapshots.root / path).lstat().st_mtime_ns
        except OSError:
            return 0


def _newest(ledgers: Iterable[Path]) -> Path | None:
    """The Git directory of the ledger that was last written."""
    newest = max(ledgers, key=lambda path: path.stat().st_mtime_ns, default=None)
    return newest.parent if newest else None
