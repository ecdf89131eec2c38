"""The file of results, in the format that its name calls for. It is replaced whole."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from fabrica.batch.tables import spreadsheet
from fabrica.batch.tables.cells import as_cell
from fabrica.batch.tables.results import Results, ResultTable
from fabrica.core import threads
from fabrica.core.errors import InputError
from fabrica.system.extras import require_extra
from fabrica.system.files import replacing
from fabrica.system.outputs import file_digest, keep_copy, protecting

if TYPE_CHECKING:
    from fabrica.batch.tables.frames import Frame

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_WATCHDOG = 'read -r _; command -p rm -rf -- "$1"'  # its input ends when we do


class Output:
    """The name's ending chooses the format."""

    def __init__(self, name: str | os.PathLike[str], input_path: str | None, frame: "Frame | None" = None) -> None:
        self.name = os.fspath(name)
        self.path = Path(os.path.realpath(name))
        self._suffix = os.path.splitext(self.name)[1].lower()
        self._temporary = self.path.with_name(f".{self.path.name}.tmp")
        self._parts = self.path.with_name(f".{self.path.name}.parts")
        self._encoding = threading.Lock()  # a cancelled export may still be at work in `_parts`
        self.is_table = self._suffix in _TABLES
        self._check(input_path)
        if self._suffix == ".parquet":
            require_extra("parquet", "A Parquet file")
        if self._suffix == ".parquet" and frame is not None:
            from fabrica.batch.tables.frames import check_parquet

            check_parquet(frame)

    @property
    def max_shape(self) -> tuple[int, int] | None:
        """The most rows and input columns, if the format has a limit."""
        return spreadsheet.MAX_XLSX_SHAPE if self._suffix == ".xlsx" else None

    def sweep(self) -> None:
        """Remove what a killed run has left. Only the holder of the checkpoint's lock may."""
        self._temporary.unlink(missing_ok=True)
        shutil.rmtree(self._parts, ignore_errors=True)

    async def write(
        self, results: Results, frame: "Frame | None", ours: Sequence[str], remember: Callable[[list[str]], None]
    ) -> None:
        """Replace the file, on a thread. If its digest is not among `ours`, it has been edited, and a copy is kept.

        `remember` gets the digests that are ours from now on. It is called before the file is replaced, and with the
        old one too, so that a kill between the two steps is not taken for an edit.
        """
        with replacing(self.path, temporary=self._temporary) as file:
            new = await threads.in_thread(self._fill, file, self._encode(results, frame))
            old = await threads.in_thread(file_digest, self.path)
            if old not in (None, new, *ours):
                keep_copy(self.path)
            remember([old, new] if old else [new])

    def write_table(self, header: Sequence[str], rows: Sequence[Sequence[object]], inputs: int = 0) -> None:
        """Write any table. Its first `inputs` columns repeat an input's cells."""
        with protecting(self.path), replacing(self.path) as file:
            self._fill(file, self._encode_table(header, rows, inputs))

    def _fill(self, file: BinaryIO, chunks: spreadsheet.Chunks) -> str:
        """Return the digest of what was written."""
        digest = hashlib.sha256()
        with self._encoding, closing(chunks):
            for chunk in chunks:
                if threads.is_abandoned():
                    return ""
                digest.update(chunk)
                file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
        return digest.hexdigest()

    def _encode(self, results: Results, frame: "Frame | None") -> spreadsheet.Chunks:
        if self._suffix == ".parquet":
            from fabrica.batch.tables.frames import parquet_bytes, result_frame

            yield parquet_bytes(result_frame(results, frame, "pyarrow"))
        elif self.is_table:
            table = ResultTable(results)
            yield from self._encode_table(table.header, table, len(results.columns))
        else:
            for result in results:
                yield f'{{"id": {result.id_json}, {result.fields[1:]}\n'.encode()

    def _encode_table(self, header: Sequence[str], rows: Iterable[Sequence[object]], inputs: int) -> spreadsheet.Chunks:
        if self._suffix == ".parquet":
            from fabrica.batch.tables.frames import new_frame, parquet_bytes

            yield parquet_bytes(new_frame(header, rows, "pyarrow"))
        elif self._suffix == ".xlsx":
            with _scratch_folder(self._parts):
                yield from spreadsheet.xlsx_chunks(header, rows, inputs, self._parts)
        elif self.is_table:
            yield from spreadsheet.csv_chunks(header, rows, "\t" if self._suffix == ".tsv" else ",")
        else:
            for row in rows:
                yield f"{json.dumps(dict(zip(header, row, strict=True)), default=as_cell)}\n".encode()

    def _check(self, input_path: str | None) -> None:
        name = self.name
        path = self.path
        if name == "-" or name.startswith("/dev/std") or name.endswith("/") or (path.exists() and not path.is_file()):
            raise InputError(f"The output must be a file that can be replaced, such as results.jsonl, not {name!r}.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {name}: there is no folder {path.parent}. Create it first.")
        if input_path and path.exists() and os.path.exists(input_path) and path.samefile(input_path):
            raise InputError(f"{name} is the input. Choose another --output.")
        if self._suffix in (".ods", ".xls"):
            raise InputError(f"The results cannot be {self._suffix}. Name them {os.path.splitext(name)[0]}.xlsx.")


@contextmanager
def _scratch_folder(path: Path) -> Iterator[None]:
    """XlsxWriter needs files that have names. If we are killed, a second process removes them."""
    command = ["/bin/sh", "-c", _WATCHDOG, "sh", str(path)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, start_new_session=True
    ) as watchdog:
        try:
            path.mkdir(0o700)
            yield
        finally:
            shutil.rmtree(path, ignore_errors=True)
            watchdog.kill()
