"""Files that Fabrica writes for the user and writes again later. What the user has changed in one is never lost."""

import hashlib
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fabrica.core.errors import FabricaError
from fabrica.system import paths
from fabrica.system.files import replacing


def file_digest(path: Path) -> str | None:
    """The SHA-256 of a file, or None if there is nothing in it to lose."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keep_copy(path: Path) -> None:
    """Copy `out.csv` to `out.edited.csv`, or to the first free name like it, and say so."""
    copy = path.with_stem(f"{path.stem}.edited")
    number = 1
    while os.path.lexists(copy):
        number += 1
        copy = path.with_stem(f"{path.stem}.edited-{number}")
    with path.open("rb") as source, replacing(copy, mode=stat.S_IMODE(path.stat().st_mode)) as target:
        shutil.copyfileobj(source, target)
    message = "%s may hold your own changes, so it is kept as %s before it is replaced."
    logging.getLogger("fabrica").warning(message, path.name, copy.name)


@contextmanager
def protecting(path: Path) -> Iterator[None]:
    """Wrap the writing of `path`. First it is copied, unless it is just as the last such block left it.

    The cache holds a digest of each such file. If that is lost, the only harm is a needless copy.
    """
    path = Path(os.path.realpath(path))
    record = paths.cache_dir() / "outputs-1" / hashlib.sha256(os.fsencode(path)).hexdigest()
    written = None
    with suppress(OSError, ValueError):
        written = record.read_text()
    try:
        if file_digest(path) not in (None, written):
            keep_copy(path)
    except OSError as error:
        message = f"Cannot keep a copy of {path}: {error.strerror}. It is unchanged. Move it away, and try again."
        raise FabricaError(message, code="output_error") from None
    yield
    with suppress(OSError):
        record.parent.mkdir(0o700, parents=True, exist_ok=True)
        record.write_text(file_digest(path) or "")
