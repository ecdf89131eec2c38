"""The rows of a batch, from a file or from Python values, one at a time."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from typing import Any

from fabrica.batch.tables import LineError, Record, table_records
from fabrica.batch.template import MAX_ROW_CHARS, Row, Template
from fabrica.core.errors import InputError
from fabrica.system.files import encoding_of

Source = str | os.PathLike[str] | Iterable[str | Mapping[str, Any]]

_UNDECODED = re.compile(r"[\udc80-\udcff]")
_OTHER_FORMATS = {
    b"PK\3\4": "a spreadsheet or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
    b"PAR1": "a Parquet file",
}
_ONE_A_LINE = "JSON Lines has one whole object on each line; `jq -c '.[]'` makes that from an array."


class Rows:
    def __init__(self, source: Source, template: Template) -> None:
        self._source, self._template = source, template
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self.name = {None: "The input", "-": "Standard input"}.get(self.path, str(self.path))
        self.unit = "row" if self.path is None else "line"
        if isinstance(source, Mapping | bytes) or hasattr(source, "columns"):  # iterating would give keys, not rows
            raise InputError('The rows are a path, or a list of prompts or dicts. For a table: to_dict("records").')

    def __iter__(self) -> Iterator[Row]:
        try:
            for line, record in self._records():
                try:
                    yield self._template.row(line, record)
                except InputError as error:
                    raise LineError(line, str(error)) from None
        except LineError as error:
            raise self.error(error.line, str(error)) from None

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {problem}")

    def _records(self) -> Iterator[Record]:
        if not isinstance(self._source, str | os.PathLike):
            for number, value in enumerate(self._source, 1):
                if not isinstance(value, str | Mapping):
                    raise LineError(number, f"a row is a prompt or a dict, not {type(value).__name__}.")
                yield number, [("prompt", value)] if isinstance(value, str) else value.items()
            return
        lines, head = self._lines(os.fspath(self._source)), []
        for text in lines:
            head.append(text)
            if text.strip():
                break
        suffix = os.path.splitext(self._source)[1].lower()
        looks_like_json = re.match(r'\s*(\{|\[\s*([{"]|$))', "".join(head[-1:]))
        if suffix in (".jsonl", ".ndjson", ".json") or looks_like_json:
            yield from _json_records(chain(head, lines))
        else:
            yield from table_records(chain(head, lines), self._template)

    def _lines(self, path: str) -> Iterator[str]:
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise InputError("Nothing is piped to standard input. Pipe the rows in, or name a file.")
        with ExitStack() as opened:
            try:
                file = sys.stdin.buffer if path == "-" else opened.enter_context(open(path, "rb"))
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from None
            buffered = io.BufferedReader(file)  # type: ignore[type-var]
            head = buffered.peek(4)
            text = io.TextIOWrapper(buffered, encoding_of(head), "surrogateescape")
            opened.callback(lambda: text.detach().detach())  # or it would close standard input
            if kind := next((kind for mark, kind in _OTHER_FORMATS.items() if head.startswith(mark)), None):
                raise InputError(f"{self.name} is {kind}. Save it as CSV or JSON Lines.")
            yield from _checked_lines(text)


def _checked_lines(text: io.TextIOBase) -> Iterator[str]:
    number = 1
    try:
        while line := text.readline(MAX_ROW_CHARS + 1):
            if "\0" in line:
                raise LineError(
                    number, "there is a NUL character, as in binary data or UTF-16. Save the file as UTF-8."
                )
            if _UNDECODED.search(line):
                raise LineError(number, "this is not UTF-8 text. Save the file as UTF-8 (in Excel: CSV UTF-8).")
            if len(line) > MAX_ROW_CHARS:
                raise LineError(number, f"the line is over {MAX_ROW_CHARS:,} characters. Put each row on its own line.")
            if line != "\x1a":  # the end-of-file mark that `copy` on Windows adds
                yield line.removeprefix("\ufeff")  # joined files have a byte order mark each
            number += 1
    except UnicodeError:
        raise LineError(number, f"from here on the file is not valid {text.encoding}. Save it as UTF-8.") from None


class _Object(dict[str, Any]):
    """Keeps its pairs, so that a key that is given twice is seen."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _json_records(lines: Iterable[str]) -> Iterator[Record]:
    decode = json.JSONDecoder(object_pairs_hook=_Object, strict=False).decode
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        try:
            value = decode(line)
        except json.JSONDecodeError as error:
            raise LineError(number, f"this is not JSON ({error.msg}: column {error.colno}). {_ONE_A_LINE}") from None
        except (ValueError, RecursionError):
            raise LineError(number, "a number is too long, or the nesting too deep. Give it as a string.") from None
        if not isinstance(value, str | _Object):
            raise LineError(number, f"this is not a JSON object. {_ONE_A_LINE}")
        yield number, [("prompt", value)] if isinstance(value, str) else value.pairs
