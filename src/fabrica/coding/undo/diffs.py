"""A turn's changes as a patch, and as a line for each file."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fabrica.coding.undo.changes import Change, Version
from fabrica.coding.undo.contents import MAX_DIFF_BYTES, Contents, Tree, UndoError


@dataclass(frozen=True)
class FileSummary:
    path: str
    status: str  # "created", "changed", "deleted" or "moved"
    added: int = 0  # lines
    removed: int = 0
    origin: str | None = None  # of a file that was moved


def patch(changes: Sequence[Change], contents: Contents) -> str:
    """In Git's format."""
    data = contents.diff(*_trees(changes), "--patch")
    text = data.decode(errors="replace")
    return text if len(data) < MAX_DIFF_BYTES else f"{text}\n[The diff is cut at {MAX_DIFF_BYTES >> 20} MiB.]\n"


def summaries(changes: Sequence[Change], contents: Contents) -> list[FileSummary]:
    """Of the files and links, in order of path."""
    by_path = {change.path: FileSummary(change.path, _status(change)) for change in changes if not change.is_of_folder}
    output = b""
    if by_path:
        with suppress(UndoError):  # without Git, the lines are not counted
            output = contents.diff(*_trees(changes), "--numstat", "-z")
    paths = {_in_tree(path): path for path in by_path}
    fields = iter(os.fsdecode(output).split("\0")[:-1])
    for field in fields:
        added, removed, name = field.split("\t", 2)
        counts = (0, 0) if added == "-" else (int(added), int(removed))  # a binary file has no lines
        if path := paths.get(name):
            by_path[path] = FileSummary(path, by_path[path].status, *counts)
        elif (origin := paths.get(next(fields, ""))) and (path := paths.get(next(fields, ""))):
            by_path[path] = FileSummary(path, "moved", *counts, origin)
            del by_path[origin]
    return list(by_path.values())


def _status(change: Change) -> str:
    if not change.before or change.before.is_folder:
        return "created"
    return "changed" if change.after and not change.after.is_folder else "deleted"


def _trees(changes: Sequence[Change]) -> tuple[Tree, Tree]:
    comparable = [change for change in changes if not change.after or change.after.blob is not None]
    before = _tree((change.path, change.before) for change in comparable)
    after = _tree((change.path, change.after) for change in comparable)
    return before, after


def _tree(versions: Iterable[tuple[str, Version | None]]) -> Tree:
    tree = {}
    for path, version in versions:
        if version and version.blob:
            tree[_in_tree(path)] = (_git_mode(version.mode), version.blob)
    return tree


def _in_tree(path: str) -> str:
    """A file in an added folder has an absolute path, which a tree cannot hold."""
    return path.removeprefix("/")


def _git_mode(mode: int) -> int:
    if stat.S_ISLNK(mode):
        return 0o120000
    return 0o100755 if mode & stat.S_IXUSR else 0o100644
