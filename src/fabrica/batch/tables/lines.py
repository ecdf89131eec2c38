"""The lines of a text input, decoded and checked."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from fabrica.batch.tables.header import LineError
from fabrica.batch.tables.template import MAX_ROW_CHARS
from fabrica.core.errors import InputError
from fabrica.system.files import encoding_of

MAX_ARRAY_CHARS = 256 * 2**20
_UNDECODED = re.compile(r"[\udc80-\udcff]")


def check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise InputError(f"There is no text encoding {name!r}. Try cp1252, cp1251, shift_jis or gb18030.") from None


@contextmanager
def decoding(file: io.BufferedReader, encoding: str | None) -> Iterator[io.TextIOBase]:
    """A byte order mark outranks `encoding`. The file is left open."""
    head = file.peek(4)
    marked = encoding_of(head)
    has_mark = marked != "utf-8-sig" or head.startswith(b"\xef\xbb\xbf")
    text = io.TextIOWrapper(file, marked if has_mark else encoding or marked, "surrogateescape")
    try:
        yield text
    finally:
        text.detach()


def unfenced(lines: Iterator[str]) -> Iterator[str]:
    """Without the code fence that text copied from a chat has around it. The lines keep their numbers."""
    first = next(lines, "")
    if not first.startswith("```"):
        yield first
        yield from lines
        return
    yield "\n"
    held: list[str] = []  # a fence and the blank lines after it, until more text shows that it was part of a cell
    for line in lines:
        if line.strip():
            yield from held
            held.clear()
        if held or line.strip() == "```":
            held.append(line)
        else:
            yield line


def checked_lines(text: io.TextIOBase, *, is_array: bool) -> Iterator[str]:
    """A JSON array is often one long line. It is read whole, so its limit is for all its lines together."""
    room = MAX_ARRAY_CHARS if is_array else MAX_ROW_CHARS
    encoding = "UTF-8" if text.encoding == "utf-8-sig" else text.encoding
    fix = "Save the file as UTF-8, or name its encoding: --encoding cp1252 is Excel's in Western Europe and America."
    number = 1
    try:
        while line := text.readline(room + 1):
            if "\0" in line:
                raise LineError(number, "there is a NUL character. Remove it, or for UTF-16 add --encoding utf-16-le.")
            if _UNDECODED.search(line):
                raise LineError(number, f"this is not {encoding} text. {fix}")
            if len(line) > room and is_array:
                raise LineError(number, f"the array is over {MAX_ARRAY_CHARS:,} characters. Give it as JSON Lines.")
            if len(line) > room:
                raise LineError(number, f"the line is over {MAX_ROW_CHARS:,} characters. Put each row on its own line.")
            if is_array:
                room -= len(line)
            if line != "\x1a":  # the end-of-file mark that `copy` on Windows adds
                yield line.removeprefix("\ufeff")  # joined files have a byte order mark each
            number += 1
    except UnicodeError:
        raise LineError(number, f"from here on the file is not valid {encoding}. {fix}") from None
