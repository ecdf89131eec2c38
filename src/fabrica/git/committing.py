"""The one call that changes a repository, and the guard against committing something else than was reviewed."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fabrica.git.changes import Change
from fabrica.git.diffs import Diffs
from fabrica.git.repository import GitError, Repository
from fabrica.git.selection import Selection
from fabrica.system.process import child_environment, search_path

_STDERR = 2


@dataclass(frozen=True)
class Snapshot:
    branch: str | None
    head: str | None
    selection: Selection
    content: str  # a digest of what is selected

    @classmethod
    def take(cls, diffs: Diffs, head: str | None, selection: Selection) -> tuple[Self, list[Change]]:
        """The snapshot, and the changes that it is of."""
        branch = diffs.repository.branch()
        changes = diffs.of(selection, patch=diffs.per_file > 0)
        digest = hashlib.sha256()
        for each in changes:
            content = _on_disk(diffs.repository.root / each.path) if selection.is_on_disk else each.id
            digest.update(ascii((each.status, each.old_path, each.path, each.mode, content)).encode())
        return cls(branch, head, selection, digest.hexdigest()), changes

    def require_current(self, repository: Repository) -> None:
        now, _ = self.take(Diffs(repository), repository.find_commit("HEAD"), self.selection)
        if (now.branch, now.head) != (self.branch, self.head):
            raise GitError("HEAD moved in the meantime, so nothing was committed.", code="head_changed")
        if now != self:
            what = "A tracked file" if self.selection.is_on_disk else "What is staged"
            raise GitError(f"{what} changed in the meantime, so nothing was committed.", code="index_changed")


def _on_disk(path: Path) -> str:
    """What stands for a file's content. Git gives no id to a file that is not staged."""
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def commit(repository: Repository, message: str, flags: Sequence[str] = ()) -> str:
    """Run `git commit` with these flags, and return the short hash.

    Git keeps the terminal and has no timeout, because hooks and signing may ask the user something.
    """
    with tempfile.TemporaryDirectory(prefix="fabrica-") as folder:
        file = Path(folder, "message")
        file.write_text(message + "\n", encoding="utf-8")
        options = ["--quiet", "--cleanup=verbatim", f"--file={file}", *flags]
        program = shutil.which("git", path=search_path()) or "git"  # only its hooks get the whole PATH
        command = [program, "-c", "i18n.commitEncoding=UTF-8", "commit", *options]
        with subprocess.Popen(command, cwd=repository.folder, env=child_environment(), stdout=_STDERR) as git:
            try:
                status = git.wait()
            finally:
                git.terminate()  # not a kill: git must get to remove its lock files
    if status:
        raise GitError(f"`git commit` failed with status {status}; its output is above.", code="commit_failed")
    return repository.line("rev-parse", "--short", "HEAD")
