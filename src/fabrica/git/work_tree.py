"""The files on disk, read without git's filters and without following a link."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fabrica.git.changes import (
    LINK,
    SNIFFED_BYTES,
    SUBMODULE,
    UNTRACKED,
    Change,
    decoded,
    fair_share,
    is_binary,
    start_of,
)
from fabrica.git.patch_reader import MAX_FILES, too_many_files
from fabrica.git.repository import MAX_DIFFED_BYTES, GitError, Repository
from fabrica.system.paths import is_repository

_SHA1_DIGITS = 40


def read_file(root: Path, path: str, limit: int) -> bytes | None:
    """Up to `limit` bytes, or None if there is no file to read. As in git, a link's content is its target's name."""
    file = root / path
    try:
        if os.path.realpath(file.parent) != str(file.parent):
            return None
        if file.is_symlink():
            return os.fsencode(os.readlink(file))
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            return stream.read(limit)
    except OSError:
        return None


def filtered(repository: Repository, paths: Sequence[str]) -> set[str]:
    """Those of `paths` that git would pass through a filter. It may be what encrypts them, so they stay home."""
    filters = repository.filters()
    if not filters or not paths:
        return set()
    names = b"".join(os.fsencode(path) + b"\0" for path in paths)
    values = repository.at_root().records("check-attr", "--stdin", "-z", "filter", stdin=names)[2::3]
    return {path for path, value in zip(paths, values, strict=True) if value in filters}


def untracked(repository: Repository, wanted: Callable[[Change], bool], per_file: int, total: int) -> list[Change]:
    """Each file that is neither tracked nor ignored, as an addition. The limits are in bytes, as for `PatchReader`."""
    paths = repository.at_root().records("ls-files", "-z", "--others", "--exclude-standard")
    if len(paths) > MAX_FILES:
        raise too_many_files()
    changes = []
    sizes = {}
    for path in paths:
        try:
            status = (repository.root / path).lstat()
        except OSError:  # it has gone since git listed it
            continue
        name = path.removesuffix("/")  # the mark of a repository inside this one
        change = Change("A", name, name, "000000", _mode(status.st_mode), "0", UNTRACKED)
        changes.append(change)
        if not stat.S_ISDIR(status.st_mode) and wanted(change):
            sizes[name] = status.st_size
    share = min(per_file, fair_share((size for size in sizes.values() if size <= MAX_DIFFED_BYTES), total))
    for change in changes:
        if change.path in sizes:
            _add_content(change, repository.root, sizes[change.path], share)
    return changes


def edited_submodules(repository: Repository) -> list[Change]:
    """Each submodule with uncommitted work of its own. If git were asked, it would run the submodule's filters."""
    if not (repository.root / ".gitmodules").is_file():
        return []
    records = repository.at_root().records("ls-files", "-z", "--stage")
    paths = dict.fromkeys(record.partition("\t")[2] for record in records if record.startswith(SUBMODULE))
    edited = [path for path in paths if _has_edits(repository.root / path, repository.timeout)]
    return [Change("M", path, path, SUBMODULE, SUBMODULE, "0", "edited") for path in edited]


def _has_edits(folder: Path, timeout: float) -> bool:
    if not is_repository(folder):  # it is not checked out
        return False
    try:
        submodule = Repository.open(folder, timeout, is_submodule=True).without_filters()
        return bool(submodule.read("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"))
    except GitError:
        return True  # so that it is named as not reviewed


def moved_from(root: Path, deleted: Collection[Change], added: Sequence[Change]) -> set[str]:
    """Those of `added` that hold what one of `deleted` held. Git sees no rename to a file that is untracked."""
    ids = {change.old_id for change in deleted}
    if not ids:
        return set()
    algorithm = "sha1" if len(min(ids)) == _SHA1_DIGITS else "sha256"
    moved = set()
    for change in added:
        data = read_file(root, change.path, MAX_DIFFED_BYTES)
        if data and hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data)).hexdigest() in ids:
            moved.add(change.path)
    return moved


def _mode(mode: int) -> str:
    if stat.S_ISDIR(mode):
        return SUBMODULE
    if stat.S_ISLNK(mode):
        return LINK
    return "100755" if mode & stat.S_IXUSR else "100644"


def _add_content(change: Change, root: Path, size: int, limit: int) -> None:
    if size > MAX_DIFFED_BYTES:
        change.binary = change.clipped = True
        return
    data = read_file(root, change.path, max(limit, SNIFFED_BYTES))
    if data is None:
        change.clipped = True
        return
    if is_binary(data):
        change.binary = True
        return
    text = decoded(data[:limit])
    change.clipped = size > limit
    if change.clipped:
        text = start_of(text, len(text))
    if not text:
        return
    lines = text.removesuffix("\n").split("\n")
    change.added = 0 if change.clipped else len(lines)
    change.hunks = f"@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)
