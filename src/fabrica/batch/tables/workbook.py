"""Rows from an Excel or OpenDocument workbook."""

import io
import json
import logging
import subprocess
import sys
import zipfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby
from typing import Any

from fabrica.batch.tables import workbook_reader
from fabrica.batch.tables.cells import UnsavedFormula
from fabrica.batch.tables.header import Merge, NoHeaderError, Record, grid_records
from fabrica.batch.tables.number_format import decode_cell
from fabrica.batch.tables.template import Template
from fabrica.core.errors import InputError
from fabrica.system.process import child_environment

MAX_FILE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_MEMORY_BYTES = 2 * 2**30
MAX_CPU_SECONDS = 300


class Workbook:
    """`name` is what errors call the file."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self._name = name
        self._data = file.read(MAX_FILE_BYTES + 1)
        if len(self._data) > MAX_FILE_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a workbook. Save it as CSV.")
        if (size := _unpacked_size(self._data)) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{name} unpacks to {size >> 20:,} MiB, over the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB for a "
                "workbook. Save it as CSV."
            )

    def records(self, sheet: str | None, template: Template) -> Iterator[Record]:
        """Without `sheet`, those of the first visible sheet that has the prompt's columns."""
        with closing(self._read(sheet)) as lines:
            names: list[str] = next(lines)
            listed = ", ".join(names)
            failures = []
            for name, rows in groupby(lines, key=lambda row: row[0]):
                merges: dict[int, list[Merge]] = {}
                try:
                    records = grid_records(_grid(rows, merges), template, "row", merges)
                except NoHeaderError as error:
                    failures.append((error.nearness, f"sheet {name}, row {error.line}: {error}"))
                    continue
                if sheet is None and len(names) > 1:
                    message = "Only the sheet %s is read. For another, add --sheet. The sheets are: %s."
                    logging.getLogger("fabrica").warning(message, name, listed)
                yield from records
                return
        if failures:
            _, nearest = max(failures, key=lambda failure: failure[0])
            others = f" No other sheet has it either: {listed}." if len(failures) > 1 else ""
            raise InputError(f"{self._name}, {nearest}{others}")
        if sheet is not None:
            raise InputError(f"{self._name} has no sheet {sheet!r} with rows in it. Its sheets are: {listed}.")

    def _read(self, sheet: str | None) -> Generator[Any, None, None]:
        # -P keeps the current folder, which may be a cloned repository, off its import path.
        command = [sys.executable, "-P", "-m", workbook_reader.__name__, str(MAX_MEMORY_BYTES), str(MAX_CPU_SECONDS)]
        if sheet is not None:
            command.append(sheet)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=child_environment(), process_group=0
        ) as reader:
            assert reader.stdin and reader.stdout
            try:
                with suppress(BrokenPipeError), reader.stdin:
                    reader.stdin.write(self._data)
                yield from (json.loads(line) for line in reader.stdout if line.endswith(b"\n"))
                if status := reader.wait():
                    raise InputError(f"{self._name} {_failure(status)}")
            finally:
                reader.kill()


def _grid(rows: Iterable[Any], merges: dict[int, list[Merge]]) -> Iterator[tuple[int, list[str]]]:
    """The reader's rows of one sheet. The merged cells that start in each are added to `merges`."""
    for _, number, cells, merged in rows:
        if merged:
            merges[number] = [Merge(*each) for each in merged]
        yield number, [UnsavedFormula(**cell) if isinstance(cell, dict) else decode_cell(cell) for cell in cells]


def _unpacked_size(data: bytes) -> int:
    """As the archive states it. One that lies runs into the reader's limits."""
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return sum(member.file_size for member in archive.infolist())
    return 0


def _failure(status: int) -> str:
    fix = "Delete any stray cell far from the table (Ctrl+End goes to the last one), or save it as CSV."
    if status == workbook_reader.UNREADABLE:
        return (
            "is a spreadsheet that is damaged or too large, or another kind of archive. If it has a password, save a "
            f"copy without one. {fix}"
        )
    return f"cannot be read within {MAX_MEMORY_BYTES >> 20:,} MiB of memory and {MAX_CPU_SECONDS} seconds. {fix}"
