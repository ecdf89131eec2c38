"""Putting files back as they were. It can be repeated, so one that was cut short is finished by the next."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import Contents, UndoError, blob_id
from fabrica.coding.undo.scan import FOLDER, read_content
from fabrica.system.files import keep_owner

_UNFINISHED = ".fabrica-undo.tmp"  # a fixed name, so that the next attempt clears it away


def current_version(root: Path, path: str) -> Version | None:
    location = root / path
    if not _is_reached_directly(location) or not os.path.lexists(location):
        return None
    mode = location.lstat().st_mode
    if stat.S_ISDIR(mode):
        return Version(mode, FOLDER)
    data = read_content(location)
    return Version(mode, None if data is None else blob_id(data))


def restore(root: Path, changes: Sequence[Change], contents: Contents) -> dict[str, str]:
    """Give each path its version from before. Returns the paths for which that failed, each with the cause."""
    failures: dict[str, str] = {}

    def attempt(step: Callable[[Path, Version | None], None], change: Change) -> None:
        try:
            if change.path not in failures:
                step(root / change.path, change.before)
        except OSError as error:
            failures[change.path] = str(error.strerror)
        except UndoError as error:
            failures[change.path] = str(error)

    def write(location: Path, version: Version | None) -> None:
        if version:
            _write(location, version, contents)

    outermost_first = sorted(changes, key=lambda change: change.path)
    for change in outermost_first:
        attempt(_unlock_folder, change)
    for change in reversed(outermost_first):
        attempt(_clear, change)
    for change in outermost_first:
        attempt(write, change)
    for change in reversed(outermost_first):
        attempt(_set_folder_mode, change)
    return failures


def _unlock_folder(location: Path, _wanted: Version | None) -> None:
    if _is_folder(location):
        location.chmod(stat.S_IMODE(location.lstat().st_mode) | stat.S_IRWXU)


def _clear(location: Path, wanted: Version | None) -> None:
    """Remove what should not be there, or cannot simply be replaced."""
    if not _is_reached_directly(location) or not os.path.lexists(location):
        return
    if not _is_folder(location):
        if wanted is None or wanted.is_folder:
            location.unlink()
    elif wanted is None or not wanted.is_folder:
        try:
            location.rmdir()
        except OSError as error:
            if wanted or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # it holds files that are not the turn's
                raise


def _write(location: Path, version: Version, contents: Contents) -> None:
    if not _is_reached_directly(location):
        raise UndoError("one of its folders is now a link")
    location.parent.mkdir(parents=True, exist_ok=True)
    if version.is_folder:
        location.mkdir(mode=0o700, exist_ok=True)
        return
    assert version.blob
    data = contents.read(version.blob)
    unfinished = location.with_name(_UNFINISHED)
    unfinished.unlink(missing_ok=True)
    try:
        if stat.S_ISLNK(version.mode):
            unfinished.symlink_to(os.fsdecode(data))
        else:
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
            if os.path.lexists(location):
                keep_owner(unfinished, location.lstat())
            unfinished.chmod(stat.S_IMODE(version.mode))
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
