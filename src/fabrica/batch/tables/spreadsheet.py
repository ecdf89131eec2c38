"""A batch's results as a table: the input's columns, then the answer, the status and the error."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from fabrica.batch.checkpoint import Checkpoint
from fabrica.batch.tables.number_format import FormattedNumber, decode_cell
from fabrica.batch.tables.template import as_text, column_key, well_formed

MAX_XLSX_SHAPE = (1_048_575, 16_000)  # Excel's 1,048,576 by 16,384, less the header and room for the answer
MAX_XLSX_CELL = 32_767  # in UTF-16 units
_CUT = " [cut]"
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?%?")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@＝＋－＠]")
_EXACT_NUMBER = re.compile(r"0|-?(?=.{1,15}\Z)([1-9][0-9]*|(0|[1-9][0-9]*)\.[0-9]*[1-9])")  # not 007, 1.50 or an IBAN
_ANY_NUMBER = re.compile(r"\W*\d[\W\d]*")  # those too, and $1,200 or 15%


class Table:
    def __init__(self, checkpoint: Checkpoint, fields: Sequence[str]) -> None:
        self._checkpoint = checkpoint
        self._inputs = len(checkpoint.columns)
        self._fields = dict.fromkeys(fields)
        self._has_plain_answers = False
        self._has_citations = False
        for result in checkpoint.results():
            self._make_room(json.loads(result.fields))
        self._has_plain_answers |= not self._fields

    @property
    def header(self) -> list[str]:
        """One of our names that is taken gets a number: `status_2`."""
        inputs = [name for name, _ in self._checkpoint.columns]
        taken = set(map(column_key, inputs))
        closing = ["citations", "status", "error"] if self._has_citations else ["status", "error"]
        closing = [_unused(name, taken) for name in closing]
        answer = ["answer", *self._fields] if self._has_plain_answers else self._fields
        return [*inputs, *(_unused(name, taken) for name in answer), *closing]

    def __iter__(self) -> Iterator[list[Any]]:
        for result in self._checkpoint.results():
            cells = list(map(decode_cell, json.loads(result.cells)))
            outcome = json.loads(result.fields)
            row = cells + [""] * (self._inputs - len(cells)) + self._answer(outcome["output"])
            if self._has_citations:
                row.append("\n".join(citation["url"] for citation in outcome.get("citations", ())))
            yield [*row, outcome["status"], outcome["error"]]

    def number_columns(self) -> set[int]:
        """The input's columns whose numbers, text by now, can all be numbers again with no character changed.

        Were only some of a column's converted, its sum would silently leave out the others.
        """
        columns = set(range(self._inputs))
        for result in self._checkpoint.results():
            for column, cell in enumerate(json.loads(result.cells)):
                if isinstance(cell, str) and _ANY_NUMBER.fullmatch(cell) and not _EXACT_NUMBER.fullmatch(cell):
                    columns.discard(column)
        return columns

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


def write_csv(table: Table, file: BinaryIO, separator: str) -> None:
    """Excel needs the byte order mark to read UTF-8. The quotes keep a program from splitting at other separators."""
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_csv_cell, table.header))
    writer.writerows(map(_csv_cell, row) for row in table)
    text.detach()


def write_xlsx(table: Table, file: BinaryIO, scratch: Path) -> None:
    import xlsxwriter

    packed = io.BytesIO()  # on a full disk, XlsxWriter would leave its archive open, to complain as Python exits
    workbook = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
    sheet = workbook.add_worksheet("Results")
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(table.header) - 1, 20)
    bold = workbook.add_format({"bold": True})
    for column, name in enumerate(table.header):
        sheet.write_string(0, column, _fitted(_text(name)), bold)
    number_columns = table.number_columns()
    number_format = cache(lambda code: workbook.add_format({"num_format": code}))
    cut = 0
    for number, row in enumerate(table, 1):
        for column, value in enumerate(row):
            if isinstance(value, bool):
                sheet.write_boolean(number, column, value)
            elif isinstance(value, FormattedNumber):
                sheet.write_number(number, column, value.number, number_format(value.code))
            elif _is_number(value, may_be_text=column in number_columns):
                sheet.write_number(number, column, float(value))
            elif text := _text(value):
                fitted = _fitted(text)
                cut += fitted != text
                sheet.write_string(number, column, fitted)  # never `write`, which makes formulas and links
    try:
        workbook.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    file.write(packed.getbuffer())
    if cut:
        message = "Cells cut to Excel's limit of %s characters: %s. The checkpoint has them whole."
        logging.getLogger("fabrica").warning(message, f"{MAX_XLSX_CELL:,}", f"{cut:,}")


def _unused(name: str, taken: set[str]) -> str:
    candidate = name
    number = 1
    while column_key(candidate) in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(column_key(candidate))
    return candidate


def _text(value: object) -> str:
    return well_formed(as_text(value))


def _csv_cell(value: object) -> str:
    """CSV has no types, so only an apostrophe keeps a spreadsheet from running a cell."""
    text = _text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _is_number(value: object, *, may_be_text: bool) -> bool:
    if isinstance(value, str):
        return may_be_text and bool(_EXACT_NUMBER.fullmatch(value))
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)


def _fitted(text: str) -> str:
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_XLSX_CELL:
        return text
    return units[: 2 * (MAX_XLSX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
