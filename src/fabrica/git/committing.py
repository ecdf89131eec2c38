"""The one call that changes a repository, and the guard against committing something else than was reviewed."""

import hashlib
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fabrica.git.changes import Change
from fabrica.git.diffs import Diffs
from fabrica.git.repository import GitError, Repository
from fabrica.system.process import child_environment

_STDERR = 2


@dataclass(frozen=True)
class Snapshot:
    branch: str | None
    head: str | None
    index: str  # a digest of what is staged

    @classmethod
    def of(cls, branch: str | None, head: str | None, changes: Sequence[Change]) -> Self:
        digest = hashlib.sha256()
        for each in changes:
            digest.update(ascii((each.status, each.old_path, each.path, each.mode, each.id)).encode())
        return cls(branch, head, digest.hexdigest())

    def require_current(self, repository: Repository) -> None:
        head = repository.find_commit("HEAD")
        if (repository.branch(), head) != (self.branch, self.head):
            raise GitError("HEAD moved in the meantime, so nothing was committed.", code="head_changed")
        if self.of(self.branch, head, Diffs(repository).staged(head, content=False)) != self:
            raise GitError("What is staged changed in the meantime, so nothing was committed.", code="index_changed")


def commit(repository: Repository, message: str, *, signoff: bool = False) -> str:
    """Commit what is staged, and return the short hash.

    Git keeps the terminal and has no timeout, because hooks and signing may ask the user something.
    """
    with tempfile.TemporaryDirectory(prefix="fabrica-") as folder:
        file = Path(folder, "message")
        file.write_text(message + "\n", encoding="utf-8")
        options = ["--quiet", "--cleanup=verbatim", f"--file={file}", *["--signoff"] * signoff]
        command = ["git", "-c", "i18n.commitEncoding=UTF-8", "commit", *options]
        with subprocess.Popen(command, cwd=repository.folder, env=child_environment(), stdout=_STDERR) as git:
            try:
                status = git.wait()
            finally:
                git.terminate()  # not a kill: git must get to remove its lock files
    if status:
        raise GitError(f"`git commit` failed with status {status}; its output is above.", code="commit_failed")
    return repository.line("rev-parse", "--short", "HEAD")
