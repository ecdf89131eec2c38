"""A batch's results as they were at one moment, and the table that they make."""

import asyncio
import json
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from fabrica.batch.tables.number_format import decode_cell
from fabrica.batch.tables.template import column_key

_PAGE_ROWS = 200
_MAX_BYTES_IN_MEMORY = 2**20


class Result(NamedTuple):
    """A row of the output, as three pieces of JSON. The cells are there only if an output repeats them."""

    id_json: str
    fields: str
    cells: str | None


class Results:
    """A copy in a nameless file, which another thread can read while rows run, and a report once the batch is over.

    `columns` are the input's, and `fields` are those of the answer's schema, if that is known.
    """

    def __init__(self, columns: Sequence[str], fields: Sequence[str], results: Iterable[Result] = ()) -> None:
        self.columns = columns
        self.fields = fields
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._page_sizes: list[int] = []
        weakref.finalize(self, self._file.close)
        self._add_page(results)

    async def extend(self, results: Iterator[Result]) -> None:
        while page := list(islice(results, _PAGE_ROWS)):
            self._add_page(page)
            await asyncio.sleep(0)

    def __iter__(self) -> Iterator[Result]:
        offset = 0
        for size in self._page_sizes:
            self._file.seek(offset)
            offset += size
            yield from map(Result._make, json.loads(self._file.read(size)))

    def __reduce__(self) -> tuple[object, ...]:
        return Results, (self.columns, self.fields, list(self))

    def _add_page(self, results: Iterable[Result]) -> None:
        self._page_sizes.append(self._file.write(json.dumps(list(results)).encode()))


class ResultTable:
    """The input's columns, then the answer, the status and the error. Iterate over it for the rows."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._fields = dict.fromkeys(results.fields)
        self._has_plain_answers = False
        self._has_citations = False
        for result in results:
            self._make_room(json.loads(result.fields))
        self._has_plain_answers |= not self._fields

    def added_names(self, inputs: Iterable[object]) -> list[str]:
        """The names of the columns that follow `inputs`. One that is taken gets a number: `status_2`."""
        taken = {column_key(str(name)) for name in inputs}
        closing = ["citations", "status", "error"] if self._has_citations else ["status", "error"]
        closing = [unused_name(name, taken) for name in closing]
        answer = ["answer", *self._fields] if self._has_plain_answers else self._fields
        return [*(unused_name(name, taken) for name in answer), *closing]

    def added_cells(self, result: Result) -> list[Any]:
        outcome = json.loads(result.fields)
        cells = self._answer(outcome["output"])
        if self._has_citations:
            cells.append("\n".join(citation["url"] for citation in outcome.get("citations", ())))
        return [*cells, outcome["status"], outcome["error"]]

    @property
    def header(self) -> list[str]:
        return [*self._results.columns, *self.added_names(self._results.columns)]

    def __iter__(self) -> Iterator[list[Any]]:
        for result in self._results:
            cells = list(map(decode_cell, json.loads(result.cells or "[]")))
            yield cells + [""] * (len(self._results.columns) - len(cells)) + self.added_cells(result)

    def _make_room(self, outcome: dict[str, Any]) -> None:
        if isinstance(outcome["output"], dict):
            self._fields |= dict.fromkeys(outcome["output"])
        elif outcome["output"] is not None:
            self._has_plain_answers = True
        self._has_citations |= "citations" in outcome

    def _answer(self, output: object) -> list[Any]:
        if isinstance(output, dict):
            values = [None, *map(output.get, self._fields)]
        else:
            values = [output, *[None] * len(self._fields)]
        return values if self._has_plain_answers else values[1:]


def unused_name(name: str, taken: set[str]) -> str:
    """`name`, or `name_2` and so on if its `column_key` is taken. It is then taken too."""
    candidate = name
    number = 1
    while column_key(candidate) in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(column_key(candidate))
    return candidate
