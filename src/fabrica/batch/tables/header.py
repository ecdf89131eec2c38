"""What surrounds a table's data, in CSV, workbooks and JSON alike: a title, the header, units and totals. No I/O."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from fabrica.batch.tables.number_format import FormattedNumber
from fabrica.batch.tables.template import Row, Template, as_cell, column_key
from fabrica.core.errors import InputError

HEADER_WITHIN = 50  # rows that are not empty
_LIKELY_WITHIN = 5  # where a header that names no wanted column is looked for, to show it in the error
_TOTALS = ("total", "totals", "sum", "grand total")
_NUMBER = re.compile(r"\W{0,3}\d[\d.,]*\W{0,2}")  # also -$1,200 and 15 %

Record = tuple[int, Iterable[tuple[object, object]]]  # a line number, and pairs of column and value


class LineError(InputError):
    """A problem at one line of an input whose name the raiser does not know."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class NoHeaderError(LineError):
    """No row names all the columns that the prompt needs. `nearness` is higher for a likelier table."""

    def __init__(self, line: int, problem: str, nearness: tuple[int, int] = (0, 0)) -> None:
        super().__init__(line, problem)
        self.nearness = nearness


class Cells(NamedTuple):
    """One row of a table. A line of CSV can be read in several ways, one for each separator."""

    line: int
    texts: list[str]
    separator: str = ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.texts))


def find_header(rows: Iterable[Sequence[Cells]], template: Template) -> Cells:
    """The first row that names every column that the prompt needs. Each of `rows` holds the readings of one row."""
    wanted = set(map(column_key, template.columns))
    near: list[tuple[int, Cells]] = []
    lone: Cells | None = None  # a header of one column, unless the next row shows that it was a title
    for number, readings in enumerate(rows):
        matches = []
        for cells in readings:
            found = wanted & set(map(column_key, cells.texts))
            if found == wanted:
                matches.append(cells)
            elif found or number < _LIKELY_WITHIN:
                near.append((len(found), cells))
        if wide := [cells for cells in matches if cells.filled > 1]:
            return wide[0]
        if lone:
            break
        lone = max(matches, key=lambda cells: len(cells.texts), default=None)
    if lone:
        return lone
    count, nearest = max(near, key=lambda each: (each[0], min(each[1].filled, 2), -each[1].line))
    absent = next(name for name in template.columns if column_key(name) not in map(column_key, nearest.texts))
    raise NoHeaderError(nearest.line, template.lacking(absent, nearest.texts), (count, nearest.filled))


def warn_of_title(unit: str, header: Cells, skipped: int) -> None:
    if skipped:
        message = "%s %d is taken as the header; the %d above it skipped."
        logging.getLogger("fabrica").warning(message, unit.capitalize(), header.line, skipped)


def warn_of_units(unit: str, first: Row, second: Row) -> None:
    """Only the user can tell whether such a row is data, so it runs."""
    below = dict(second.cells)
    filled = [(text, as_cell(below.get(column))) for column, value in first.cells if (text := as_cell(value))]
    if 0 < len(filled) < len(below) and all(not _NUMBER.search(top) and _NUMBER.fullmatch(low) for top, low in filled):
        _warn_of_row(unit, first, "units")


def warn_of_totals(unit: str, last: Row) -> None:
    filled = [text for _, value in last.cells if (text := as_cell(value))]
    if len(filled) > 1 and filled[0].casefold().rstrip(":") in _TOTALS and _NUMBER.search(filled[-1]):
        _warn_of_row(unit, last, "totals")


def _warn_of_row(unit: str, row: Row, kind: str) -> None:
    if not row.is_skipped:
        message = "%s %d looks like a row of %s. It runs as any other; delete it if it should not."
        logging.getLogger("fabrica").warning(message, unit.capitalize(), row.line, kind)


def unpadded(cells: Iterable[str]) -> list[str]:
    """Spaces around one line are padding. In several lines they may be indentation."""
    return [cell if "\n" in cell or isinstance(cell, FormattedNumber) else cell.strip() for cell in cells]


def grid_records(grid: Iterable[tuple[int, list[str]]], template: Template, unit: str) -> Iterator[Record]:
    """The records of a table that is already cut into cells. The header is found at once, the rest as it is read."""
    rows = (Cells(line, unpadded(texts)) for line, texts in grid if any(map(str.strip, texts)))
    head = list(islice(rows, HEADER_WITHIN))
    if not head:
        raise NoHeaderError(1, template.lacking(template.columns[0], []))
    header = find_header(([cells] for cells in head), template)
    start = head.index(header)
    warn_of_title(unit, header, start)
    return (
        (cells.line, zip_longest(header.texts, cells.texts, fillvalue=""))
        for cells in chain(head[start + 1 :], rows)
        if cells.texts != header.texts or header.filled == 1  # the header again, where tables were joined
    )
