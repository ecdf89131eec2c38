"""Opening undo's SQLite files."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from fabrica.coding.undo.contents import UndoError
from fabrica.core.codec import check_version

BUSY_SECONDS = 300  # another session may be taking its first snapshot


@contextmanager
def transaction(path: Path, upgrades: Sequence[str], *, durable: bool) -> Iterator[sqlite3.Connection]:
    """What the block writes is stored all or none. `upgrades[n]` is the SQL that leads from version n to the next.

    A `durable` file outlasts a power cut. Any other outlasts a kill, and waits for no disk.
    """
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as connection, connection:
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
            connection.execute("BEGIN IMMEDIATE")
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version:
                check_version(version, len(upgrades), f"The snapshot index {path}", code="store_too_new")
            for number, upgrade in enumerate(upgrades[version:], version + 1):
                for statement in f"{upgrade}; PRAGMA user_version = {number}".split(";"):
                    connection.execute(statement)
            yield connection
    except sqlite3.Error as error:
        cause = f"Cannot use the snapshots in {path.parent}: {error}"
        raise UndoError(f"{cause}. Remove that folder to start afresh.") from None
