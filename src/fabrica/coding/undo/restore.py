"""Putting files back as they were. It can be repeated, so one that was cut short is finished by the next."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import Contents, UndoError, blob_id
from fabrica.coding.undo.index import FOLDER
from fabrica.core.text import some_of
from fabrica.system.files import keep_owner

_UNFINISHED = ".fabrica-undo.tmp"  # a fixed name, so that the next attempt clears it away


@dataclass(frozen=True)
class Restored:
    """What an undo or a redo did. Paths go from `root`; those in added folders are absolute."""

    root: Path
    is_redo: bool = False
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    contested: list[str] = field(default_factory=list)  # those of the above that may have held the user's own work
    kept: list[str] = field(default_factory=list)  # left as they are, at the user's wish
    lost: list[str] = field(default_factory=list)  # changed by the turn, and not taken back; a folder ends in a slash
    aside: list[str] = field(default_factory=list)  # they have more versions, which redo gives if it is given the path
    failures: dict[str, str] = field(default_factory=dict)  # path -> cause
    undated: list[str] = field(default_factory=list)  # left by a rewind, since version 1 did not note the prompt

    @property
    def files(self) -> list[str]:
        return sorted([*self.restored, *self.removed])

    @property
    def error(self) -> str | None:
        if not self.failures:
            return None
        causes = [f"{path} ({cause})" for path, cause in self.failures.items()]
        again = "redo them by name" if self.is_redo else "undo again"
        return f"Some files could not be put back: {some_of(causes, limit=30)}. Mend the cause, and {again}."


class Swap:
    """Giving paths their `wanted` versions. Constructing it keeps what they hold now, as `after` in `replaced`."""

    def __init__(self, root: Path, wanted: Mapping[str, Version | None], store: Contents, contested: set[str]) -> None:
        self._root = root
        self._wanted = wanted
        self._stamps = {root / path: _file_stamp(root / path) for path in wanted}
        self._failures: dict[str, str] = {}
        self.replaced: list[Change] = []
        for path, version in sorted(wanted.items()):
            if current_version(root / path) == version:
                continue
            now = current_version(root / path, store.add_only_copy)
            if now and now.blob is None:
                self._failures[path] = "it cannot be read, so it could not be had back"
            else:
                self.replaced.append(Change(path, version, now, path in contested))

    def others(self, versions: Iterable[tuple[str, Version | None]]) -> list[Change]:
        """Those of `versions` that will be neither on disk nor in `replaced`."""
        held = {(change.path, change.after) for change in self.replaced}
        others = []
        for path, version in dict.fromkeys(versions):
            if version and version.blob and (path, version) not in held:
                on_disk = self._wanted[path] if path in self._wanted else current_version(self._root / path)
                if version != on_disk:
                    others.append(Change(path, on_disk, version, doubtful=True))
        return others

    def perform(self, contents: Contents) -> Restored:
        """Write the wanted versions from `contents`. A file that has been saved since it was kept is left alone."""
        wanted = {change.path: change.before for change in self.replaced}
        wanted = _read_only_folders(self._root, wanted) | wanted
        outermost_first = sorted(wanted.items())
        self._attempt(_unlock_folder, outermost_first)
        self._attempt(self._clear, reversed(outermost_first))
        self._attempt(partial(self._write, contents), outermost_first)
        self._attempt(_set_folder_mode, reversed(outermost_first))
        files = [change for change in self.replaced if not change.is_of_folder and change.path not in self._failures]
        return Restored(
            self._root,
            restored=[change.path for change in files if change.before],
            removed=[change.path for change in files if not change.before],
            contested=[change.path for change in files if change.doubtful],
            failures=self._failures,
        )

    def _attempt(
        self, step: Callable[[Path, Version | None], None], versions: Iterable[tuple[str, Version | None]]
    ) -> None:
        for path, version in versions:
            try:
                if path not in self._failures:
                    step(self._root / path, version)
            except OSError as error:
                self._failures[path] = str(error.strerror)
            except UndoError as error:
                self._failures[path] = str(error)

    def _clear(self, location: Path, wanted: Version | None) -> None:
        """Remove what should not be there, or cannot simply be replaced."""
        if _is_folder(location):
            if wanted is None or not wanted.is_folder:
                _remove_folder(location, is_in_the_way=wanted is not None)
        elif _exists(location) and (wanted is None or wanted.is_folder):
            self._require_unchanged(location)
            location.unlink()

    def _write(self, contents: Contents, location: Path, version: Version | None) -> None:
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
            self._require_unchanged(location)
            unfinished.replace(location)
        finally:
            unfinished.unlink(missing_ok=True)

    def _require_unchanged(self, location: Path) -> None:
        if _file_stamp(location) not in (None, self._stamps[location]):
            raise UndoError("it was changed just now")


def current_version(location: Path, blob_of: Callable[[Path], str | None] = blob_id) -> Version | None:
    if not _exists(location):
        return None
    mode = location.lstat().st_mode
    return Version(mode, FOLDER if stat.S_ISDIR(mode) else blob_of(location))


def _file_stamp(location: Path) -> int | None:
    """A number that changes when the file does. None if there is no file, or a folder."""
    if not _exists(location) or _is_folder(location):
        return None
    status = location.lstat()
    return hash((status.st_ino, status.st_mtime_ns, status.st_size))


def _read_only_folders(root: Path, paths: Iterable[str]) -> dict[str, Version | None]:
    """Those that hold one of `paths`, as they are now. They are unlocked while their files are replaced."""
    folders = {os.path.dirname(path) for path in paths}
    locked = [folder for folder in folders if _is_folder(root / folder) and not os.access(root / folder, os.W_OK)]
    return {folder: current_version(root / folder) for folder in locked}


def _unlock_folder(location: Path, _wanted: Version | None) -> None:
    if _is_folder(location):
        location.chmod(stat.S_IMODE(location.lstat().st_mode) | stat.S_IRWXU)


def _remove_folder(location: Path, *, is_in_the_way: bool) -> None:
    """One that holds files which are not the turn's stays. That is a failure only if a file must take its place."""
    try:
        location.rmdir()
    except OSError as error:
        if is_in_the_way or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def _set_folder_mode(location: Path, wanted: Version | None) -> None:
    if wanted and wanted.is_folder and _is_folder(location):
        location.chmod(stat.S_IMODE(wanted.mode))


def _exists(location: Path) -> bool:
    return _is_reached_directly(location) and os.path.lexists(location)


def _is_folder(location: Path) -> bool:
    return _is_reached_directly(location) and os.path.isdir(location) and not os.path.islink(location)


def _is_reached_directly(location: Path) -> bool:
    """Nothing is read or written through a link, which could lead out of the workspace."""
    return os.path.realpath(location.parent) == str(location.parent)
