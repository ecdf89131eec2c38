"""Which files a snapshot keeps: all but dependencies, build output, caches, logins and very large untracked files."""

import os
import stat
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

from fabrica.system import paths
from fabrica.system.exclusions import settings_for
from fabrica.system.sandbox.enclosure import enclosures_folder
from fabrica.system.secret_paths import private_paths
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings
from fabrica.tools.files.ignore import IgnoreRules
from fabrica.tools.shell.repositories import Repository

MAX_FILE_BYTES = 64 * 2**20  # of a file that Git does not track
MAX_IGNORED_FILES = 20_000  # in one ignored folder
_MAX_DATED_FILES = 200_000  # in one folder that is not entered
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".vite"})
_DEPENDENCIES = frozenset({"node_modules", "bower_components", "site-packages", ".pnpm-store", ".tox", ".nox"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_BUILDS_IF_IGNORED = frozenset(
    {"build", "_build", "dist", "target", "obj", "vendor", "Pods", "DerivedData", "htmlcov"}
    | {".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".gradle", ".terraform", ".dart_tool"}
)


@dataclass
class Place:
    """A folder on the way through the workspace. `rules` are those in force inside it."""

    location: str  # absolute, with a slash at the end
    rules: IgnoreRules
    parent: "Place | None" = None

    @cached_property
    def kind(self) -> Literal["project", "ignored", "generated"]:
        if self.parent is None:
            return "project"
        folder = self.location.removesuffix("/")
        name = os.path.basename(folder)
        if self.parent.kind == "generated" or name in _DEPENDENCIES or name in CACHES:
            return "generated"
        if any(os.path.lexists(self.location + mark) for mark in _ENVIRONMENT_MARKS):
            return "generated"
        if self.parent.kind == "ignored":
            return "ignored"
        if not self.parent.rules.ignores(folder, is_folder=True):
            return "project"
        return "generated" if name in _BUILDS_IF_IGNORED else "ignored"

    def tracks(self, name: str) -> bool:
        """Whether Git tracks this file or, for a name that ends in a slash, any file in this folder."""
        if self._repository is None:
            return False
        tracked = _tracked_files(self._repository, index_stamp(self._repository))
        path = (self.location + name).removeprefix(os.path.join(self._repository.top, ""))
        at = bisect_left(tracked, path)
        return at < len(tracked) and (tracked[at].startswith(path) if name.endswith("/") else tracked[at] == path)

    @cached_property
    def _repository(self) -> Repository | None:
        if self.parent is None or os.path.lexists(f"{self.location}.git"):
            return Repository.around(Path(self.location))
        return self.parent._repository


class Coverage:
    """Secret and excluded files are copied only when a program is about to run that can reach them.

    That is all of them `with_secrets`, and else those that the user has opened to the sandbox.
    """

    def __init__(self, root: Path, settings: Settings | None, store: Path, *, with_secrets: bool = False) -> None:
        settings = settings_for(root, settings)
        self._secret_files = SecretFiles(root, settings)
        self._private = {str(path) for path in (*private_paths(settings), os.path.realpath(store), enclosures_folder())}
        self._with_secrets = with_secrets
        self._opened = paths.resolved(settings.sandbox_paths)
        opened_stamp = zlib.crc32(os.fsencode("\0".join(self._opened)))
        # While it holds, so do the answers.
        self.stamp = hash((index_stamp(Repository.around(root)), with_secrets, opened_stamp))

    def overlooks(self, place: Place, name: str, status: os.stat_result) -> bool:
        """Whether this is no part of the project, so that a change to it is not even named."""
        if place.location + name in self._private or (name.casefold() == ".git" and place.parent is None):
            return True
        if not stat.S_ISDIR(status.st_mode):
            return not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode))
        if name in CACHES:
            return not place.tracks(f"{name}/")
        return paths.is_placeholder(Path(place.location, name))

    def enters(self, place: Place, name: str, *, entered_before: bool) -> bool:
        folder = Place(f"{place.location}{name}/", place.rules, place)
        if name.casefold() == ".git" or not os.access(folder.location, os.R_OK | os.X_OK):
            return False
        if folder.kind == "generated":
            return place.tracks(f"{name}/")
        if folder.kind == "ignored" and place.kind == "project" and not entered_before:
            is_large = any(islice(files_below(folder.location, _DEPENDENCIES), MAX_IGNORED_FILES, None))
            return not is_large or place.tracks(f"{name}/")
        return True

    def keeps(self, place: Place, name: str, status: os.stat_result, *, kept_before: bool) -> bool:
        location = place.location + name
        is_secret = not stat.S_ISLNK(status.st_mode) and location in self._secret_files  # a link holds only a path
        if name.casefold() == ".git" or (is_secret and self._secret_files.is_login(location)):
            return False
        is_withheld = is_secret and not (self._with_secrets or kept_before or location in self._opened)
        if is_withheld or place.kind == "generated" or status.st_size > MAX_FILE_BYTES:
            return place.tracks(name)
        return True


def files_below(folder: str, passed_over: frozenset[str]) -> Iterator[os.DirEntry[str]]:
    """The files, links and folders below `folder`, but for caches and what is in folders named in `passed_over`."""
    pending = [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.name in CACHES or entry.name in passed_over:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    yield entry
        except OSError:
            continue


def was_written(folder: str, spans: Sequence[tuple[int, int]]) -> bool:
    """Whether anything in a folder that snapshots do not enter has a date within one of these spans of time."""

    def is_within(path: str) -> bool:
        try:
            written = os.lstat(path).st_mtime_ns
        except OSError:
            return False
        return any(start <= written <= end for start, end in spans)

    def has_changed(path: str) -> bool:
        """Making a cache also dates the folder that holds it."""
        return is_within(path) and not any(is_within(f"{path}/{name}") for name in CACHES)

    entries = islice(files_below(folder, frozenset()), _MAX_DATED_FILES)
    return has_changed(folder) or any(has_changed(entry.path) for entry in entries)


def index_stamp(repository: Repository | None) -> int:
    """A number that changes when the set of tracked files does."""
    if repository is None or not (index := repository.git_folder / "index").exists():
        return 0
    status = index.stat()
    return hash((status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=16)
def _tracked_files(repository: Repository, stamp: int) -> list[str]:
    return sorted(os.fsdecode(repository.read("ls-files", "-z")).split("\0")[:-1]) if stamp else []
