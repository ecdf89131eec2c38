"""Which change is meant: the two states that are compared."""

from dataclasses import dataclass
from typing import Literal, Self

from fabrica.core.text import clip
from fabrica.git.repository import Repository
from fabrica.system.secrets import mask_secrets

_MAX_MESSAGES = 50
_MAX_MESSAGE_CHARS = 6000  # for all of them


@dataclass(frozen=True)
class Selection:
    """From the commit `base`, or from nothing, to a `side`.

    "tracked" is the work tree as `git commit --all` sees it; "work tree" has the untracked files too.
    """

    base: str | None
    side: Literal["index", "tracked", "work tree", "commit"]
    commit: str = ""  # its id, if that is the side

    @classmethod
    def of_commit(cls, repository: Repository, revision: str) -> Self:
        """What one commit changed, against its first parent."""
        commit = repository.commit_id(revision)
        return cls(repository.parent(commit), "commit", commit)

    @classmethod
    def of_branch(cls, repository: Repository, base_ref: str, head_ref: str = "HEAD") -> Self:
        """What `head_ref` has changed since it left `base_ref`, as a pull request shows it.

        A local branch may lag behind its remote one. What `head_ref` has merged from there is not its own work.
        """
        head = repository.commit_id(head_ref)
        base = repository.merge_base(base_ref, head_ref)
        if remote := _remote_of(repository, base_ref):
            later = repository.line("merge-base", head, base, remote)
            if later != head:  # else the remote branch holds the work itself, and nothing would be left
                base = later
        return cls(base, "commit", head)

    @property
    def is_on_disk(self) -> bool:
        return self.side in ("tracked", "work tree")

    def messages(self, repository: Repository) -> str:
        """What the authors of the selected commits said about them, newest first, with secrets masked."""
        if self.side != "commit":
            return ""
        since = [f"^{self.base}"] if self.base else []
        log = repository.log(self.commit, _MAX_MESSAGES, "%B", "--first-parent", *since)
        return clip(mask_secrets(log)[0], _MAX_MESSAGE_CHARS)


def _remote_of(repository: Repository, branch: str) -> str | None:
    """The last known commit of a local branch's upstream, or else of its namesake at `origin`."""
    if repository.line("rev-parse", "--symbolic-full-name", branch) != f"refs/heads/{branch}":
        return None
    upstream = repository.line("for-each-ref", "--format=%(upstream)", f"refs/heads/{branch}")
    if not upstream.startswith("refs/remotes/"):
        upstream = f"refs/remotes/origin/{branch}"
    return repository.find_commit(upstream)
