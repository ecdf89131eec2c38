"""Looking at every file of a workspace, and keeping the contents of those that are new or changed."""

import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Protocol

from fabrica.coding.undo.contents import UndoError
from fabrica.core.threads import is_abandoned
from fabrica.system import paths
from fabrica.tools.files.ignore import IgnoreRules

MAX_FILES = 300_000
MAX_FILE_BYTES = 32 * 2**20
MAX_NEW_BYTES = 4 * 2**30  # of the files that one snapshot has to read
CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file system
FOLDER = ""  # in the place of a blob
_STAMPED = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


class Entry(NamedTuple):
    """A file, link or folder. `blob` is None if its content is not kept, as when it is ignored or secret.

    `stamp` sums up the file's status. While that stays the same, the file is not read again; 0 matches no status.
    """

    mode: int
    blob: str | None
    stamp: int = 0


Files = dict[str, Entry]  # by path from the workspace's root
Listing = dict[str, os.stat_result]  # by name


class Known(Protocol):
    """The last snapshot. A folder is named by its path and a slash, and the root by the empty string."""

    def folder_stamps(self) -> dict[str, int]: ...

    def entries_of(self, folder: str) -> Files: ...


@dataclass
class Scan:
    """The folders in which something may have changed: their entries then and now, and their new stamps."""

    old: Files = field(default_factory=dict)
    new: Files = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # folders that are no longer there, or no longer entered


class Scanner:
    """Compares a workspace with its last snapshot. A folder whose stamp is the same costs only the system calls."""

    def __init__(self, root: Path, known: Known, is_withheld: Callable[[str], bool]) -> None:
        self._root = os.path.join(root, "")
        self._known = known
        self._is_withheld = is_withheld
        self._recently = time.time_ns() - CLOCK_TICK_NS
        self._scan = Scan()
        self._unread: Listing = {}

    def scan(self, keep: Callable[[str, int], str | None]) -> Scan:
        """`keep(path, stamp)` is called for each file that is new or changed, and gives its blob."""
        self._walk()
        if sum(status.st_size for status in self._unread.values()) > MAX_NEW_BYTES:
            raise _too_large(f"{MAX_NEW_BYTES >> 30} GiB")
        for path, status in self._unread.items():
            _stop_if_abandoned()
            stamp = _stamp([status])
            blob = keep(path, stamp)
            self._scan.new[path] = Entry(status.st_mode, blob, stamp if blob and self._is_settled([status]) else 0)
        return self._scan

    def _walk(self) -> None:
        unvisited = self._known.folder_stamps()
        pending = [("", IgnoreRules.at(Path(self._root), Path()) or IgnoreRules(), 0)]
        count = 0
        while pending:
            _stop_if_abandoned()
            folder, rules, rules_stamp = pending.pop()
            itself, listing = _list(self._root + folder)
            if (count := count + len(listing)) > MAX_FILES:
                raise _too_large(f"{MAX_FILES:,} files")
            if ignore_file := listing.get(".gitignore"):
                rules = rules.entering(self._root + folder)
                rules_stamp = _stamp([ignore_file], rules_stamp)
            statuses = [itself, *listing.values()]
            stamp = _stamp(statuses, rules_stamp)
            subfolders = [folder + name for name, status in listing.items() if stat.S_ISDIR(status.st_mode)]
            if unvisited.pop(folder, 0) == stamp:
                entered = [path for path in subfolders if f"{path}/" in unvisited]
            else:
                self._scan.stamps[folder] = stamp if self._is_settled(statuses) else 0
                self._examine(folder, listing, rules)
                entered = [path for path in subfolders if self._scan.new[path].blob == FOLDER]
            pending += [(f"{path}/", rules, rules_stamp) for path in entered]
        self._scan.gone = set(unvisited)
        for folder in unvisited:
            self._scan.old |= self._known.entries_of(folder)

    def _examine(self, folder: str, listing: Listing, rules: IgnoreRules) -> None:
        known = self._known.entries_of(folder)
        self._scan.old |= known
        for name, status in listing.items():
            path = folder + name
            entry = known.get(path)
            if entry and entry.stamp == _stamp([status]):
                self._scan.new[path] = entry
            elif name.casefold() == ".git":
                self._scan.new[path] = Entry(status.st_mode, None)
            elif stat.S_ISDIR(status.st_mode):
                self._scan.new[path] = Entry(status.st_mode, FOLDER if self._may_enter(path, rules) else None)
            elif _can_keep(status) and self._may_keep(path, entry, rules):
                self._unread[path] = status
            else:
                self._scan.new[path] = Entry(status.st_mode, None)

    def _may_enter(self, path: str, rules: IgnoreRules) -> bool:
        location = self._root + path
        if rules.ignores(location, is_folder=True) or self._is_withheld(f"{path}/"):
            return False
        return os.access(location, os.R_OK | os.X_OK) and not paths.is_placeholder(Path(location))

    def _may_keep(self, path: str, entry: Entry | None, rules: IgnoreRules) -> bool:
        if self._is_withheld(path):
            return False
        is_tracked = bool(entry and entry.blob)  # as in Git, a rule that comes later does not ignore it
        return is_tracked or not rules.ignores(self._root + path, is_folder=False)

    def _is_settled(self, statuses: Sequence[os.stat_result]) -> bool:
        """A file that changes again within the same tick of the clock would keep its stamp."""
        return all(status.st_ctime_ns < self._recently for status in statuses)


def read_content(path: str | Path) -> bytes | None:
    """A file's bytes, or a link's target. None if it cannot be read, or is too large to keep."""
    try:
        if os.path.islink(path):
            return os.fsencode(os.readlink(path))
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read() if _can_keep(os.fstat(file.fileno())) else None
    except OSError:
        return None


def _list(folder: str) -> tuple[os.stat_result, Listing]:
    """The status of the folder itself, and of all that it holds."""
    listing = {}
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        itself = os.fstat(descriptor)
        for name in os.listdir(descriptor):
            try:
                listing[name] = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:  # it was removed a moment ago
                continue
    finally:
        os.close(descriptor)
    return itself, listing


def _stamp(statuses: Sequence[os.stat_result], seed: int = 0) -> int:
    """Unlike that of text, the hash of numbers is the same in every process."""
    return hash((seed, *map(_STAMPED, statuses)))


def _can_keep(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES)


def _stop_if_abandoned() -> None:
    if is_abandoned():
        raise UndoError("The snapshot was stopped.")


def _too_large(limit: str) -> UndoError:
    return UndoError(f"The workspace holds over {limit}. Name a smaller folder, or add to its .gitignore.")
