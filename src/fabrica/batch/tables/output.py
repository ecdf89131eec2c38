"""The file of results. It is made from the checkpoint, and replaced whole."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fabrica.batch.checkpoint import Checkpoint, checkpoint_path
from fabrica.batch.tables import spreadsheet
from fabrica.core.errors import FabricaError, InputError
from fabrica.system.files import replacing

_TABLES = (".csv", ".tsv", ".xlsx")
_WATCHDOG = 'read -r _; command -p rm -rf -- "$1"'  # its input ends when we do


class Output:
    """The name's ending chooses the format. `fields` are those of the answer's schema, if that is known."""

    def __init__(self, name: str | os.PathLike[str], input_path: str | None, fields: Iterable[str] = ()) -> None:
        self.name = os.fspath(name)
        self.path = Path(os.path.realpath(name))
        self._suffix = os.path.splitext(self.name)[1].lower()
        self._fields = list(fields)
        self._temporary = self.path.with_name(f".{self.path.name}.tmp")
        self._parts = self.path.with_name(f".{self.path.name}.parts")
        self.is_table = self._suffix in _TABLES
        self._check(input_path)

    @property
    def max_shape(self) -> tuple[int, int] | None:
        """The most rows and input columns, if the format has a limit."""
        return spreadsheet.MAX_XLSX_SHAPE if self._suffix == ".xlsx" else None

    def sweep(self) -> None:
        """Remove what a killed run has left. Only the holder of the checkpoint's lock may."""
        self._temporary.unlink(missing_ok=True)
        shutil.rmtree(self._parts, ignore_errors=True)

    def write(self, checkpoint: Checkpoint) -> None:
        try:
            with replacing(self.path, temporary=self._temporary) as file:
                self._write(checkpoint, file)
        except OSError as error:
            raise FabricaError(
                f"Cannot write {self.name}: {error.strerror}. The finished rows are safe in "
                f"{checkpoint_path(self.path).name}. Check the folder and its free space, and run the same command "
                "to resume.",
                code="output_error",
            ) from None

    def _write(self, checkpoint: Checkpoint, file: BinaryIO) -> None:
        if not self.is_table:
            for result in checkpoint.results():
                file.write(f'{{"id": {result.id_json}, {result.fields[1:]}\n'.encode())
            return
        table = spreadsheet.Table(checkpoint, self._fields)
        if self._suffix == ".xlsx":
            with _scratch_folder(self._parts):
                spreadsheet.write_xlsx(table, file, self._parts)
        else:
            spreadsheet.write_csv(table, file, "\t" if self._suffix == ".tsv" else ",")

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
