"""What a batch has to do and has done: a SQLite file beside the output, which is made from it."""

import asyncio
import hashlib
import json
import logging
import re
import sqlite3
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fabrica.batch.projection import Measurement, Projection, project
from fabrica.batch.report import Outcome
from fabrica.batch.tables.attachments import decode_attachments, encode_attachments
from fabrica.batch.tables.cells import as_cell
from fabrica.batch.tables.number_format import FormattedNumber
from fabrica.batch.tables.results import Result
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Attachment, Row
from fabrica.core.codec import check_version, decode_usage
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.records import to_json

VERSION = 1
MAX_ROWS = 10_000_000
SUBMISSION = "temporal"  # the fact about rows that are on a server
_APPLICATION_ID = int.from_bytes(b"FABB")
# A result belongs to a key, made of the prompt and the id. For a row with no id of its own, the key counts equal
# prompts instead, so that adding a row at the top of a file does not void every result below it.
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
_log = logging.getLogger("fabrica")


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
        self._run = database.execute
        self._synced_changes = 0
        self.columns: dict[tuple[str, int], int] = {}  # the input's: (name, how many before it had that name) -> place
        self._run("PRAGMA locking_mode = EXCLUSIVE")
        self._run("BEGIN EXCLUSIVE").execute("COMMIT")
        is_new = not self._one("SELECT count(*) FROM sqlite_master")
        if not is_new and self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise FabricaError(f"{path} is not a checkpoint of Fabrica's. Move it away.", code="checkpoint_error")
        check_version(self._one("PRAGMA user_version"), VERSION, f"The checkpoint {path}", code="checkpoint_error")
        # A commit then survives the process at once, and a power cut from the next sync on.
        self._run("PRAGMA journal_mode = WAL")
        self._run("PRAGMA synchronous = NORMAL")
        self._run("PRAGMA journal_size_limit = 8000000")
        if is_new:
            database.executescript(_SCHEMA)
        database.executescript(_RUN_SCHEMA)
        self.is_loaded = bool(self._one("SELECT count(*) FROM (SELECT 1 FROM rows LIMIT 1)"))

    def discard(self) -> None:
        """Have the file removed as it is closed."""
        self.is_loaded = False

    def sync(self) -> None:
        """Make what is saved survive a power cut. One commit that waits for the disk covers all before it."""
        if self._database.total_changes != self._synced_changes:
            self._run("PRAGMA synchronous = FULL")
            self.set_fact("synced_at", time.time())
            self._run("PRAGMA synchronous = NORMAL")
            self._synced_changes = self._database.total_changes

    def fact(self, name: str) -> Any:
        return json.loads(self._one("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: object) -> None:
        self._run("REPLACE INTO facts (name, value) VALUES (?, ?)", (name, json.dumps(value)))

    async def load(
        self,
        rows: Rows,
        *,
        keep_cells: bool = False,
        max_shape: tuple[int, int] | None = None,
        keep_contents: bool = False,
        warn: bool = True,
    ) -> None:
        """Check the whole input and make it the batch's. After a bad row, the checkpoint is as it was.

        `keep_contents` prepares for `reuse_equal`. `warn` says how the input has changed since the last run.
        """
        with self._database:
            self._run("BEGIN")
            self._run("CREATE TEMP TABLE earlier AS SELECT key FROM rows")
            self._run("CREATE TEMP TABLE repeats (digest TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
            self._run("DELETE FROM rows")
            position = 0
            for position, row in enumerate(rows, 1):
                self._add(rows, position, row)
                self._add_extras(position, row, keep_cells=keep_cells)
                if keep_contents:
                    self._run("INSERT INTO contents VALUES (?, ?)", (position, digest("", row.prompt + row.digest)))
                if max_shape and (position > max_shape[0] or len(self.columns) > max_shape[1]):
                    limit = f"{max_shape[0]:,} rows and {max_shape[1]:,} columns"
                    raise rows.error(row.line, f"this output holds at most {limit}. Name it .csv or .jsonl.")
                if position % 1000 == 0:
                    await asyncio.sleep(0)  # lets Ctrl-C through
            await asyncio.sleep(0)  # Ctrl-C also ends the program that feeds a pipe, which looks like the input's end
            if not position:
                raise InputError(f"{rows.name} has no rows.")
            if self._one("SELECT total(skipped) FROM extras") == position:
                raise InputError(f"{rows.name} has only empty rows. Check the columns that the prompt names.")
            kept = self._one("SELECT count(*) FROM earlier JOIN rows USING (key)")
            gone = self._one("SELECT count(*) FROM earlier") - kept
            self._run("DROP TABLE earlier")
            self._run("DROP TABLE repeats")
        if warn and self.is_loaded and (gone or kept < position):
            _log.warning(
                "The input has changed since the last run. Rows the same: %s; new or edited: %s; gone or edited: %s.",
                *(f"{count:,}" for count in (kept, position - kept, gone)),
            )
        self.is_loaded = True

    def keep_sample(self, size: int, seed: int) -> None:
        """Skip all but `size` random rows."""
        self._database.create_function("draw", 2, draw, deterministic=True)
        others = f"SELECT position FROM {_JOINED} WHERE skipped IS NOT 1 ORDER BY draw(?, id) LIMIT -1 OFFSET ?"
        self._run(
            f"""INSERT INTO extras (position, skipped) SELECT position, 1 FROM ({others}) WHERE true
            ON CONFLICT (position) DO UPDATE SET skipped = 1""",
            (str(seed), size),
        )

    def reuse_equal(self) -> None:
        """Of the rows with one prompt and the same attachments, let one run. The others get copies of its result."""
        first = "first_value(key) OVER (PARTITION BY digest ORDER BY succeeded IS NOT 1, skipped IS 1, position)"
        ranked = f"SELECT key, succeeded, skipped, {first} AS original FROM {_JOINED} JOIN contents USING (position)"
        with self._database:
            self._run("BEGIN")
            self._run(
                f"""INSERT INTO copies SELECT key, original, skipped IS NOT 1 FROM ({ranked})
                WHERE key != original AND succeeded IS NULL"""
            )
            finished = "SELECT key FROM results WHERE key IN (SELECT original FROM copies)"
            for (key,) in self._run(finished).fetchall():
                self.copy_result(key)

    def copy_result(self, key: str) -> int:
        """Give a row's result to the rows that reuse it, at no cost. Return how many they are."""
        if not self._one("SELECT 1 FROM copies WHERE original = ? LIMIT 1", key):
            return 0
        fields = json.loads(self._one("SELECT fields FROM results WHERE key = ?", key))
        free = Outcome(fields["status"]).encode()
        fields |= {"usage": free["usage"], "seconds": free["seconds"]}
        values = (fields["status"] == "success", one_line(fields), key)
        query = "INSERT OR IGNORE INTO results SELECT copy, ?, ? FROM copies WHERE original = ? AND wanted"
        return self._run(query, values).rowcount

    def project_rest(self, concurrency: int) -> Projection | None:
        """What the rows that have not succeeded will cost, going by those that have run."""
        is_left = f"succeeded IS NOT 1 AND (prompt != '' OR attachments IS NOT NULL) AND {_IS_NO_COPY}"
        rows, size = self._run(f"SELECT count(*), total({_PROMPT_BYTES}) FROM {_JOINED} WHERE {is_left}").fetchone()
        query = f"SELECT {_PROMPT_BYTES}, fields FROM rows JOIN results USING (key) ORDER BY position LIMIT ?"
        finished = self._run(query, (_MAX_MEASURED,))
        measured = [measurement(size, json.loads(fields)) for size, fields in finished]
        return project(measured, rows, int(size), concurrency)

    def counts(self) -> tuple[int, int, int, int]:
        """How many rows there are, have succeeded, have failed, and are skipped."""
        sums = "count(*), total(succeeded), total(NOT succeeded), total(skipped AND succeeded IS NULL)"
        total, succeeded, failed, skipped = map(int, self._run(f"SELECT {sums} FROM {_JOINED}").fetchone())
        return total, succeeded, failed, skipped

    def has_successes(self) -> bool:
        return bool(self._one("SELECT 1 FROM rows JOIN results USING (key) WHERE succeeded LIMIT 1"))

    def has_answer_of(self, model: str) -> bool:
        return bool(self._one("SELECT 1 FROM results WHERE json_extract(fields, '$.model') = ? LIMIT 1", model))

    def has_attachments(self) -> bool:
        return bool(self._one("SELECT 1 FROM extras WHERE attachments IS NOT NULL LIMIT 1"))

    def is_skipped(self, key: str) -> bool:
        return bool(self._one("SELECT skipped FROM rows JOIN extras USING (position) WHERE key = ?", key))

    def has_failed_before(self, key: str) -> bool:
        return bool(self._one("SELECT 1 FROM retried WHERE key = ?", key))

    def forget(self, *, failures_only: bool) -> None:
        self._run("INSERT INTO retried SELECT key FROM results WHERE NOT succeeded")
        self._run("DELETE FROM results WHERE NOT succeeded" if failures_only else "DELETE FROM results")

    def forget_unpaid_failures(self) -> None:
        """Keep the failures that a model was paid for. Asking until it succeeds would flatter it."""
        unpaid = "NOT succeeded AND NOT json_extract(fields, '$.usage.requests')"
        self._run(f"INSERT INTO retried SELECT key FROM results WHERE {unpaid}")
        self._run(f"DELETE FROM results WHERE {unpaid}")

    def pending(self) -> Iterator[Pending]:
        """The rows to run, in order. A query for each, so that none is open while results are saved."""
        query = f"""SELECT position, key, line, prompt, attachments, id FROM {_JOINED}
            WHERE position > ? AND succeeded IS NULL AND skipped IS NOT 1 AND {_IS_NO_COPY} ORDER BY position LIMIT 1"""
        position = 0
        while found := self._run(query, (position,)).fetchall():
            position, key, line, prompt, attachments, id = found[0]
            yield Pending(key, line, prompt, decode_attachments(attachments) if attachments else (), id)

    def save(self, key: str, outcome: Outcome) -> bool:
        """Return whether this is news about one of the rows."""
        values = (key, outcome.status == "success", one_line(outcome.encode()))
        is_new = self._run("INSERT OR IGNORE INTO results (key, succeeded, fields) VALUES (?, ?, ?)", values).rowcount
        return bool(is_new and self._one("SELECT 1 FROM rows WHERE key = ?", key))

    def first_failure(self) -> tuple[str, str] | None:
        """A row's id, and its error."""
        query = "SELECT id, fields FROM rows JOIN results USING (key) WHERE NOT succeeded ORDER BY position LIMIT 1"
        found = self._run(query).fetchall()
        return (found[0][0], json.loads(found[0][1])["error"]) if found else None

    def results(self) -> Iterator[Result]:
        """One for each row, in the input's order."""
        pending = one_line(Outcome("pending").encode())
        skipped = one_line(Outcome("skipped").encode())
        query = f"SELECT id_json, fields, skipped, cells FROM {_JOINED} ORDER BY position"
        for id_json, fields, is_skipped, cells in self._run(query):
            yield Result(id_json, fields or (skipped if is_skipped else pending), cells)

    def _add(self, rows: Rows, position: int, row: Row) -> None:
        if position > MAX_ROWS:
            raise rows.error(row.line, f"a batch has at most {MAX_ROWS:,} rows. Split the input.")
        id = position if row.id is None else row.id
        if isinstance(id, FormattedNumber):
            id = id.exact
        try:
            values = (position, row.line, self._key(row), str(id), one_line(id), row.prompt)
            self._run("INSERT INTO rows (position, line, key, id, id_json, prompt) VALUES (?, ?, ?, ?, ?, ?)", values)
        except sqlite3.IntegrityError:
            first = self._one("SELECT line FROM rows WHERE id = ?", str(id))
            subject = f"the id {id!r}" if row.id is not None else f"the row has no id, and its number {id}"
            raise rows.error(row.line, f"{subject} is already that of {rows.unit} {first}. Make ids unique.") from None

    def _key(self, row: Row) -> str:
        if row.id is not None:
            return digest(str(row.id), row.prompt + row.digest)
        content = digest("", row.prompt + row.digest)
        self._run("INSERT INTO repeats VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1", (content,))
        return f"{content}-{self._one('SELECT times FROM repeats WHERE digest = ?', content)}"

    def _add_extras(self, position: int, row: Row, *, keep_cells: bool) -> None:
        cells = json.dumps(self._in_columns(row.cells)) if keep_cells else None
        attachments = encode_attachments(row.attachments) if row.attachments else None
        if row.is_skipped or cells or attachments:
            self._run("INSERT INTO extras VALUES (?, ?, ?, ?)", (position, row.is_skipped, cells, attachments))

    def _in_columns(self, cells: Iterable[tuple[object, object]]) -> list[object]:
        """Rows of JSON differ in their keys and in their order, and a header may hold a name twice."""
        seen: Counter[str] = Counter()
        placed: dict[int, object] = {}
        for column, value in cells:
            name = str(column)
            cell = [value, value.number, value.code] if isinstance(value, FormattedNumber) else as_cell(value)
            placed[self.columns.setdefault((name, seen[name]), len(self.columns))] = cell
            seen[name] += 1
        return [placed.get(place, "") for place in range(len(self.columns))]

    def _one(self, query: str, *values: object) -> Any:
        found = self._run(query, values).fetchall()
        return found[0][0] if found else None


def draw(seed: str, id: str) -> str:
    """A row's place in a random order. It depends on no other row, so a larger sample holds a smaller one."""
    return digest(seed, id)


def measurement(size: int, fields: Mapping[str, Any]) -> Measurement:
    """From a stored result. Earlier releases did not time their rows."""
    return Measurement(size, decode_usage(fields["usage"]), fields.get("seconds", 0.0))


def digest(label: str, text: str) -> str:
    return hashlib.sha256(f"{len(label)}:{label}{text}".encode()).hexdigest()[:32]


def one_line(value: object) -> str:
    return _LINE_BREAKING.sub(lambda found: f"\\u{ord(found[0]):04x}", to_json(value))
