"""The rows of a batch, from a file or from Python values, one at a time."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, cast

from fabrica.batch.tables import json_rows
from fabrica.batch.tables.attachments import Attachments
from fabrica.batch.tables.cells import messages_in
from fabrica.batch.tables.csv_rows import table_records
from fabrica.batch.tables.header import LineError, Record, warn_of_totals, warn_of_units
from fabrica.batch.tables.lines import check_encoding, checked_lines, decoding, unfenced
from fabrica.batch.tables.template import Row, Template
from fabrica.core.errors import InputError
from fabrica.core.messages import Message

if TYPE_CHECKING:
    from fabrica.batch.tables.frames import Frame


class DataFrame(Protocol):
    """A frame of pandas, polars or PyArrow."""

    @property
    def columns(self) -> Any: ...


Source = str | os.PathLike[str] | DataFrame | Iterable[str | Mapping[str, Any] | Message | Sequence[Message]]

_WORKBOOK_MARKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_GZIP_MARK = b"\x1f\x8b"
_PARQUET_MARK = b"PAR1\x15"  # and the start of its first structure, since a column could be named PAR1
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ARRAY_START = re.compile(r'(\ufeff?```\w*)?[\s\ufeff]*\[\s*([]{["]|null|$)')  # not the title `[Draft] Reviews`


class Rows:
    """An input, and how to read it. Rows past `limit`, and empty ones with `skip_empty`, are marked as skipped."""

    def __init__(
        self,
        source: Source,
        template: Template,
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        limit: int | None = None,
        skip_empty: bool = False,
        attachments: Attachments | None = None,
    ) -> None:
        if isinstance(source, Mapping | bytes):  # iterating would give keys, not rows
            raise InputError("The rows are a path, a data frame, or a list of prompts or dicts.")
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InputError(f"The limit is a whole number of rows, at least 1, and not {limit!r}.")
        if encoding is not None:
            check_encoding(encoding)
        self.frame: Frame | None = None  # that of a Parquet file is there once the rows are read
        if hasattr(type(source), "columns"):
            from fabrica.batch.tables.frames import frame_of

            self.frame = frame_of(source)
        self._source = source
        self._template = template
        self._sheet = sheet
        self._encoding = encoding
        self._limit = limit
        self._skip_empty = skip_empty
        self.attachments = attachments or Attachments()
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self.name = {None: "The input", "-": "Standard input"}.get(self.path, str(self.path))
        self.unit = "row" if self.path is None else "line"  # what errors count; a file's format may change it

    def __iter__(self) -> Iterator[Row]:
        taken = 0
        row = None
        try:
            for count, (line, record) in enumerate(self._records(), 1):
                previous, row = row, self._row(line, record)
                if previous and count == 2:
                    warn_of_units(self.unit, previous, row)
                if not row.is_skipped:
                    taken += 1
                    if self._limit and taken > self._limit:
                        row = replace(row, is_skipped=True)
                yield row
        except LineError as error:
            raise self.error(error.line, str(error)) from None
        if row:
            warn_of_totals(self.unit, row)

    @property
    def is_stream(self) -> bool:
        """Whether the rows are Python values that may not all fit in memory, as a generator's."""
        return self.path is None and self.frame is None and not isinstance(self._source, Sequence)

    def fingerprint(self) -> list[object]:
        """What tells this input and its prompt from most others, and stays the same when a row is corrected."""
        if self.path is not None:
            return [self._template.text, os.path.realpath(self.path), self._sheet]
        if self.frame is not None:
            return [self._template.text, len(self.frame), repr(self.frame.head(1).rows())]
        self._source = values = list(cast("Iterable[Any]", self._source))  # a generator can be read only once
        return [self._template.text, len(values), repr(values[:1])]

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {problem}")

    def _row(self, line: int, record: Iterable[tuple[object, object]]) -> Row:
        try:
            row = self._template.row(line, record, skip_empty=self._skip_empty)
            return replace(row, digest=self.attachments.digest(row.attachments)) if row.attachments else row
        except InputError as error:
            raise LineError(line, str(error)) from None

    def _records(self) -> Iterator[Record]:
        if self.frame is not None:
            yield from _frame_records(self.frame)
            return
        if not isinstance(self._source, str | os.PathLike):
            yield from _python_records(cast("Iterable[object]", self._source))
            return
        with _opened(os.fspath(self._source)) as file:
            head = file.peek(5)
            if head.startswith(_WORKBOOK_MARKS):
                from fabrica.batch.tables.workbook import Workbook

                self.unit = "row"
                yield from Workbook(file, self.name).records(self._sheet, self._template)
                return
            if head.startswith(_GZIP_MARK):
                raise InputError(f"{self.name} is compressed. Save it as CSV or JSON Lines.")
            if self._sheet is not None:
                raise InputError(f"{self.name} is not a workbook, so it has no sheets. Drop --sheet.")
            if head.startswith(_PARQUET_MARK):
                from fabrica.batch.tables.frames import read_parquet

                self.unit = "row"
                self.frame = read_parquet(file, self.name)
                yield from _frame_records(self.frame)
                return
            with decoding(file, self._encoding) as text:
                yield from self._text_records(text, head.decode(text.encoding, "ignore"))

    def _text_records(self, text: io.TextIOBase, start: str) -> Iterator[Record]:
        """`start` is as much of the text as was there to peek at."""
        is_array = bool(_ARRAY_START.match(start))
        lines = unfenced(checked_lines(text, is_array=is_array))
        if is_array:
            items = json_rows.decode("".join(lines))
            self.unit = "item"
            return json_rows.array_records(items, self._template)
        head = [""]
        while not head[-1].strip() and (line := next(lines, None)) is not None:
            head.append(line)
        lines = chain(head[1:], lines)
        if self.name.lower().endswith(_JSON_SUFFIXES) or head[-1].lstrip().startswith("{"):
            return json_rows.line_records(lines)
        return table_records(lines, self._template)


def _frame_records(frame: "Frame") -> Iterator[Record]:
    from fabrica.batch.tables.frames import rows_in

    columns = frame.columns
    for number, values in enumerate(rows_in(frame), 1):
        yield number, zip(columns, values, strict=True)


def _python_records(values: Iterable[object]) -> Iterator[Record]:
    for number, value in enumerate(values, 1):
        if isinstance(value, Mapping):
            yield number, value.items()
        elif isinstance(value, str) or messages_in(value):
            yield number, [("prompt", value)]
        else:
            kinds = "a row is a prompt or a dict, or a message or a list of messages"
            raise LineError(number, f"{kinds}, not {type(value).__name__}.")


@contextmanager
def _opened(path: str) -> Iterator[io.BufferedReader]:
    if path != "-":
        try:
            file = open(path, "rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        with file:
            yield file
        return
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("Nothing is piped to standard input. Pipe the rows in, or name a file.")
    stdin: Any = sys.stdin.buffer
    buffered = io.BufferedReader(stdin)
    try:
        yield buffered
    finally:
        buffered.detach()  # or it would close standard input
