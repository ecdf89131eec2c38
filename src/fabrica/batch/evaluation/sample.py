"""The rows that every candidate gets, and what each should answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from fabrica.batch.checkpoint import digest
from fabrica.batch.evaluation.matching import parsed
from fabrica.batch.tables.cells import as_text
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Row, column_key
from fabrica.core.errors import InputError
from fabrica.core.text import clip

_CHUNK_ROWS = 1000


class Labels:
    """`--expect`: the columns that hold the right answers. `fields` are those of the answer's schema."""

    def __init__(self, expect: Sequence[str], fields: Sequence[str]) -> None:
        self._fields = {column_key(name): name for name in fields}
        self.columns = dict(map(self._column_and_field, expect))

    def read(self, row: Row) -> Any:
        """A value, or with a schema a dict of the labelled fields. None if the row has no label."""
        cells = {column: row.cell(column) for column in self.columns}
        filled = {column: value for column, value in cells.items() if as_text(value).strip()}
        if not filled:
            return None
        if not self._fields:
            return filled if len(self.columns) > 1 else filled.popitem()[1]
        expected: dict[str, object] = {}
        for column, value in filled.items():
            expected |= self._fields_in(column, value)
        return expected

    def _column_and_field(self, text: str) -> tuple[str, str | None]:
        name, _, column = text.partition("=")
        if column and column_key(name) in self._fields:
            return column, self._fields[column_key(name)]
        if len(self._fields) == 1:
            return text, next(iter(self._fields.values()))
        return text, self._fields.get(column_key(text))

    def _fields_in(self, column: str, value: object) -> dict[str, object]:
        whole = parsed(value)
        if isinstance(whole, dict) and whole and all(column_key(str(name)) in self._fields for name in whole):
            return {self._fields[column_key(str(name))]: each for name, each in whole.items()}
        if name := self.columns[column]:
            return {name: value}
        names = list(self._fields.values())
        raise InputError(
            f"`{column}` is not named after a field of the schema ({', '.join(names)}), and holds no JSON object of "
            f"them. Say which field it is for, as in --expect {names[0]}={column}."
        )


@dataclass(frozen=True)
class Case:
    id: str | int
    row: Row
    expected: Any


@dataclass
class Sample:
    """The cases are in random order, so those that finish before a stop are a fair sample too."""

    cases: list[Case] = field(default_factory=list)
    total: int = 0  # the rows that a batch would run
    size: int = 0  # the bytes of their prompts
    available: int = 0  # those that could have been drawn


async def draw_sample(rows: Rows, labels: Labels, size: int, seed: int) -> Sample:
    """Read the whole input, holding little more than the sample. With labels, only labelled rows are drawn."""
    sample = Sample()
    absent = dict.fromkeys(labels.columns)
    first = None

    def keep_drawn() -> None:
        sample.cases.sort(key=lambda case: digest(str(seed), str(case.id)))  # as a batch draws its sample
        del sample.cases[size:]

    for position, row in enumerate(rows, 1):
        if position % _CHUNK_ROWS == 0:
            await asyncio.sleep(0)  # lets Ctrl-C through
        if row.is_skipped:
            continue
        first = first or row
        sample.total += 1
        sample.size += len(row.prompt.encode())
        if absent:
            keys = {column_key(str(name)) for name, _ in row.cells}
            absent = {name: None for name in absent if column_key(name) not in keys}
        try:
            expected = labels.read(row)
        except InputError as error:
            raise rows.error(row.line, str(error)) from None
        if expected is not None or not labels.columns:
            sample.available += 1
            sample.cases.append(Case(position if row.id is None else row.id, row, expected))
        if len(sample.cases) > 2 * size:
            keep_drawn()
    keep_drawn()
    for one, other in pairwise(sample.cases):  # they would be drawn together, and the batch would refuse them
        if str(one.id) == str(other.id):
            problem = f"the id {other.id!r} is already that of {rows.unit} {one.row.line}. Make ids unique."
            raise rows.error(other.row.line, problem)
    if first is None:
        raise InputError(f"{rows.name} has no rows.")
    if absent:
        found = clip(", ".join(str(name) for name, _ in first.cells), 300)
        raise InputError(f"{rows.name} has no column `{min(absent)}` (found: {found}). Correct --expect.")
    if not sample.cases:
        raise InputError(f"`{min(labels.columns)}` is empty in every row. Label some rows, or drop --expect.")
    return sample
