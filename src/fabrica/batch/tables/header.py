"""What surrounds a table's data, in CSV, workbooks and JSON alike: a title, the header, units and totals. No I/O."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, zip_longest
from typing import NamedTuple

from fabrica.batch.tables.cells import as_cell
from fabrica.batch.tables.template import Row, Template, column_key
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
    height: int = 1  # a header may take several rows, of which `line` is the last

    @property
    def filled(self) -> int:
        return sum(map(bool, self.texts))


class Merge(NamedTuple):
    """Cells that are shown as one. Its last row counts from 1, and its columns from 0."""

    bottom: int
    left: int
    right: int


Merges = Mapping[int, Sequence[Merge]]  # by their first row


def find_header(head: Iterable[Sequence[Cells]], template: Template) -> Cells:
    """The first row that names every column that the prompt needs. Each of `head` holds the readings of one row."""
    rows: list[Sequence[Cells]] = list(accumulate(head, lambda above, below: list(map(_continued, above, below))))
    columns = template.columns_among({column_key(text) for row in rows for cells in row for text in cells.texts})
    wanted = set(map(column_key, columns))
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
    absent = next(name for name in columns if column_key(name) not in map(column_key, nearest.texts))
    raise NoHeaderError(nearest.line, template.lacking(absent, nearest.texts), (count, nearest.filled))


def _continued(above: Cells, below: Cells) -> Cells:
    """`below`, as the second row of a header if it looks like one: it fills gaps, and has gaps or repeats itself."""
    is_aligned = not below.separator or len(above.texts) == len(below.texts)
    if below.line != above.line + 1 or above.filled < 2 or not is_aligned:
        return below
    pairs = list(zip_longest(above.texts, below.texts, fillvalue=""))
    fills_a_gap = any(low and not top for top, low in pairs)
    has_a_gap = any(top and not low for top, low in pairs)
    repeats = len(set(filter(None, below.texts))) < below.filled
    return _stacked(above, below) if fills_a_gap and (has_a_gap or repeats) else below


def _stacked(above: Cells, below: Cells) -> Cells:
    """One header from two rows. A column has its lower name, after that of its group if others have it too."""
    counts = Counter(below.texts)
    names = []
    group = ""
    for top, low in zip_longest(above.texts, below.texts, fillvalue=""):
        group = top or group
        if not low:
            names.append(top)
        elif counts[low] > 1:
            names.append(f"{group} {low}".strip())
        else:
            names.append(low)
    return below._replace(texts=names, height=above.height + 1)


def warn_of_title(unit: str, header: Cells, above: int) -> None:
    """`above` counts the filled rows before the header's last."""
    if (skipped := above - (header.height - 1)) > 0:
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
    """Spaces around one line are padding. In several lines they may be indentation. A workbook's kinds of cell stay."""
    return [cell.strip() if type(cell) is str and "\n" not in cell else cell for cell in cells]


def grid_records(
    grid: Iterable[tuple[int, list[str]]], template: Template, unit: str, merges: Merges | None = None
) -> Iterator[Record]:
    """The records of a table that is already cut into cells. The header is found at once, the rest as it is read."""
    merges = {} if merges is None else merges
    rows = (Cells(line, unpadded(texts)) for line, texts in grid if any(map(str.strip, texts)))
    head = list(islice(rows, HEADER_WITHIN))
    if not head:
        raise NoHeaderError(1, template.lacking(template.columns_among(())[0], []))
    header = find_header(([cells] for cells in head), template)
    below = [cells for cells in head if cells.line > header.line]
    while below and _goes_on(header, below[0], merges):
        header = _stacked(header, below.pop(0))
    warn_of_title(unit, header, len(head) - len(below) - 1)
    data = (
        cells
        for cells in chain(below, rows)
        if cells.texts != header.texts or header.filled == 1  # the header again, where tables were joined
    )
    return _records(header, data, merges)


def _goes_on(header: Cells, following: Cells, merges: Merges) -> bool:
    """Whether some of the header's cells are merged down into the following row, while others group its columns."""
    own = [merge for line in range(header.line - header.height, header.line) for merge in merges.get(line + 1, ())]
    has_groups = any(merge.bottom == header.line and merge.right > merge.left for merge in own)
    return has_groups and any(merge.bottom >= following.line for merge in own)


def _records(header: Cells, rows: Iterable[Cells], merges: Merges) -> Iterator[Record]:
    """A merged cell gives its value to each named column of each row that it covers."""
    covered: dict[int, tuple[int, str]] = {}  # by column: the last row, and the value
    for cells in rows:
        texts = cells.texts + [""] * (len(header.texts) - len(cells.texts))
        for merge in merges.get(cells.line, ()):
            is_heading = cells.filled == 1 and not any(header.texts[: merge.left])  # such as a section's, in mid-table
            right = merge.left if is_heading else merge.right
            for column, name in enumerate(header.texts[merge.left : right + 1], merge.left):
                if name:
                    covered[column] = (merge.bottom, texts[merge.left])
        for column, (bottom, value) in covered.items():
            if cells.line <= bottom:
                texts[column] = value
        yield cells.line, zip_longest(header.texts, texts, fillvalue="")
