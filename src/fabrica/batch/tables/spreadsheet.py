"""A table as the bytes of a CSV file or a workbook."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Generator, Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from fabrica.batch.tables.cells import as_text, guarded, well_formed
from fabrica.batch.tables.number_format import FormattedNumber

Chunks = Generator[bytes, None, None]

MAX_XLSX_SHAPE = (1_048_575, 16_000)  # Excel's 1,048,576 by 16,384, less the header and room for the answer
MAX_XLSX_CELL = 32_767  # in UTF-16 units
_CUT = " [cut]"
_EXACT_NUMBER = re.compile(r"0|-?(?=.{1,15}\Z)([1-9][0-9]*|(0|[1-9][0-9]*)\.[0-9]*[1-9])")  # not 007, 1.50 or an IBAN
_ANY_NUMBER = re.compile(r"\W*\d[\W\d]*")  # those too, and $1,200 or 15%


def csv_chunks(header: Sequence[str], rows: Iterable[Sequence[object]], separator: str) -> Chunks:
    """Excel needs the byte order mark to read UTF-8. The quotes keep a program from splitting at other separators."""
    yield codecs.BOM_UTF8
    for row in chain([header], rows):
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL).writerow(guarded(_text(cell)) for cell in row)
        yield line.getvalue().encode()


def xlsx_chunks(header: Sequence[str], rows: Iterable[Sequence[object]], inputs: int, scratch: Path) -> Chunks:
    """`rows` is read twice. Each row yields an empty chunk, at which the caller can stop."""
    import xlsxwriter

    number_columns = _number_columns(rows, inputs)
    packed = io.BytesIO()  # on a full disk, XlsxWriter would leave its archive open, to complain as Python exits
    workbook = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
    sheet = workbook.add_worksheet("Results")
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(header) - 1, 20)
    bold = workbook.add_format({"bold": True})
    for column, name in enumerate(header):
        sheet.write_string(0, column, _fitted(_text(name)), bold)
    number_format = cache(lambda code: workbook.add_format({"num_format": code}))
    cut = 0
    with sheet.row_data_fh:  # XlsxWriter would leave it open after a stop
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(number, column, value)
                elif isinstance(value, FormattedNumber) and value.code:
                    sheet.write_number(number, column, value.number, number_format(value.code))
                elif _is_number(value, may_be_text=column in number_columns):
                    sheet.write_number(number, column, float(_text(value)))
                elif text := _text(value):
                    fitted = _fitted(text)
                    cut += fitted != text
                    sheet.write_string(number, column, fitted)  # never `write`, which makes formulas and links
            yield b""
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    yield packed.getvalue()
    if cut:
        message = "Cells cut to Excel's limit of %s characters: %s. The checkpoint has them whole."
        logging.getLogger("fabrica").warning(message, f"{MAX_XLSX_CELL:,}", f"{cut:,}")


def _number_columns(rows: Iterable[Sequence[object]], inputs: int) -> set[int]:
    """The input's columns whose numbers, text by now, can all be numbers again with no character changed.

    Were only some of a column's converted, its sum would silently leave out the others.
    """
    columns = set(range(inputs))
    for row in rows:
        for column, cell in enumerate(row[:inputs]):
            has_format = isinstance(cell, FormattedNumber) and cell.code
            if not has_format and _ANY_NUMBER.fullmatch(text := _text(cell)) and not _EXACT_NUMBER.fullmatch(text):
                columns.discard(column)
    return columns


def _text(value: object) -> str:
    return value.exact if isinstance(value, FormattedNumber) else well_formed(as_text(value))


def _is_number(value: object, *, may_be_text: bool) -> bool:
    if isinstance(value, str):
        return may_be_text and bool(_EXACT_NUMBER.fullmatch(_text(value)))
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)


def _fitted(text: str) -> str:
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_XLSX_CELL:
        return text
    return units[: 2 * (MAX_XLSX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
