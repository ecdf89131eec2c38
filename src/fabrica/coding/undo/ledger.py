"""The stored index of one workspace's snapshots: its files as last seen, and what each turn changed.

A Git tree cannot hold permissions or empty folders, so this is an SQLite file in the private Git directory.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import UndoError
from fabrica.coding.undo.scan import Entry, Files, Scan
from fabrica.core.codec import check_version

VERSION = 1
FILE_NAME = "turns.db"
_SCHEMA = f"""
BEGIN;
CREATE TABLE workspace (root BLOB NOT NULL, open_turn INTEGER);
CREATE TABLE folders (path BLOB PRIMARY KEY, stamp INTEGER NOT NULL, entries TEXT NOT NULL);
CREATE TABLE changes (
    turn INTEGER NOT NULL, path BLOB NOT NULL, before_mode INTEGER, before_blob TEXT, after_mode INTEGER,
    after_blob TEXT, doubtful INTEGER NOT NULL
);
CREATE INDEX changes_by_turn ON changes (turn);
INSERT INTO workspace (root) VALUES ('');
PRAGMA user_version = {VERSION};
COMMIT;
"""
_CHANGE_COLUMNS = "path, before_mode, before_blob, after_mode, after_blob, doubtful"


@contextmanager
def open_ledger(git_dir: Path) -> Iterator["Ledger"]:
    """What the block writes is stored all or none."""
    path = git_dir / FILE_NAME
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")  # it survives a kill, and waits for no disk
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version:
                check_version(version, VERSION, f"The snapshot index {path}", code="store_too_new")
            else:
                connection.executescript(_SCHEMA)
            yield Ledger(connection)
    except sqlite3.Error as error:
        raise UndoError(
            f"Cannot use the snapshots in {git_dir}: {error}. Remove that folder to start afresh."
        ) from None


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def root(self) -> str:
        return os.fsdecode(self._connection.execute("SELECT root FROM workspace").fetchone()[0])

    def open_turn(self) -> int | None:
        """The turn whose tool call began and was not seen to end."""
        turn: int | None = self._connection.execute("SELECT open_turn FROM workspace").fetchone()[0]
        return turn

    def set_state(self, root: Path, open_turn: int | None) -> None:
        self._connection.execute("UPDATE workspace SET root = ?, open_turn = ?", (os.fsencode(root), open_turn))

    def folder_stamps(self) -> dict[str, int]:
        rows = self._connection.execute("SELECT path, stamp FROM folders")
        return {os.fsdecode(path): stamp for path, stamp in rows}

    def entries_of(self, folder: str) -> Files:
        row = self._connection.execute("SELECT entries FROM folders WHERE path = ?", (os.fsencode(folder),)).fetchone()
        stored = json.loads(row[0]) if row else {}
        return {folder + name: Entry(mode, blob, stamp) for name, (mode, blob, stamp) in stored.items()}

    def save(self, scan: Scan) -> None:
        entries: dict[str, dict[str, object]] = {folder: {} for folder in scan.stamps}
        for path, entry in scan.new.items():
            name = os.path.basename(path)
            entries[path.removesuffix(name)][name] = [entry.mode, entry.blob, entry.stamp]
        rows = [(os.fsencode(folder), stamp, json.dumps(entries[folder])) for folder, stamp in scan.stamps.items()]
        self._connection.executemany("REPLACE INTO folders (path, stamp, entries) VALUES (?, ?, ?)", rows)
        self._connection.executemany("DELETE FROM folders WHERE path = ?", [(os.fsencode(each),) for each in scan.gone])

    def turns(self) -> list[int]:
        """Those that have changes, the oldest first."""
        return [turn for (turn,) in self._connection.execute("SELECT DISTINCT turn FROM changes ORDER BY turn")]

    def changes(self, turn: int) -> list[Change]:
        """In the order in which they were made."""
        rows = self._connection.execute(f"SELECT {_CHANGE_COLUMNS} FROM changes WHERE turn = ? ORDER BY rowid", (turn,))
        return [
            Change(os.fsdecode(path), _version(old_mode, old_blob), _version(new_mode, new_blob), bool(doubtful))
            for path, old_mode, old_blob, new_mode, new_blob, doubtful in rows
        ]

    def add_changes(self, turn: int, changes: Iterable[Change]) -> None:
        rows = [
            (turn, os.fsencode(change.path), *_columns(change.before), *_columns(change.after), change.doubtful)
            for change in changes
        ]
        self._connection.executemany(f"INSERT INTO changes (turn, {_CHANGE_COLUMNS}) VALUES (?,?,?,?,?,?,?)", rows)

    def remove_turn(self, turn: int) -> None:
        self._connection.execute("DELETE FROM changes WHERE turn = ?", (turn,))


def _version(mode: int | None, blob: str | None) -> Version | None:
    return None if mode is None else Version(mode, blob)


def _columns(version: Version | None) -> tuple[int | None, str | None]:
    return (version.mode, version.blob) if version else (None, None)
