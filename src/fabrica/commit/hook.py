"""The prepare-commit-msg hook: putting it in place, and what it does when git calls it."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from fabrica.commit.errors import CommitError
from fabrica.git.repository import Repository
from fabrica.system.files import read_bytes, write_atomic

_HEAD = """#!/bin/sh
# Written by `fabrica git-hook install`, version 1.
case "$2" in "" | template) ;; *) exit 0 ;; esac
"""
_TAIL = ' -- "$@" ||\n  echo "Warning: Fabrica wrote no message. Write one yourself." >&2\n'
_OURS = re.compile(f"{re.escape(_HEAD)}[^\n]*{re.escape(_TAIL)}")
_NAME = "prepare-commit-msg"
_PYTHON_KEY = "fabrica.python"
_MAX_HOOK_BYTES = 2**16
_MAX_MESSAGE_FILE_BYTES = 2**28  # under `commit --verbose` it holds the whole diff
_log = logging.getLogger("fabrica")


def install(repository: Repository, options: Sequence[str] = ()) -> Path:
    path, is_husky = _place(repository)
    # -P: a folder named `fabrica` in the repository must not be what runs.
    arguments = shlex.join(["-P", "-m", "fabrica", "git-hook", "run", *options])
    command = f"{shlex.quote(sys.executable)} {arguments}"
    is_shared = is_husky or not path.is_relative_to(_common_git_folder(repository))
    if is_shared:
        # A team or other repositories share this file. The path stays in this clone's settings, so only it is sent.
        command = f'[ -z "$(git config {_PYTHON_KEY})" ] || "$(git config {_PYTHON_KEY})" {arguments}'
        repository.read("config", "--local", _PYTHON_KEY, sys.executable)
    if is_husky and not (path.parent / "_" / path.name).exists():
        _log.warning("Husky is not set up in this checkout. Run `npx husky`.")
    if os.path.lexists(path) and not _is_ours(path):
        if is_shared and _PYTHON_KEY.encode() in read_bytes(path, max_bytes=_MAX_HOOK_BYTES):
            return path  # it has our line already
        raise CommitError(
            f"{path} is someone else's hook, and is left alone. Add this line to it, above any `exit` or `exec` "
            f'(or to the settings of the tool that writes it):\n{command} -- "$@" || true',
            code="foreign_hook",
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, os.fsencode(_HEAD + command + _TAIL), mode=0o755)
    except OSError as error:
        raise CommitError(
            f"Cannot write {path}: {error.strerror}. Check `git config core.hooksPath`.", code="hook_not_written"
        ) from None
    return path


def uninstall(repository: Repository) -> Path | None:
    """The hook that was removed, if there was one."""
    path, _ = _place(repository)
    if repository.line("config", "--local", _PYTHON_KEY, may_be_absent=True):
        repository.read("config", "--local", "--unset", _PYTHON_KEY)
    if not os.path.lexists(path):
        return None
    if not _is_ours(path):
        raise CommitError(f"{path} is someone else's hook, or was edited, and is left alone.", code="foreign_hook")
    path.unlink()
    return path


def wants_message(repository: Repository, file: Path, source: str | None) -> bool:
    """Only a commit that has no message yet gets one. A template that is all comments is no message."""
    if source not in (None, "", "template") or repository.unfinished_commit():
        return False
    if source != "template":
        return True
    comment = _comment_mark(repository)
    text = read_bytes(file, max_bytes=_MAX_MESSAGE_FILE_BYTES).decode("utf-8-sig", "replace")
    lines = text.partition(f"{comment} {'-' * 24} >8")[0].splitlines()
    return all(not line.strip() or line.startswith((comment, "Signed-off-by: ")) for line in lines)


def prefill(repository: Repository, file: Path, message: str) -> None:
    """Put `message` above what git wrote. A line that git would take for a comment is indented, so that it stays."""
    comment = _comment_mark(repository)
    text = "".join(f" {line}\n" if line.startswith(comment) else f"{line}\n" for line in message.split("\n"))
    encoding = repository.line("config", "i18n.commitEncoding", may_be_absent=True) or "utf-8"
    try:
        data = text.encode(encoding, "replace")
    except LookupError:
        data = text.encode()
    write_atomic(file, data + read_bytes(file, max_bytes=_MAX_MESSAGE_FILE_BYTES))


def _comment_mark(repository: Repository) -> str:
    marks = repository.line("config", "--get-regexp", r"^core\.comment(char|string)$", may_be_absent=True)
    mark = marks.rpartition("\n")[2].partition(" ")[2]
    return "#" if mark in ("", "auto") else mark


def _place(repository: Repository) -> tuple[Path, bool]:
    """The hook's file, and whether husky runs it. Husky rewrites its folder `_`, whose hooks call those above it."""
    folder = repository.git_path("hooks").resolve()
    is_husky = folder.name == "_" and (folder.parent.name == ".husky" or (folder / "husky.sh").exists())
    return (folder.parent if is_husky else folder) / _NAME, is_husky


def _common_git_folder(repository: Repository) -> Path:
    return (repository.folder / repository.line("rev-parse", "--git-common-dir")).resolve()


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_HOOK_BYTES:
        return False
    return bool(_OURS.fullmatch(os.fsdecode(path.read_bytes())))
