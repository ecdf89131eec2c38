"""A repository, and the one way to ask git about it: nothing is written, fetched or run on the way."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from fabrica.core.errors import FabricaError
from fabrica.core.text import clip
from fabrica.system.process import child_environment, run_process, search_path

TIMEOUT = 60.0
MAX_DIFFED_BYTES = 16 * 2**20  # git treats a larger file as binary, and so never loads it to compare lines
MAX_OUTPUT_BYTES = 2**25
_SETTINGS = {
    "core.bigFileThreshold": str(MAX_DIFFED_BYTES),
    "core.fsmonitor": "",
    "core.quotePath": "false",
    "diff.autoRefreshIndex": "false",
    "diff.suppressBlankEmpty": "false",
}
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # git sets them for a hook
_REVISION = re.compile(r"(?!-|\^|.*\.\.)[^\x00-\x20\x7f:?*\[\\\ud800-\udfff]{1,1024}")
# Git has a message of its own for each of these.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "git am session",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "SQUASH_MSG": "squash merge",
    "MERGE_MSG": "`cherry-pick --no-commit`",
}
# These leave only a message: git has nothing to continue or abort, and the message outlives a `git restore`.
MESSAGE_ONLY = (_OPERATIONS["SQUASH_MSG"], _OPERATIONS["MERGE_MSG"])
_PENDING_MESSAGES = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_MSG")
_MISSING_OBJECT = re.compile("from promisor remote|unable to read tree|: bad file")
_DEEPEN = "This clone is shallow: `git fetch --unshallow` gets the rest (in GitHub Actions, set `fetch-depth: 0`)."


class GitError(FabricaError):
    """Git could not answer, or refused. `code` says why, for example `not_a_repository` or `git_timeout`."""

    code = "git_failed"


@dataclass(frozen=True)
class Repository:
    folder: Path  # where git runs, which may be below the root
    prefix: str = ""  # from the root to `folder`
    git_dir: Path = Path()
    sparse_objects: Path | None = None  # the object store, if the checkout is sparse
    timeout: float = TIMEOUT
    settings: Mapping[str, str] = field(default_factory=_SETTINGS.copy)
    is_submodule: bool = False  # of the repository that the environment may name

    @classmethod
    def open(
        cls, folder: str | os.PathLike[str] | None = None, timeout: float = TIMEOUT, *, is_submodule: bool = False
    ) -> Self:
        folder = Path(folder or ".").absolute()
        if not folder.is_dir():
            raise GitError(f"{folder} is not a folder. Give one inside a git repository.", code="not_a_repository")
        repository = cls(folder, timeout=timeout, is_submodule=is_submodule)
        inside, _, prefix = repository.read("rev-parse", "--is-inside-work-tree", "--show-prefix").partition(b"\n")
        if inside != b"true":
            raise GitError("This folder has no work tree. Run this in a checkout.", code="not_a_repository")
        git_dir = Path(repository.line("rev-parse", "--absolute-git-dir"))
        objects = repository.git_path("objects") if (git_dir / "info/sparse-checkout").exists() else None
        return replace(repository, prefix=os.fsdecode(prefix[:-1]), git_dir=git_dir, sparse_objects=objects)

    @cached_property
    def root(self) -> Path:
        folder = self.folder.resolve()
        return (folder, *folder.parents)[self.prefix.count("/")]

    def at_root(self) -> Self:
        """For the git commands that take and give paths from where they run."""
        return replace(self, folder=self.root, prefix="")

    def read(
        self,
        *arguments: str,
        stdin: bytes = b"",
        may_be_absent: bool = False,
        on_stdout: Callable[[bytes], bool] | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> bytes:
        """Git's output. With `may_be_absent`, its exit status 1 is an empty answer."""
        logging.getLogger("fabrica").debug("git %s", " ".join(arguments))
        command = ["git", "--no-pager", "--no-optional-locks"]
        for key, value in self.settings.items():
            # `-c` cannot name a key that holds `=`, as the name of a filter to switch off may.
            command += [f"--config-env={key}=GIT_SETTING_EMPTY"] if "=" in key else ["-c", f"{key}={value}"]
        try:
            with self._environment() as environment:
                result = run_process(
                    [*command, *arguments],
                    cwd=self.folder,
                    env=environment,
                    stdin=stdin,
                    timeout=self.timeout,
                    max_output=max_output,
                    on_stdout=on_stdout,
                )
        except OSError as error:
            raise GitError(
                f"Cannot run git: {error.strerror}. Install git and put it on PATH.", code="git_unavailable"
            ) from None
        if result.timed_out:
            raise GitError(
                f"`git {arguments[0]}` timed out after {self.timeout:g} s. Try again, or allow git more time.",
                code="git_timeout",
            )
        if result.returncode and not (may_be_absent and result.returncode == 1):
            raise self._failure(arguments[0], result.stderr.decode(errors="replace").strip())
        return result.stdout

    def line(self, *arguments: str, may_be_absent: bool = False) -> str:
        return os.fsdecode(self.read(*arguments, may_be_absent=may_be_absent)).removesuffix("\n")

    def records(self, *arguments: str, stdin: bytes = b"", may_be_absent: bool = False) -> list[str]:
        """The output of a command with `-z`, however long."""
        output = self.read(*arguments, stdin=stdin, may_be_absent=may_be_absent, max_output=sys.maxsize)
        return os.fsdecode(output).split("\0")[:-1]

    def find_commit(self, revision: str) -> str | None:
        if not _REVISION.fullmatch(revision):
            raise GitError(
                f"{revision[:100]!r} is refused. Name one commit: a branch, a tag, a hash, or a form such as HEAD~2.",
                code="invalid_arguments",
            )
        return self.line("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}", may_be_absent=True) or None

    def commit_id(self, revision: str) -> str:
        if found := self.find_commit(revision):
            return found
        if self.find_commit(f"origin/{revision}"):
            advice = f"Did you mean 'origin/{revision}'?"
        elif self._is_shallow():
            advice = f"Check the name, or fetch it. {_DEEPEN}"
        else:
            advice = "Check the name, or fetch it."
        raise GitError(f"There is no commit {revision!r} in this repository. {advice}", code="invalid_arguments")

    def parent(self, commit_id: str) -> str | None:
        """The first parent, or None for a first commit. The oldest commit of a shallow clone only looks like one."""
        if found := self.find_commit(f"{commit_id}^"):
            return found
        header = self.read("cat-file", "commit", commit_id).partition(b"\n\n")[0]
        if b"\nparent " in header and self._is_shallow():
            raise GitError(f"The parent of commit {commit_id[:10]} is missing. {_DEEPEN}", code="shallow_clone")
        return None

    def merge_base(self, base_ref: str, head_ref: str) -> str:
        ids = self.commit_id(base_ref), self.commit_id(head_ref)
        if found := self.line("merge-base", *ids, may_be_absent=True):
            return found
        if self._is_shallow():
            raise GitError(f"{base_ref} and {head_ref} have no common ancestor here. {_DEEPEN}", code="shallow_clone")
        raise GitError(f"{base_ref} and {head_ref} have no common ancestor.")

    def empty_tree(self) -> str:
        """What a first commit is compared with. Its id depends on the repository's hash function."""
        return self.line("hash-object", "-t", "tree", "--stdin")

    def branch(self) -> str | None:
        return self.line("symbolic-ref", "--quiet", "HEAD", may_be_absent=True).removeprefix("refs/heads/") or None

    def log(self, commit_id: str, count: int, pattern: str, *options: str) -> str:
        plain = ("--no-show-signature", "--no-notes", "--no-color", "--encoding=UTF-8")
        output = self.read("log", *plain, f"--max-count={count}", f"--format={pattern}", *options, commit_id, "--")
        return output.decode(errors="replace").strip()

    def git_path(self, name: str) -> Path:
        """Where git keeps `name`, in a linked worktree and under `core.hooksPath` too."""
        return self.folder / self.line("rev-parse", "--git-path", name)

    def operation(self) -> str | None:
        """The merge, rebase or the like that is under way."""
        return next((name for marker, name in _OPERATIONS.items() if self._has(marker)), None)

    def unfinished_commit(self) -> str | None:
        """The operation, if it is in the middle of a commit. A rebase stopped at `edit` or `break` is not."""
        is_rebasing = (self.git_dir / "rebase-merge").exists()
        if is_rebasing and not any((self.git_dir / marker).exists() for marker in _PENDING_MESSAGES):
            return None
        return self.operation()

    def unmerged(self) -> list[str]:
        """The files with a conflict that `git add` has not yet settled."""
        records = self.at_root().records("ls-files", "-z", "--unmerged")
        return list(dict.fromkeys(record.partition("\t")[2] for record in records))

    def filters(self) -> set[str]:
        """The names of the filters that are configured."""
        keys = self.records("config", "-z", "--name-only", "--get-regexp", r"^filter\.", may_be_absent=True)
        return {key.removeprefix("filter.").rpartition(".")[0] for key in keys} - {""}

    def without_filters(self) -> Self:
        """For reading the work tree, where git would run each file's clean filter."""
        keys = ("clean", "smudge", "process", "required")
        off = {f"filter.{name}.{key}": "" for name in self.filters() for key in keys}
        return replace(self, settings={**self.settings, **off})

    def _failure(self, command: str, complaint: str) -> GitError:
        if "not a git repository" in complaint:
            return GitError(
                "This is not a git repository. Run this inside one, or `git init`.", code="not_a_repository"
            )
        if _MISSING_OBJECT.search(complaint) and self._is_partial():
            return GitError(
                f"This partial clone lacks content that `git {command}` needs, and Fabrica fetches nothing. "
                "Let git fetch it by showing the change once: `git show REV`, or `git diff BASE...HEAD`.",
                code="shallow_clone",
            )
        return GitError(f"`git {command}` failed: {clip(complaint, 1000) or 'it gave no reason.'}")

    def _has(self, marker: str) -> bool:
        if marker in ("CHERRY_PICK_HEAD", "REVERT_HEAD") and (self.git_dir / "reftable").exists():
            return bool(self.find_commit(marker))  # there, these refs are no files
        return (self.git_dir / marker).exists()

    def _is_shallow(self) -> bool:
        return self.line("rev-parse", "--is-shallow-repository") == "true"

    def _is_partial(self) -> bool:
        return bool(self.line("config", "--get-regexp", r"^remote\..*\.promisor$", may_be_absent=True))

    @contextmanager
    def _environment(self) -> Iterator[dict[str, str]]:
        environment = child_environment(**_ENVIRONMENT, PATH=search_path(), GIT_SETTING_EMPTY="")
        environment.pop("GIT_DIFF_OPTS", None)
        if self.is_submodule:
            environment = {name: value for name, value in environment.items() if name not in _LOCATION_VARIABLES}
        if self.sparse_objects is None:
            yield environment
            return
        # Merely reading a sparse index can make git write tree objects. They go to a scratch store.
        real = '"' + re.sub(r'["\\]', r"\\\g<0>", str(self.sparse_objects)) + '"'
        stores = ":".join(filter(None, [real, environment.get("GIT_ALTERNATE_OBJECT_DIRECTORIES")]))
        with tempfile.TemporaryDirectory(prefix="fabrica-") as scratch:
            yield environment | {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": stores}
