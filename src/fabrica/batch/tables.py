"""CSV as spreadsheets save it: any usual separator, a title above the header, empty rows. No I/O."""

import csv
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from fabrica.batch.template import MAX_ROW_CHARS, Template, column_key
from fabrica.core.errors import InputError

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # for a table of one column; the text has been checked to hold none
_HEADER_WITHIN = 50  # lines that are not empty

Record = tuple[int, Iterable[tuple[object, object]]]  # a line number, and pairs of column and value


class LineError(InputError):
    """A problem at one line of an input whose name the raiser does not know."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def table_records(lines: Iterator[str], template: Template) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    head: list[str] = []
    filled: list[int] = []  # which of them
    for text in lines:
        if text.strip(f'{_SEPARATORS}" \n'):
            filled.append(len(head))
        head.append(text)
        if len(filled) == _HEADER_WITHIN:
            break
    if not filled:
        return
    start, separator = _find_header(head, filled, template)
    if title := [at for at in filled if at < start and not head[at].lower().startswith("sep=")]:
        logging.getLogger("fabrica").warning(
            "Line %d is taken as the header; the %d above it skipped.", start + 1, len(title)
        )
    records = _records(chain(islice(head, start, None), lines), separator, start)
    _, header = next(records)
    width = max(at for at, name in enumerate(header, 1) if name)
    for line, cells in records:
        if not any(cells) or (cells == header and width > 1):  # the header again, where files were joined
            continue
        if len(cells) < width or any(cells[len(header) :]):
            raise LineError(
                line,
                f"the row has {len(cells)} cell{'s' * (len(cells) > 1)} and the header has {width}. Give each column a "
                f"cell, and put text that holds {separator!r} or a line break in double quotes.",
            )
        if any(cells[width:]):
            raise LineError(line, f"cell {width + 1} is under no header. Name its column, or quote the text before it.")
        yield line, zip(header, cells, strict=False)


def _find_header(head: list[str], filled: list[int], template: Template) -> tuple[int, str]:
    """The first line that names every column that the prompt needs, and its separator."""
    wanted = set(map(column_key, template.columns))
    nearest: tuple[int, int, int, list[str]] = (-1, 0, 0, [])
    lone = None  # a header of one column, unless the next line shows that it was a title
    for at in filled:
        for separator in _SEPARATORS:
            cells = _first_record(head[at:], separator)
            found = wanted & set(map(column_key, cells))
            if found == wanted and sum(map(bool, cells)) > 1:
                return at, separator
            if found == wanted and (lone is None or lone[0] == at) and (len(cells) > 1 or lone is None):
                lone = at, separator if len(cells) > 1 else _NO_SEPARATOR
            if at in filled[:5] or found:
                nearest = max(nearest, (len(found), min(sum(map(bool, cells)), 2), -at, cells))
        if lone and lone[0] < at:
            break
    if lone:
        return lone
    _, _, negated, cells = nearest
    absent = next(name for name in template.columns if column_key(name) not in map(column_key, cells))
    raise LineError(1 - negated, template.lacking(absent, cells))


def _first_record(lines: list[str], separator: str) -> list[str]:
    with suppress(LineError):
        return next(_records(lines, separator, 0))[1]
    return []


def _records(lines: Iterable[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            # Spaces around one line are padding. In several lines they may be indentation.
            yield line, [cell if "\n" in cell else cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise LineError(line, f"a cell is over {MAX_ROW_CHARS:,} characters. Is a closing quote missing?") from None
        raise LineError(
            line, 'a quoted cell does not end properly. End it with " before the separator, and write "" inside it.'
        ) from None
