"""CSV as spreadsheets save it: any usual separator, a title above the header, empty rows. No I/O."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from fabrica.batch.tables.cells import unguarded
from fabrica.batch.tables.header import HEADER_WITHIN, Cells, LineError, Record, find_header, unpadded, warn_of_title
from fabrica.batch.tables.template import MAX_ROW_CHARS, Template

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # for a table of one column; the text has been checked to hold none
_QUOTE_FIX = 'If the quote is part of the text, double it and put the cell in quotes: """Never again".'


def table_records(lines: Iterator[str], template: Template) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    head: list[str] = []
    filled: list[int] = []  # which of them
    for text in lines:
        if text.strip(f'{_SEPARATORS}" \n'):
            filled.append(len(head))
        head.append(text)
        if len(filled) == HEADER_WITHIN:
            break
    if not filled:
        return
    header = find_header((_readings(head, at) for at in filled), template)
    start = header.line - 1
    warn_of_title("line", header, sum(at < start and not head[at].lower().startswith("sep=") for at in filled))
    separator = header.separator if len(header.texts) > 1 else _NO_SEPARATOR
    records = _records(chain(islice(head, start, None), lines), separator, start)
    if _is_results(next(records)[1]):
        records = ((line, _unguarded(cells), source) for line, cells, source in records)
    yield from _rows_below(header.texts, records, separator)


def _is_results(header: list[str]) -> bool:
    """Whether a batch wrote this table. In any other, a cell's first apostrophe is part of its text."""
    return {"status", "error"} <= {re.sub(r"_\d+$", "", name) for name in header}


def _unguarded(cells: list[str]) -> list[str]:
    return unpadded(map(unguarded, cells))


def _readings(head: list[str], at: int) -> list[Cells]:
    readings = []
    for separator in _SEPARATORS:
        texts: list[str] = []
        with suppress(LineError):
            texts = next(_records(head[at:], separator, 0))[1]
        readings.append(Cells(at + 1, _unguarded(texts) if _is_results(texts) else texts, separator))
    return readings


def _rows_below(
    header: list[str], records: Iterable[tuple[int, list[str], list[str]]], separator: str
) -> Iterator[Record]:
    width = max(at for at, name in enumerate(header, 1) if name)
    warned = False
    for line, cells, source in records:
        if not any(cells) or (cells == header and width > 1):  # the header again, where files were joined
            continue
        if rows := _rows_within(source, separator, width):
            if _are_alike(rows, separator):
                advice = f"{_QUOTE_FIX} If it is one cell, give the table as .xlsx or JSON."
                raise LineError(line, f"{_span(line, source)}, but each line looks like a row of its own. {advice}")
            if not warned:
                message = "Line %d: %s, so those lines are one row."
                logging.getLogger("fabrica").warning(message, line, _span(line, source))
                warned = True
        if len(cells) < width or any(cells[len(header) :]):
            count = f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} and the header has {width}"
            if len(source) > 1:
                count += f"; {_span(line, source)}"
            fix = f"Give each column a cell, and put text that holds {separator!r} or a line break in double quotes."
            raise LineError(line, f"{count}. {fix}")
        if any(cells[width:]):
            raise LineError(line, f"cell {width + 1} is under no header. Name its column, or quote the text before it.")
        yield line, zip(header[:width], cells, strict=False)


def _rows_within(source: list[str], separator: str, width: int) -> list[list[str]]:
    """The rows that a record of several lines would be if its quotes were text, as many programs write them.

    There are none unless every line would then have the same number of cells, and one for each column.
    """
    if len(source) == 1:
        return []
    rows = [line.rstrip("\n").split(separator) for line in source if line.strip()]
    fits = all(len(row) == len(rows[0]) and len(row) >= width and not any(row[width:]) for row in rows)
    is_prose = separator != "\t" and any(cell.startswith(" ") for row in rows for cell in row[1:])
    return rows if fits and not is_prose else []


def _are_alike(rows: list[list[str]], separator: str) -> bool:
    """Whether a column without quotes holds one kind of value in every row.

    Digits in all of them are ids or dates. Words count only between tabs, since a real cell seldom holds a tab.
    """
    for column in zip(*rows, strict=True):
        if all(cell.strip() and '"' not in cell for cell in column):
            with_digits = sum(any(map(str.isdigit, cell)) for cell in column)
            if with_digits == len(column) or (not with_digits and separator == "\t"):
                return True
    return False


def _span(line: int, source: list[str]) -> str:
    return f'a quote (") opens a cell here and closes it on line {line + len(source) - 1}'


def _records(lines: Iterable[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each record's first line number, its cells, and the lines that it was read from."""
    source: list[str] = []

    def remembered() -> Iterator[str]:
        for text in lines:
            source.append(text)
            yield text

    line = skipped + 1
    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True):
            yield line, unpadded(cells), source.copy()
            line += len(source)
            source.clear()
    except csv.Error as error:
        if "field limit" in str(error):
            raise LineError(line, f"a cell is over {MAX_ROW_CHARS:,} characters. Is a closing quote missing?") from None
        problem = 'a quoted cell does not end properly. End it with " before the separator.'
        raise LineError(line, f"{problem} {_QUOTE_FIX}") from None
