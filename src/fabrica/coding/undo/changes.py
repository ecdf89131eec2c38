"""What differs between two snapshots, and how the changes of several steps add up."""

import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fabrica.coding.undo.index import Entry


class Version(NamedTuple):
    """A path's type, permissions and content. `blob` is as in `Entry`."""

    mode: int
    blob: str | None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True)
class Change:
    """One path before and after. None means that it did not exist.

    `doubtful` says that the change may be the user's own, as when it was made while a command ran.
    """

    path: str
    before: Version | None
    after: Version | None
    doubtful: bool = False

    @classmethod
    def somewhere_in(cls, folder: str) -> "Change":
        """A change inside a folder whose files are not kept."""
        unknown = Version(stat.S_IFDIR, None)
        return cls(folder, unknown, unknown)

    @property
    def is_of_folder(self) -> bool:
        return all(version.is_folder for version in (self.before, self.after) if version)

    @property
    def is_lost(self) -> bool:
        """Whether too little is kept to take it back. A new file that is not kept stays: it may have been moved."""
        if self.is_of_folder and self.after and self.after.blob is None:  # no snapshot saw what is in it now
            return True
        first = self.before or self.after
        return first is not None and first.blob is None

    @property
    def name(self) -> str:
        return f"{self.path}/" if self.is_of_folder else self.path


def changes_between(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> Iterator[Change]:
    """What differs between two snapshots. Nothing tells who made these changes, so all are doubtful."""
    for path in {**old, **new}:
        if _differs(path, old, new):
            yield Change(path, _version(old.get(path)), _version(new.get(path)), doubtful=True)


def combined(changes: Iterable[Change]) -> list[Change]:
    """One change a path, from changes in the order in which they were made."""
    by_path: dict[str, Change] = {}
    for change in changes:
        if first := by_path.get(change.path):
            edited_between = first.after != change.before
            doubtful = first.doubtful or change.doubtful or edited_between
            by_path[change.path] = Change(change.path, first.before, change.after, doubtful)
        else:
            by_path[change.path] = change
    return [change for _, change in sorted(by_path.items()) if change.before != change.after or change.is_lost]


def users_versions(changes: Iterable[Change]) -> Iterator[tuple[str, Version | None]]:
    """The versions that the user may have written along the way, and that `combined` passes over."""
    latest: dict[str, Version | None] = {}
    for change in changes:
        if latest.get(change.path, change.before) != change.before:
            yield change.path, change.before
        if change.doubtful:
            yield change.path, change.after
        latest[change.path] = change.after


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _differs(path: str, old: Mapping[str, Entry], new: Mapping[str, Entry]) -> bool:
    before = old.get(path)
    after = new.get(path)
    if before is None:
        return not _is_out_of_sight(path, old)
    if after is None:
        return not _is_out_of_sight(path, new)
    if stat.S_ISDIR(before.mode) and stat.S_ISDIR(after.mode):
        return before.mode != after.mode
    if before.blob is None:
        return before.stamp != after.stamp
    return (before.mode, before.blob) != (after.mode, after.blob)


def _is_out_of_sight(path: str, files: Mapping[str, Entry]) -> bool:
    """Whether the snapshot did not enter a folder above it. An edit to .gitignore creates and deletes nothing."""
    folders = filter(None, map(files.get, parents(path)))
    return any(folder.blob is None and stat.S_ISDIR(folder.mode) for folder in folders)


def _version(entry: Entry | None) -> Version | None:
    return Version(entry.mode, entry.blob) if entry else None
