"""What each turn of one session changed in one workspace, and what each undo replaced.

A Git tree cannot hold permissions or empty folders, so this is an SQLite file. It lies in the session's own Git
directory, beside hard links to the contents that it names.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import Contents
from fabrica.coding.undo.database import transaction

FILE_NAME = "turns.db"
_UPGRADES = (
    """
    CREATE TABLE workspace (root BLOB NOT NULL, open_turn INTEGER);
    CREATE TABLE folders (path BLOB PRIMARY KEY, stamp INTEGER NOT NULL, entries TEXT NOT NULL);
    CREATE TABLE changes (
        turn INTEGER NOT NULL, path BLOB NOT NULL, before_mode INTEGER, before_blob TEXT, after_mode INTEGER,
        after_blob TEXT, doubtful INTEGER NOT NULL
    );
    CREATE INDEX changes_by_turn ON changes (turn);
    INSERT INTO workspace (root) VALUES ('')
    """,
    """
    ALTER TABLE changes ADD COLUMN state TEXT NOT NULL DEFAULT 'done';
    ALTER TABLE changes ADD COLUMN entry INTEGER NOT NULL DEFAULT -1;
    ALTER TABLE workspace ADD COLUMN turn INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE workspace ADD COLUMN entry INTEGER NOT NULL DEFAULT 0;
    UPDATE workspace SET turn = coalesce(open_turn, (SELECT max(turn) FROM changes), 1);
    DELETE FROM folders WHERE (SELECT open_turn FROM workspace) IS NULL
    """,
)
_CHANGE_COLUMNS = "path, before_mode, before_blob, after_mode, after_blob, doubtful"

# "done" is for undo to take back. The others hold, as `after`, a version that an undo removed: redo brings back an
# "undone" one with the rest of its turn, and one that was set "aside" only when its path is named.
State = Literal["done", "undone", "aside"]


class Record(NamedTuple):
    number: int
    turn: int
    entry: int  # how many entries the session had at the time; -1 if version 1 recorded it
    state: State
    change: Change


@contextmanager
def open_ledger(git_dir: Path) -> Iterator["Ledger"]:
    with transaction(git_dir / FILE_NAME, _UPGRADES, durable=True) as connection:
        yield Ledger(connection, Contents(git_dir))


class Ledger:
    def __init__(self, connection: sqlite3.Connection, contents: Contents) -> None:
        self.connection = connection
        self.contents = contents
        root, turn, entry, killed_turn = connection.execute(
            "SELECT root, turn, entry, open_turn FROM workspace"
        ).fetchone()
        self.root: str = os.fsdecode(root)
        self.turn: int = turn  # the current one, to which changes are added
        self._entry: int = entry
        self.was_killed_in_version_1: bool = killed_turn is not None  # its last snapshot is still in `folders`

    def set_position(self, root: Path, entry: int) -> None:
        """Say how far the conversation is. After a fork, it may be less far than when earlier changes were made."""
        if entry < self._entry:
            self.connection.execute("UPDATE changes SET entry = ? WHERE entry > ?", (entry, entry))
        self.root = str(root)
        self._entry = entry
        self.connection.execute("UPDATE workspace SET root = ?, entry = ?", (os.fsencode(root), entry))

    def begin_turn(self) -> None:
        self.turn += 1
        self.connection.execute("UPDATE workspace SET turn = ?", (self.turn,))

    def records(self, *states: State, after_turn: int = 0) -> list[Record]:
        """In the order in which they were made."""
        columns = f"rowid, turn, entry, state, {_CHANGE_COLUMNS}"
        rows = self.connection.execute(f"SELECT {columns} FROM changes WHERE turn > ? ORDER BY rowid", (after_turn,))
        records = []
        for number, turn, entry, state, path, old_mode, old_blob, new_mode, new_blob, doubtful in rows:
            if state in states:
                before = _version(old_mode, old_blob)
                after = _version(new_mode, new_blob)
                change = Change(os.fsdecode(path), before, after, bool(doubtful))
                records.append(Record(number, turn, entry, state, change))
        return records

    def add(
        self, changes: Iterable[Change], source: Contents, *, state: State = "done", turn: int | None = None
    ) -> None:
        """Record changes, and take their contents from `source`. An absolute path in the workspace is made relative."""
        rows = []
        for change in changes:
            for version in (change.before, change.after):
                if version and version.blob:
                    self.contents.take(version.blob, source)
            path = os.fsencode(self.relative(change).path)
            columns = (path, *_columns(change.before), *_columns(change.after), change.doubtful)
            rows.append((turn or self.turn, self._entry, state, *columns))
        statement = f"INSERT INTO changes (turn, entry, state, {_CHANGE_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?)"
        self.connection.executemany(statement, rows)

    def relative(self, change: Change) -> Change:
        path = "." if change.path == self.root else change.path.removeprefix(os.path.join(self.root, ""))
        return replace(change, path=path)

    def remove(self, records: Iterable[Record]) -> None:
        self.connection.executemany("DELETE FROM changes WHERE rowid = ?", [(each.number,) for each in records])

    def end_version_1(self) -> None:
        self.connection.execute("UPDATE workspace SET open_turn = NULL")
        self.connection.execute("DELETE FROM folders")

    def remove_unused_contents(self) -> None:
        rows = self.connection.execute("SELECT before_blob FROM changes UNION SELECT after_blob FROM changes")
        self.contents.remove_all_but({blob for (blob,) in rows})


def _version(mode: int | None, blob: str | None) -> Version | None:
    return None if mode is None else Version(mode, blob)


def _columns(version: Version | None) -> tuple[int | None, str | None]:
    return (version.mode, version.blob) if version else (None, None)
