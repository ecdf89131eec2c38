"""What differs between two snapshots, and how the changes of several steps add up."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fabrica.coding.undo.scan import Entry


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

    `doubtful` says that taking it back may lose something that is not the agent's work, so the user is asked first.
    """

    path: str
    before: Version | None
    after: Version | None
    doubtful: bool = False

    @property
    def is_of_folder(self) -> bool:
        return all(version.is_folder for version in (self.before, self.after) if version)


def changes_between(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> list[Change]:
    """The changes that the snapshots hold enough of to take back."""
    differing = [path for path in {**old, **new} if _version(old.get(path)) != _version(new.get(path))]
    candidates = [Change(path, _version(old.get(path)), _version(new.get(path))) for path in differing]
    changes = [change for change in candidates if _can_be_undone(change, old, new)]
    # A new folder of nothing but ignored files, such as a test runner's cache, is no change to the project.
    caches = {os.path.dirname(change.path) for change in candidates}
    caches -= {os.path.dirname(change.path) for change in changes}
    return [change for change in changes if change.before or change.path not in caches]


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
    return [change for _, change in sorted(by_path.items()) if change.before != change.after]


def parents(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path


def _can_be_undone(change: Change, old: Mapping[str, Entry], new: Mapping[str, Entry]) -> bool:
    before, after = change.before, change.after
    if before and after and change.is_of_folder:
        return before.mode != after.mode
    if before is None:
        return after is not None and after.blob is not None and not _is_out_of_sight(change.path, old)
    if after is None and _is_out_of_sight(change.path, new):
        return False
    return before.blob is not None and before != after


def _is_out_of_sight(path: str, files: Mapping[str, Entry]) -> bool:
    """Whether the snapshot did not enter a folder above it. An edit to .gitignore creates and deletes nothing."""
    folders = filter(None, map(files.get, parents(path)))
    return any(folder.blob is None and stat.S_ISDIR(folder.mode) for folder in folders)


def _version(entry: Entry | None) -> Version | None:
    return Version(entry.mode, entry.blob) if entry else None
