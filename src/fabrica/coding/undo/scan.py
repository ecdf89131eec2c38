"""Looking at every file of a workspace, and keeping the contents of those that are new or changed."""

import os
import stat
import time
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from fabrica.coding.undo.contents import Contents, UndoError
from fabrica.coding.undo.coverage import Coverage, Place
from fabrica.coding.undo.index import FOLDER, Entry, Index, Scan
from fabrica.core.threads import is_abandoned
from fabrica.tools.files.ignore import IgnoreRules

MAX_FILES = 300_000
MAX_NEW_BYTES = 2 * 2**30  # of the untracked files that one snapshot copies
CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file system
_STAMPED = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


Listing = dict[str, os.stat_result]  # by name


class TooManyFilesError(UndoError):
    pass


class Scanner:
    """Compares a workspace with its last snapshot. A folder whose stamp is the same costs only the system calls."""

    def __init__(self, root: Path, known: Index, coverage: Coverage) -> None:
        self._root = os.path.join(root, "")
        self._known = known
        self._coverage = coverage
        self._recently = time.time_ns() - CLOCK_TICK_NS
        self._scan = Scan()
        self._unread: list[tuple[Place, str, os.stat_result]] = []

    def scan(self, contents: Contents) -> Scan:
        self._walk()
        room = MAX_NEW_BYTES
        for place, name, status in sorted(self._unread, key=lambda each: each[2].st_size):
            _stop_if_abandoned()
            room -= status.st_size
            blob = contents.add(place.location + name) if room >= 0 or place.tracks(name) else None
            self._note_file((place.location + name).removeprefix(self._root), status, blob)
        return self._scan

    def _walk(self) -> None:
        unvisited = self._known.folder_stamps()
        pending = [(Place(self._root, IgnoreRules.at(Path(self._root), Path()) or IgnoreRules()), 0)]
        count = 0
        while pending:
            _stop_if_abandoned()
            place, rules_stamp = pending.pop()
            try:
                itself, listing = _list(place.location)
            except (FileNotFoundError, NotADirectoryError):  # it was removed a moment ago
                continue
            if (count := count + len(listing)) > MAX_FILES:
                raise TooManyFilesError(f"The workspace holds over {MAX_FILES:,} files. Name a smaller folder.")
            if ignore_file := listing.get(".gitignore"):
                place.rules = place.rules.entering(place.location)
                rules_stamp = _stamp([ignore_file], rules_stamp)
            for name in self._visit(place, itself, listing, rules_stamp, unvisited):
                pending.append((Place(f"{place.location}{name}/", place.rules, place), rules_stamp))
        self._scan.gone = set(unvisited)
        for folder in unvisited:
            self._scan.old |= self._known.entries_of(folder)

    def _visit(
        self, place: Place, itself: os.stat_result, listing: Listing, rules_stamp: int, unvisited: dict[str, int]
    ) -> list[str]:
        """Look at a folder's entries if they may have changed. Returns the names of the subfolders to enter."""
        folder = place.location.removeprefix(self._root)
        statuses = [itself, *listing.values()]
        stamp = _stamp(statuses, rules_stamp)
        stamp_if_partly_kept = stamp ^ self._coverage.stamp
        subfolders = [name for name, status in listing.items() if stat.S_ISDIR(status.st_mode)]
        if unvisited.pop(folder, 0) in (stamp, stamp_if_partly_kept):
            entered = {name for name in subfolders if f"{folder}{name}/" in unvisited}
        else:
            entered, is_all_kept = self._examine(place, folder, listing)
            stamp = stamp if is_all_kept else stamp_if_partly_kept
            self._scan.stamps[folder] = stamp if self._is_settled(statuses) else 0
        for name in subfolders:
            if name not in entered and name != ".git" and not self._coverage.overlooks(place, name, listing[name]):
                self._scan.closed.append(place.location + name)
        return list(entered)

    def _examine(self, place: Place, folder: str, listing: Listing) -> tuple[set[str], bool]:
        """Returns the subfolders to enter, and whether all else is kept."""
        known = self._known.entries_of(folder)
        self._scan.old |= known
        entered = set()
        is_all_kept = True
        for name, status in listing.items():
            path = folder + name
            entry = known.get(path)
            if entry and entry.blob and entry.stamp == _stamp([status]):
                self._scan.new[path] = entry
            elif self._coverage.overlooks(place, name, status):
                self._scan.old.pop(path, None)
            elif stat.S_ISDIR(status.st_mode):
                if self._coverage.enters(place, name, entered_before=bool(entry and entry.blob == FOLDER)):
                    entered.add(name)
                is_all_kept &= name in entered
                self._scan.new[path] = Entry(status.st_mode, FOLDER if name in entered else None)
            elif self._coverage.keeps(place, name, status, kept_before=bool(entry and entry.blob)):
                self._unread.append((place, name, status))
            else:
                is_all_kept = False
                self._note_file(path, status, None)
        return entered, is_all_kept

    def _note_file(self, path: str, status: os.stat_result, blob: str | None) -> None:
        stamp = _stamp([status])
        is_trusted = blob is None or self._is_settled([status])
        self._scan.new[path] = Entry(status.st_mode, blob, stamp if is_trusted else 0)
        if self._scan.old.get(path) == Entry(status.st_mode, None, stamp):  # it is unchanged, even if it is kept now
            self._scan.old[path] = self._scan.new[path]

    def _is_settled(self, statuses: Sequence[os.stat_result]) -> bool:
        """A file that changes again within the same tick of the clock would keep its stamp."""
        return all(status.st_ctime_ns < self._recently for status in statuses)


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


def _stop_if_abandoned() -> None:
    if is_abandoned():
        raise UndoError("The snapshot was stopped.")
