"""Reading and writing sessions. Every write is one transaction."""

import fcntl
import hashlib
import json
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, Timeout

from fabrica.core.errors import FabricaError
from fabrica.sessions import database
from fabrica.sessions.entries import COMPACTION, Draft, Entry, encode
from fabrica.sessions.headers import Header, decode_header, encode_header
from fabrica.system import paths

_HEADERS = "SELECT name, checksum, header FROM sessions"
_ENTRIES = """
SELECT number, time, kind, checksum, data FROM entries
WHERE session = (SELECT id FROM sessions WHERE name = ?) AND number BETWEEN ? AND ? ORDER BY number
"""
_RECENT_MESSAGES = """
SELECT number, time, kind, checksum, data FROM entries
WHERE rowid > (SELECT max(rowid) - 20000 FROM entries) AND kind = 'message' AND length(data) < 20000
ORDER BY rowid DESC LIMIT 500
"""
_SIZES = "SELECT name, sum(length(data)) FROM sessions JOIN entries ON session = id GROUP BY id"
_COPY_ENTRIES = """
INSERT INTO entries SELECT (SELECT id FROM sessions WHERE name = ?), number, time, kind, checksum, data FROM entries
WHERE session = (SELECT id FROM sessions WHERE name = ?) AND number <= ? ORDER BY number
"""
_SAVE_HEADER = """
INSERT INTO sessions VALUES (NULL, ?, ?, ?)
ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum, header = excluded.header
"""


class Store:
    """Connects on first use. Reading does not create a store, or make one of an empty file."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or paths.data_dir() / "sessions.db").expanduser().absolute()
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        self._turn = threading.Lock()  # a cancelled run closes the store while a thread may still be writing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._closed = True
            if self._connection:
                self._connection.close()

    def claim(self, name: str) -> BaseFileLock | None:
        """The session's lock, for the caller to release. None if someone else holds it."""
        with database.explaining_failures(self.path):
            lock = database.lock_beside(self.path, _file_name(name))
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return None
            return lock

    def is_claimed(self, name: str) -> bool:
        """Whether a run has the session. It is asked of thousands at a time, so it creates nothing."""
        try:
            descriptor = os.open(f"{self._locks}/{_file_name(name)}", os.O_RDONLY)
        except OSError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    @cached_property
    def _locks(self) -> Path:
        return database.lock_folder(self.path)

    def folder_of(self, name: str) -> Path:
        return self.path.with_name(f"{self.path.name}-files") / _file_name(name)

    @property
    def shared_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}-files") / "shared"

    def sizes(self) -> dict[str, int]:
        """The bytes of each session's entries, by its name."""
        return dict(self._query(_SIZES))

    def headers(self) -> list[Header]:
        """The most recently used first."""
        headers = [self._header(*row) for row in self._query(_HEADERS)]
        return sorted(headers, key=lambda header: header.updated_at, reverse=True)

    def header(self, name: str) -> Header | None:
        for _, checksum, data in self._query(f"{_HEADERS} WHERE name = ?", name):
            return self._header(name, checksum, data)
        # A damaged index would pass an old session off as a new one.
        if self._query("PRAGMA integrity_check(sessions)") not in ([], [("ok",)]):
            raise database.damaged(self.path, "its list of sessions is inconsistent")
        return None

    def entries(self, name: str, first: int, last: int) -> list[Entry]:
        """Entries `first` to `last`. A missing or altered one could make a tool run twice, so it raises."""
        entries = [entry for row in self._query(_ENTRIES, name, first, last) if (entry := _intact_entry(*row))]
        if [entry.number for entry in entries] != list(range(first, last + 1)):
            raise database.damaged(self.path, f"entries of the session {name} are missing or altered")
        return entries

    def recent_messages(self) -> list[Entry]:
        """The latest short messages of all sessions, oldest first. Damaged ones are left out."""
        return [entry for row in reversed(self._query(_RECENT_MESSAGES)) if (entry := _intact_entry(*row))]

    def write(self, header: Header, drafts: Sequence[Draft]) -> Header:
        """Save the header and add the entries, all or none. Returns the header as it now stands."""
        now = time.time()
        rows = []
        for number, (kind, value) in enumerate(drafts, header.entries + 1):
            data = encode(value)
            labels = (number, int(now), kind)
            rows.append((header.name, *labels, _checksum(data, *labels), data))
            if kind == COMPACTION:
                header = replace(header, compacted_at=number)
        header = replace(header, updated_at=now, entries=header.entries + len(rows))
        with self._transaction("IMMEDIATE") as connection:
            _save(connection, header)
            addition = "INSERT INTO entries VALUES ((SELECT id FROM sessions WHERE name = ?), ?, ?, ?, ?, ?)"
            connection.executemany(addition, rows)
        return header

    def copy(self, name: str, header: Header) -> None:
        """Start a session with this header, and with as many of the first entries of `name` as the header counts."""
        with self._transaction("IMMEDIATE") as connection:
            _save(connection, header)
            connection.execute(_COPY_ENTRIES, (header.name, name, header.entries))

    def set_status(self, name: str, status: str) -> None:
        """Goes by the stored header: a run that timed out in the middle of a write does not know if it landed."""
        with self._transaction("IMMEDIATE") as connection:
            for row in connection.execute(f"{_HEADERS} WHERE name = ?", (name,)).fetchall():
                _save(connection, replace(self._header(*row), status=status))

    def delete(self, name: str) -> None:
        with self._transaction("IMMEDIATE") as connection:
            connection.execute("DELETE FROM entries WHERE session = (SELECT id FROM sessions WHERE name = ?)", (name,))
            connection.execute("DELETE FROM sessions WHERE name = ?", (name,))
        with self._turn, suppress(sqlite3.Error):  # the log holds old pages until it is emptied
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def has(self, name: str) -> bool:
        return bool(self._query("SELECT 1 FROM sessions WHERE name = ?", name))

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        with database.explaining_failures(self.path):
            if not self._connection and not (self.path.exists() and self.path.stat().st_size):
                return []
        with self._transaction("DEFERRED") as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self._turn, database.explaining_failures(self.path):
            if self._closed:
                raise FabricaError("The session is closed.", code="store_unavailable")
            self._connection = self._connection or database.connect(self.path)
            with self._connection as connection:
                connection.execute(f"BEGIN {kind}")
                yield connection

    def _header(self, name: str, checksum: int, data: object) -> Header:
        if not isinstance(data, bytes) or checksum != _checksum(data, name):
            raise database.damaged(self.path, f"the record of the session {name} is altered")
        return decode_header(json.loads(data))


def _file_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _save(connection: sqlite3.Connection, header: Header) -> None:
    data = encode(encode_header(header))
    connection.execute(_SAVE_HEADER, (header.name, _checksum(data, header.name), data))


def _intact_entry(number: int, at: int, kind: str, checksum: int, data: object) -> Entry | None:
    if isinstance(data, bytes) and checksum == _checksum(data, number, at, kind):
        return Entry(number, at, kind, json.loads(data))
    return None


def _checksum(data: bytes, *labels: object) -> int:
    """SQLite notices a broken structure, but not a changed value."""
    return zlib.crc32(data, zlib.crc32(" ".join(map(str, labels)).encode()))
