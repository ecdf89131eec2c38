"""The last snapshot of a workspace: each folder's entries, as they were seen then."""

import json
import os
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

FOLDER = ""  # in the place of a blob


class Entry(NamedTuple):
    """A file, link or folder. `blob` is None if its content is not kept.

    `stamp` sums up the file's status. While that stays the same, the file is not read again; 0 matches no status.
    """

    mode: int
    blob: str | None
    stamp: int = 0


Files = dict[str, Entry]  # by path from the workspace's root


@dataclass
class Scan:
    """The folders in which something may have changed: their entries then and now, and their new stamps."""

    old: Files = field(default_factory=dict)
    new: Files = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # folders that are no longer there, or no longer entered
    closed: list[str] = field(default_factory=list)  # the project's folders that are not entered, by absolute path


class Index:
    """A folder is named by its path and a slash, and the root by the empty string."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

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
