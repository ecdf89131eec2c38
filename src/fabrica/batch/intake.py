"""Reading a batch's input into its checkpoint, and giving each row the key that its result is kept under.

A key is made of the prompt and the id. For a row with no id of its own, it counts equal prompts instead, so that adding
a row at the top of a file does not void every result below it.
"""

import asyncio
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fabrica.batch.checkpoint import Checkpoint, digest, one_line
from fabrica.batch.tables.attachments import encode_attachments
from fabrica.batch.tables.cells import as_cell
from fabrica.batch.tables.number_format import FormattedNumber
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Row
from fabrica.core.errors import InputError

MAX_ROWS = 10_000_000


class Changes(NamedTuple):
    """How many rows are as in the last run, and how many are not. An edited row is both new and gone."""

    same: int
    new: int
    gone: int


@dataclass(frozen=True)
class Intake:
    """One reading of the input.

    Attributes:
        keep_cells: Keep the input's cells, for an output that repeats them.
        keep_contents: Keep what tells equal rows, for `Checkpoint.reuse_equal` and `Checkpoint.adopt`.
        max_shape: The most rows and columns that the output can hold.
    """

    checkpoint: Checkpoint
    rows: Rows
    keep_cells: bool = False
    keep_contents: bool = False
    max_shape: tuple[int, int] | None = None

    async def load(self) -> Changes:
        """Check the whole input and make it the batch's. After a bad row, the checkpoint is as it was."""
        run = self.checkpoint.run
        one = self.checkpoint.one
        with self.checkpoint.transaction():
            run("CREATE TEMP TABLE earlier AS SELECT key FROM rows")
            run("DELETE FROM rows")
            position = 0
            for position, row in enumerate(self.rows, 1):
                self._add(position, row)
                self._add_extras(position, row)
                self._check_size(position, row)
                if position % 1000 == 0:
                    await asyncio.sleep(0)  # lets Ctrl-C through
            await asyncio.sleep(0)  # Ctrl-C also ends the program that feeds a pipe, which looks like the input's end
            if not position:
                raise InputError(f"{self.rows.name} has no rows.")
            if one("SELECT total(skipped) FROM extras") == position:
                raise InputError(f"{self.rows.name} has only empty rows. Check the columns that the prompt names.")
        self.checkpoint.is_loaded = True
        same = one("SELECT count(*) FROM earlier JOIN rows USING (key)")
        return Changes(same, new=position - same, gone=one("SELECT count(*) FROM earlier") - same)

    def _check_size(self, position: int, row: Row) -> None:
        if position > MAX_ROWS:
            raise self.rows.error(row.line, f"a batch has at most {MAX_ROWS:,} rows. Split the input.")
        shape = self.max_shape
        if shape and (position > shape[0] or len(self.checkpoint.columns) > shape[1]):
            limit = f"{shape[0]:,} rows and {shape[1]:,} columns"
            raise self.rows.error(row.line, f"this output holds at most {limit}. Name it .csv or .jsonl.")

    def _add(self, position: int, row: Row) -> None:
        id = position if row.id is None else row.id
        if isinstance(id, FormattedNumber):
            id = id.exact
        insert = "INSERT INTO rows (position, line, key, id, id_json, prompt) VALUES (?, ?, ?, ?, ?, ?)"
        try:
            self.checkpoint.run(insert, (position, row.line, self._key(row), str(id), one_line(id), row.prompt))
        except sqlite3.IntegrityError:
            first = self.checkpoint.one("SELECT line FROM rows WHERE id = ?", str(id))
            subject = f"the id {id!r}" if row.id is not None else f"the row has no id, and its number {id}"
            problem = f"{subject} is already that of {self.rows.unit} {first}. Make ids unique."
            raise self.rows.error(row.line, problem) from None

    def _key(self, row: Row) -> str:
        if row.id is not None:
            return digest(str(row.id), row.prompt + row.digest)
        content = _content(row)
        count = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1"
        self.checkpoint.run(count, (content,))
        return f"{content}-{self.checkpoint.one('SELECT times FROM repeats WHERE digest = ?', content)}"

    def _add_extras(self, position: int, row: Row) -> None:
        cells = json.dumps(self._in_columns(row.cells)) if self.keep_cells else None
        attachments = encode_attachments(row.attachments) if row.attachments else None
        if row.is_skipped or cells or attachments:
            values = (position, row.is_skipped, cells, attachments)
            self.checkpoint.run("INSERT INTO extras VALUES (?, ?, ?, ?)", values)
        if self.keep_contents:
            self.checkpoint.run("INSERT INTO contents VALUES (?, ?)", (position, _content(row)))

    def _in_columns(self, cells: Iterable[tuple[object, object]]) -> list[object]:
        """Rows of JSON differ in their keys and in their order, and a header may hold a name twice."""
        columns = self.checkpoint.columns
        seen: Counter[str] = Counter()
        placed: dict[int, object] = {}
        for column, value in cells:
            name = str(column)
            cell = [value, value.number, value.code] if isinstance(value, FormattedNumber) else as_cell(value)
            placed[columns.setdefault((name, seen[name]), len(columns))] = cell
            seen[name] += 1
        return [placed.get(place, "") for place in range(len(columns))]


def _content(row: Row) -> str:
    return row.scope + digest("", row.prompt + row.digest)
