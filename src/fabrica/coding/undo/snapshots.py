"""The latest snapshot of a folder, which all sessions share, and the commands that are running in it.

A command is watched: a snapshot is taken before it starts and after it ends. Whatever differs between one snapshot and
the next goes into the ledger of each session that was watching then. With nobody watching, it is the user's own work.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from filelock import FileLock

from fabrica.coding.undo.changes import Change, changes_between
from fabrica.coding.undo.contents import Contents
from fabrica.coding.undo.coverage import Coverage
from fabrica.coding.undo.database import BUSY_SECONDS, transaction
from fabrica.coding.undo.index import Index, Scan
from fabrica.coding.undo.ledger import FILE_NAME, open_ledger
from fabrica.coding.undo.scan import Scanner, TooManyFilesError
from fabrica.system.settings import Settings

_INDEX = "index.db"
_UPGRADES = ("CREATE TABLE folders (path BLOB PRIMARY KEY, stamp INTEGER NOT NULL, entries TEXT NOT NULL)",)


def git_dir_name(root: Path) -> str:
    return f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}.git"


class Snapshots:
    """Those of the folder `root`, kept below `shared`. All methods but `locked` need its lock."""

    def __init__(self, shared: Path, root: Path, settings: Settings | None = None) -> None:
        self.root = root
        self.git_dir = shared / git_dir_name(root)
        self.contents = Contents(self.git_dir)
        self.closed_folders: list[str] = []  # those that the latest `take` did not enter
        self._store = shared.parent
        self._settings = settings

    @classmethod
    def at(cls, git_dir: Path, settings: Settings | None = None) -> "Snapshots | None":
        try:
            return cls(git_dir.parent, Path(os.fsdecode((git_dir / "root").read_bytes())), settings)
        except FileNotFoundError:
            return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.contents.create()
        with FileLock(self.git_dir / "lock", timeout=BUSY_SECONDS, mode=0o600):
            if not (self.git_dir / "root").exists():
                (self.git_dir / "root").write_bytes(os.fsencode(self.root))
            yield

    def watch(self, ledger_dir: Path, *, with_secrets: bool) -> IO[str]:
        """Take a snapshot. Later changes go to that ledger, up to the first snapshot after the result is closed.

        A kill closes it too, so the next snapshot of any session finds what the command had done by then.
        """
        self.take(with_secrets=with_secrets)
        watch = (self.git_dir / f"{os.urandom(8).hex()}.watch").open("x")
        fcntl.flock(watch, fcntl.LOCK_EX)
        watch.write(str(ledger_dir.relative_to(self._store)))
        watch.flush()
        return watch

    def catch_up(self, explained: Collection[str] = ()) -> None:
        """Take a snapshot if anyone is watching. Changes to the absolute paths in `explained` are not theirs."""
        if self._watches():
            with suppress(TooManyFilesError):  # the ledgers say so
                self.take(explained)

    def take(self, explained: Collection[str] = (), *, with_secrets: bool = False) -> None:
        ended = [watch for watch in self._watches() if _has_ended(watch)]
        with transaction(self.git_dir / _INDEX, _UPGRADES, durable=False) as connection:
            index = Index(connection)
            try:
                scan = self._scan(index, self.contents, with_secrets)
            except TooManyFilesError:
                self._hand_out([Change.somewhere_in(str(self.root))], ended)
                raise
            changes = []
            for change in changes_between(scan.old, scan.new):
                if (path := os.path.join(self.root, change.path)) not in explained:
                    changes.append(replace(change, path=path))
            self._hand_out(changes, ended)
            index.save(scan)
        self.closed_folders = scan.closed

    def recover_version_1(self, ledger_dir: Path) -> None:
        """In version 1, each session had a snapshot of its own. Find what a command changed that was killed then."""
        with open_ledger(ledger_dir) as ledger:
            if ledger.was_killed_in_version_1:
                scan = self._scan(Index(ledger.connection), ledger.contents, with_secrets=False)
                changes = changes_between(scan.old, scan.new)
                ledger.add([change for change in changes if not change.is_lost], ledger.contents)
                ledger.end_version_1()

    def clear(self) -> None:
        """Free the space, unless a command is running. Each ledger holds on to the contents that it needs."""
        if not self._watches():
            (self.git_dir / _INDEX).unlink(missing_ok=True)
            shutil.rmtree(self.git_dir / "objects")
            (self.git_dir / "objects").mkdir()

    def _scan(self, index: Index, contents: Contents, with_secrets: bool) -> Scan:
        coverage = Coverage(self.root, self._settings, self._store, with_secrets=with_secrets)
        return Scanner(self.root, index, coverage).scan(contents)

    def _hand_out(self, changes: Sequence[Change], ended: Sequence[Path]) -> None:
        for ledger_dir in {self._store / watch.read_text() for watch in self._watches()}:
            if changes and (ledger_dir / FILE_NAME).exists():  # unless its session has been deleted
                with open_ledger(ledger_dir) as ledger:
                    ledger.add(changes, self.contents)
        for watch in ended:
            watch.unlink()

    def _watches(self) -> list[Path]:
        return list(self.git_dir.glob("*.watch"))


def _has_ended(watch: Path) -> bool:
    with watch.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
