"""What a batch has to do and has done: a SQLite file beside the output, which is made from it."""

import hashlib
import json
import re
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fabrica.batch.projection import Measurement, Projection, project
from fabrica.batch.report import Outcome
from fabrica.batch.tables.attachments import decode_attachments
from fabrica.batch.tables.results import Result
from fabrica.batch.tables.template import Attachment
from fabrica.core.codec import check_version
from fabrica.core.errors import FabricaError
from fabrica.core.records import to_json

VERSION = 1
SUBMISSION = "temporal"  # the fact about rows that are on a server
CREDITS = "credits"  # the fact about what the job has cost
_APPLICATION_ID = int.from_bytes(b"FABB")
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE rows (
        position INTEGER PRIMARY KEY, line INTEGER NOT NULL, key TEXT NOT NULL UNIQUE,
        id TEXT NOT NULL UNIQUE, id_json TEXT NOT NULL, prompt TEXT NOT NULL
    );
    CREATE TABLE results (key TEXT PRIMARY KEY, succeeded INTEGER NOT NULL, fields TEXT NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
# Every run reads its input afresh, so these need not be stored. SQLite keeps them in a nameless file of its own.
_RUN_SCHEMA = """
    CREATE TEMP TABLE extras (position INTEGER PRIMARY KEY, skipped INTEGER, cells TEXT, attachments TEXT);
    CREATE TEMP TABLE retried (key TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE repeats (digest TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID;
    CREATE TEMP TABLE contents (position INTEGER PRIMARY KEY, digest TEXT);
    CREATE TEMP TABLE copies (copy TEXT PRIMARY KEY, original TEXT, wanted INTEGER) WITHOUT ROWID;
    CREATE INDEX temp.originals ON copies (original);
"""
_JOINED = "rows LEFT JOIN extras USING (position) LEFT JOIN results USING (key)"
_IS_NO_COPY = "NOT EXISTS (SELECT 1 FROM copies WHERE copy = key)"
_PROMPT_BYTES = "length(CAST(prompt AS BLOB))"
_MAX_MEASURED = 10_000
_LINE_BREAKING = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")  # or unprintable, or not UTF-8
_RESUME = (
    "The rows saved so far are safe. Check that folder, its free space and that of TMPDIR, "
    "and run the same command to resume."
)


class Pending(NamedTuple):
    key: str
    line: int
    prompt: str
    attachments: Sequence[Attachment]
    id: str


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


@contextmanager
def open_checkpoint(output: Path) -> Iterator["Checkpoint"]:
    """Locked while it is open. The lock ends with the process, however that ends."""
    path = checkpoint_path(output)
    with suppress(OSError):  # it is there already, or else SQLite will say what is wrong
        path.touch(0o600, exist_ok=False)
    try:
        with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as database:
            checkpoint = Checkpoint(database, path)
            _keep_as_private(path, output)
            try:
                yield checkpoint
            finally:
                if not checkpoint.is_loaded:  # it would vouch for an output that it did not write
                    database.close()
                    path.unlink()
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", None)
        if name is None:  # a misuse of SQLite, and not a state of the file
            raise
        if name == "SQLITE_BUSY":
            raise FabricaError(
                f"Another batch is writing {output}. Wait for it, or choose another --output.", code="batch_busy"
            ) from None
        damaged = name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        fix = "Move it away to start afresh." if damaged else _RESUME
        raise FabricaError(f"Cannot use the checkpoint {path}: {error}. {fix}", code="checkpoint_error") from None


def _keep_as_private(path: Path, output: Path) -> None:
    """Take from the checkpoint, and from its log, each permission for others that the output does not give."""
    with suppress(OSError):  # there is no output yet, or the files are another user's
        allowed = stat.S_IMODE(output.stat().st_mode) | 0o600
        for file in (path, path.with_name(f"{path.name}-wal")):
            file.chmod(file.stat().st_mode & allowed)


class Checkpoint:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.path = path
        self._database = database
        self.run = database.execute
        self._synced_changes = 0
        self.columns: dict[tuple[str, int], int] = {}  # the input's: (name, how many before it had that name) -> place
        self.run("PRAGMA locking_mode = EXCLUSIVE")
        self.run("BEGIN EXCLUSIVE").execute("COMMIT")
        is_new = not self.one("SELECT count(*) FROM sqlite_master")
        if not is_new and self.one("PRAGMA application_id") != _APPLICATION_ID:
            raise FabricaError(f"{path} is not a checkpoint of Fabrica's. Move it away.", code="checkpoint_error")
        check_version(self.one("PRAGMA user_version"), VERSION, f"The checkpoint {path}", code="checkpoint_error")
        # A commit then survives the process at once, and a power cut from the next sync on.
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA journal_size_limit = 8000000")
        if is_new:
            database.executescript(_SCHEMA)
        database.executescript(_RUN_SCHEMA)
        self.is_loaded = bool(self.one("SELECT count(*) FROM (SELECT 1 FROM rows LIMIT 1)"))

    def transaction(self) -> sqlite3.Connection:
        """Begin one, for a `with` block that commits it or rolls it back."""
        return self.run("BEGIN").connection

    def sync(self) -> None:
        """Make what is saved survive a power cut. One commit that waits for the disk covers all before it."""
        if self._database.total_changes != self._synced_changes:
            self.run("PRAGMA synchronous = FULL")
            self.set_fact("synced_at", time.time())
            self.run("PRAGMA synchronous = NORMAL")
            self._synced_changes = self._database.total_changes

    def fact(self, name: str) -> Any:
        return json.loads(self.one("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: object) -> None:
        self.run("REPLACE INTO facts (name, value) VALUES (?, ?)", (name, json.dumps(value)))

    def keep_sample(self, size: int, seed: int) -> None:
        """Skip all but `size` random rows. A row's draw depends on no other, so a larger sample holds a smaller."""
        self._database.create_function("draw", 2, digest, deterministic=True)
        others = f"SELECT position FROM {_JOINED} WHERE skipped IS NOT 1 ORDER BY draw(?, id) LIMIT -1 OFFSET ?"
        self.run(
            f"""INSERT INTO extras (position, skipped) SELECT position, 1 FROM ({others}) WHERE true
            ON CONFLICT (position) DO UPDATE SET skipped = 1""",
            (str(seed), size),
        )

    def reuse_equal(self) -> None:
        """Of the rows with one prompt and the same attachments, let one run. The others get copies of its result."""
        first = "first_value(key) OVER (PARTITION BY digest ORDER BY succeeded IS NOT 1, skipped IS 1, position)"
        ranked = f"SELECT key, succeeded, skipped, {first} AS original FROM {_JOINED} JOIN contents USING (position)"
        with self.transaction():
            self.run(
                f"""INSERT INTO copies SELECT key, original, skipped IS NOT 1 FROM ({ranked})
                WHERE key != original AND succeeded IS NULL"""
            )
            finished = "SELECT key FROM results WHERE key IN (SELECT original FROM copies)"
            for (key,) in self.run(finished).fetchall():
                self.copy_result(key)

    def copy_result(self, key: str) -> int:
        """Give a row's result to the rows that reuse it, at no cost. Return how many they are."""
        if not self.one("SELECT 1 FROM copies WHERE original = ? LIMIT 1", key):
            return 0
        fields = json.loads(self.one("SELECT fields FROM results WHERE key = ?", key))
        free = Outcome(fields["status"]).encode()
        fields |= {"usage": free["usage"], "seconds": free["seconds"]}
        values = (fields["status"] == "success", one_line(fields), key)
        query = "INSERT OR IGNORE INTO results SELECT copy, ?, ? FROM copies WHERE original = ? AND wanted"
        return self.run(query, values).rowcount

    def adopt(self, evaluation: "Checkpoint", scope: str) -> int:
        """Take the answers that the candidate `scope` has given to these rows. Return how many were new here."""
        answers = evaluation.run("SELECT key, fields FROM results WHERE succeeded AND key GLOB ? || '*'", (scope,))
        their_key = "? || digest || '-' || row_number() OVER (PARTITION BY digest ORDER BY position)"
        keys = f"SELECT key, {their_key} AS theirs FROM rows JOIN contents USING (position)"
        with self.transaction():
            self.run("CREATE TEMP TABLE answers (theirs TEXT PRIMARY KEY, fields TEXT)")
            self._database.executemany("INSERT INTO answers VALUES (?, ?)", answers)
            query = f"INSERT OR IGNORE INTO results SELECT key, 1, fields FROM ({keys}) JOIN answers USING (theirs)"
            return self.run(query, (scope,)).rowcount

    def project_rest(self, concurrency: int) -> Projection | None:
        """What the rows that have not succeeded will cost, going by those that have run."""
        is_left = f"succeeded IS NOT 1 AND (prompt != '' OR attachments IS NOT NULL) AND {_IS_NO_COPY}"
        rows, size = self.run(f"SELECT count(*), total({_PROMPT_BYTES}) FROM {_JOINED} WHERE {is_left}").fetchone()
        query = f"SELECT {_PROMPT_BYTES}, fields FROM rows JOIN results USING (key) ORDER BY position LIMIT ?"
        finished = self.run(query, (_MAX_MEASURED,))
        measured = [Measurement.of(size, json.loads(fields)) for size, fields in finished]
        return project(measured, rows, int(size), concurrency)

    def counts(self) -> tuple[int, int, int, int]:
        """How many rows there are, have succeeded, have failed, and are skipped."""
        sums = "count(*), total(succeeded), total(NOT succeeded), total(skipped AND succeeded IS NULL)"
        total, succeeded, failed, skipped = map(int, self.run(f"SELECT {sums} FROM {_JOINED}").fetchone())
        return total, succeeded, failed, skipped

    def has_successes(self) -> bool:
        return bool(self.one("SELECT 1 FROM rows JOIN results USING (key) WHERE succeeded LIMIT 1"))

    def has_answer_of(self, model: str) -> bool:
        return bool(self.one("SELECT 1 FROM results WHERE json_extract(fields, '$.model') = ? LIMIT 1", model))

    def has_attachments(self) -> bool:
        return bool(self.one("SELECT 1 FROM extras WHERE attachments IS NOT NULL LIMIT 1"))

    def is_skipped(self, key: str) -> bool:
        return bool(self.one("SELECT skipped FROM rows JOIN extras USING (position) WHERE key = ?", key))

    def has_failed_before(self, key: str) -> bool:
        return bool(self.one("SELECT 1 FROM retried WHERE key = ?", key))

    def restart(self) -> None:
        """Drop every result, and what the job has cost."""
        self.forget_failures()
        self.run("DELETE FROM results")
        self.set_fact(CREDITS, None)

    def forget_failures(self, *, keep_paid: bool = False) -> None:
        """Have failed rows run again. `keep_paid` is for scoring, since asking until it succeeds flatters a model."""
        failed = "NOT succeeded AND NOT (? AND json_extract(fields, '$.usage.requests'))"
        self.run(f"INSERT INTO retried SELECT key FROM results WHERE {failed}", (keep_paid,))
        self.run(f"DELETE FROM results WHERE {failed}", (keep_paid,))

    def pending(self) -> Iterator[Pending]:
        """The rows to run, in order. A query for each, so that none is open while results are saved."""
        query = f"""SELECT position, key, line, prompt, attachments, id FROM {_JOINED}
            WHERE position > ? AND succeeded IS NULL AND skipped IS NOT 1 AND {_IS_NO_COPY} ORDER BY position LIMIT 1"""
        position = 0
        while found := self.run(query, (position,)).fetchall():
            position, key, line, prompt, attachments, id = found[0]
            yield Pending(key, line, prompt, decode_attachments(attachments) if attachments else (), id)

    def save(self, key: str, outcome: Outcome) -> bool:
        """Return whether this is news about one of the rows."""
        values = (key, outcome.status == "success", one_line(outcome.encode()))
        is_new = self.run("INSERT OR IGNORE INTO results (key, succeeded, fields) VALUES (?, ?, ?)", values).rowcount
        return bool(is_new and self.one("SELECT 1 FROM rows WHERE key = ?", key))

    def first_failure(self) -> tuple[str, str] | None:
        """A row's id, and its error."""
        query = "SELECT id, fields FROM rows JOIN results USING (key) WHERE NOT succeeded ORDER BY position LIMIT 1"
        found = self.run(query).fetchall()
        return (found[0][0], json.loads(found[0][1])["error"]) if found else None

    def results(self) -> Iterator[Result]:
        """One for each row, in the input's order."""
        pending = one_line(Outcome("pending").encode())
        skipped = one_line(Outcome("skipped").encode())
        query = f"SELECT id_json, fields, skipped, cells FROM {_JOINED} ORDER BY position"
        for id_json, fields, is_skipped, cells in self.run(query):
            yield Result(id_json, fields or (skipped if is_skipped else pending), cells)

    def one(self, query: str, *values: object) -> Any:
        found = self.run(query, values).fetchall()
        return found[0][0] if found else None


def digest(label: str, text: str) -> str:
    return hashlib.sha256(f"{len(label)}:{label}{text}".encode()).hexdigest()[:32]


def one_line(value: object) -> str:
    return _LINE_BREAKING.sub(lambda found: f"\\u{ord(found[0]):04x}", to_json(value))
