"""A program that prints the cells of the workbook on its standard input.

Calamine holds a sheet as one rectangle, and aborts the process if that does not fit. A file of 5 kB with a value in a
far cell is enough. So it runs apart from the batch, under limits, and its memory is free again before the rows run.

Arguments: the most bytes of memory, the most CPU seconds, and perhaps a sheet's name.
Output, as JSON Lines: the names of all sheets, then `[sheet, row number, cells, merges]` for each row that holds
something. A cell is its text, `[text, number, code]` if a format made that text, or `{text, address}` for a formula
with no saved value. A merge is `[last row, first column, last column]` of merged cells that start in this row.
"""

import io
import json
import math
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import chain, repeat
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

from fabrica.batch.tables.cell_formats import Layout, layout_of, ods_texts, xls_codes, xlsx_codes
from fabrica.batch.tables.number_format import formatted, plain

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

UNREADABLE = 3  # the exit status; Calamine does not tell a password from damage when it reads a stream


def shown(value: object) -> str:
    """A cell without its format. Dates stay so, since 03/04 is not the same day for every reader."""
    match value:
        case bool():
            return str(value).upper()
        case float():
            return plain(value)
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case datetime():
            return f"{value.date().isoformat()} {shown(value.time())}"
        case date():
            return value.isoformat()
        case time():
            return value.isoformat("milliseconds" if value.microsecond else "seconds")
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value).replace("\r\n", "\n").replace("\r", "\n")


def _cell(value: object, code: str | None, saved_text: str | None) -> object:
    if type(value) is int:  # as .xls has them
        value = float(value)
    if isinstance(value, float) and code and math.isfinite(value):
        return [formatted(value, code), value, code]
    if isinstance(value, float) and saved_text:
        return [saved_text, value, ""]
    return shown(value)


def _rows(sheet: "CalamineSheet", file: io.BytesIO) -> Iterator[tuple[int, list[object], list[list[int]]]]:
    codes: Iterator[dict[int, str]] = repeat({})
    texts: Iterator[dict[int, str]] = repeat({})
    layout = Layout({}, [])
    if file.getvalue().startswith(b"PK"):  # the old .xls is no archive
        archive = zipfile.ZipFile(file)
        codes = chain(xlsx_codes(archive, sheet.name), codes)
        texts = chain(ods_texts(archive, sheet.name), texts)
        layout = layout_of(archive, sheet.name)
    else:
        codes = chain(xls_codes(file.getvalue(), sheet.name), codes)
    if not sheet.start:
        return
    first = sheet.start[1]  # Calamine gives the empty rows above, but no empty columns
    margin = min([first, *(min(row) for row in layout.formulas.values())])
    merges = defaultdict(list)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or layout.merges:
        if left >= margin:
            merges[top + 1].append([bottom + 1, left - margin, right - margin])
    formulas_below = max(layout.formulas, default=0) - (sheet.start[0] + sheet.height)
    rows = chain(sheet.iter_rows(), repeat([], formulas_below))
    for number, (values, row_codes, row_texts) in enumerate(zip(rows, codes, texts, strict=False), 1):
        formulas = layout.formulas.get(number, {})
        if formulas or values.count("") < len(values):
            filled = ((at, value) for at, value in enumerate(values, first) if value != "")
            cells = {at: _cell(value, row_codes.get(at), row_texts.get(at)) for at, value in filled}
            cells |= {at: {"text": text, "address": _address(number, at)} for at, text in formulas.items()}
            yield number, [cells.get(at, "") for at in range(margin, max(cells) + 1)], merges.get(number, [])


def _address(number: int, column: int) -> str:
    from xlsxwriter.utility import xl_col_to_name

    return f"{xl_col_to_name(column)}{number}"


def _print_rows(wanted: str | None) -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    file = io.BytesIO(sys.stdin.buffer.read())
    workbook = CalamineWorkbook.from_filelike(file)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    print(json.dumps([sheet.name for sheet in sheets]), flush=True)
    if wanted is None:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in sheets if sheet.name.strip().casefold() == wanted.strip().casefold()]
    for name in names:
        for row in _rows(workbook.get_sheet_by_name(name), file):
            print(json.dumps([name, *row]))
        sys.stdout.flush()


def main(memory: str, seconds: str, sheet: str | None = None) -> None:
    from python_calamine import CalamineError

    with suppress(ImportError, ValueError, OSError):  # a system without such limits, or with lower ones
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
    try:
        _print_rows(sheet)
    except (CalamineError, zipfile.BadZipFile, ParseError, KeyError, ValueError):
        sys.exit(UNREADABLE)


if __name__ == "__main__":
    main(*sys.argv[1:])
