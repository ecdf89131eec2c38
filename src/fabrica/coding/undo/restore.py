"""Putting files back as they were. It can be repeated, so one that was cut short is finished by the next."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from fabrica.coding.undo.changes import Version
from fabrica.coding.undo.contents import Contents, UndoError, blob_id
from fabrica.coding.undo.scan import FOLDER
from fabrica.system.files import keep_owner

_UNFINISHED = ".fabrica-undo.tmp"  # a fixed name, so that the next attempt clears it away


def current_version(location: Path, blob_of: Callable[[Path], str | None] = blob_id) -> Version | None:
    if not _is_reached_directly(location) or not os.path.lexists(location):
        return None
    mode = location.lstat().st_mode
    return Version(mode, FOLDER if stat.S_ISDIR(mode) else blob_of(location))


def file_stamp(location: Path) -> int | None:
    """A number that changes when the file does. None if there is no file, or a folder."""
    if not _is_reached_directly(location) or not os.path.lexists(location) or _is_folder(location):
        return None
    status = location.lstat()
    return hash((status.st_ino, status.st_mtime_ns, status.st_size))


def restore(
    root: Path, wanted: Mapping[str, Version | None], stamps: Mapping[str, int | None], contents: Contents
) -> dict[str, str]:
    """Give each path its version. Returns the paths for which that failed, each with the cause.

    `stamps` are from when the present contents were kept. A file that has been saved since then is left alone.
    """
    failures: dict[str, str] = {}

    def attempt(step: Callable[[Path, Version | None], None], paths: Iterable[str]) -> None:
        for path in paths:
            try:
                if path not in failures:
                    step(root / path, wanted[path])
            except OSError as error:
                failures[path] = str(error.strerror)
            except UndoError as error:
                failures[path] = str(error)

    def check(location: Path) -> None:
        if file_stamp(location) not in (None, stamp_at[location]):
            raise UndoError("it was changed just now")

    wanted = {**_read_only_folders(root, wanted), **wanted}
    stamp_at = {root / path: stamp for path, stamp in stamps.items()}
    outermost_first = sorted(wanted)
    attempt(_unlock_folder, outermost_first)
    attempt(partial(_clear, check), reversed(outermost_first))
    attempt(partial(_write, contents, check), outermost_first)
    attempt(_set_folder_mode, reversed(outermost_first))
    return failures


def _read_only_folders(root: Path, paths: Iterable[str]) -> dict[str, Version | None]:
    """Those that hold one of `paths`, as they are now. They are unlocked while their files are replaced."""
    folders = {os.path.dirname(path) for path in paths}
    locked = [folder for folder in folders if _is_folder(root / folder) and not os.access(root / folder, os.W_OK)]
    return {folder: current_version(root / folder) for folder in locked}


def _unlock_folder(location: Path, _wanted: Version | None) -> None:
    if _is_folder(location):
        location.chmod(stat.S_IMODE(location.lstat().st_mode) | stat.S_IRWXU)


def _clear(check: Callable[[Path], None], location: Path, wanted: Version | None) -> None:
    """Remove what should not be there, or cannot simply be replaced."""
    if not _is_reached_directly(location) or not os.path.lexists(location):
        return
    if not _is_folder(location):
        if wanted is None or wanted.is_folder:
            check(location)
            location.unlink()
    elif wanted is None or not wanted.is_folder:
        try:
            location.rmdir()
        except OSError as error:
            if wanted or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # it holds files that are not the turn's
                raise


def _write(contents: Contents, check: Callable[[Path], None], location: Path, version: Version | None) -> None:
    if version is None:
        return
    if not _is_reached_directly(location):
        raise UndoError("one of its folders is now a link")
    location.parent.mkdir(parents=True, exist_ok=True)
    if version.is_folder:
        location.mkdir(mode=0o700, exist_ok=True)
        return
    assert version.blob
    pieces = contents.read(version.blob)
    unfinished = location.with_name(_UNFINISHED)
    unfinished.unlink(missing_ok=True)
    try:
        if stat.S_ISLNK(version.mode):
            unfinished.symlink_to(os.fsdecode(b"".join(pieces)))
        else:
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.writelines(pieces)
            if os.path.lexists(location):
                keep_owner(unfinished, location.lstat())
            unfinished.chmod(stat.S_IMODE(version.mode))
        check(location)
        unfinished.replace(location)
    finally:
        unfinished.unlink(missing_ok=True)


def _set_folder_mode(location: Path, wanted: Version | None) -> None:
    if wanted and wanted.is_folder and _is_folder(location):
        location.chmod(stat.S_IMODE(wanted.mode))


def _is_folder(location: Path) -> bool:
    return _is_reached_directly(location) and os.path.isdir(location) and not os.path.islink(location)


def _is_reached_directly(location: Path) -> bool:
    """Nothing is read or written through a link, which could lead out of the workspace."""
    return os.path.realpath(location.parent) == str(location.parent)
