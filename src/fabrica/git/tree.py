"""The files of one side of a change, as a model may see them."""

import posixpath
from collections.abc import Container, Iterator
from functools import cached_property

from fabrica.git import work_tree
from fabrica.git.changes import LINK, SUBMODULE, decoded, is_binary
from fabrica.git.repository import MAX_DIFFED_BYTES, GitError, Repository
from fabrica.git.selection import Selection
from fabrica.system.files import encoding_of
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles

_ON_DISK = ("", "")  # no mode and no object
_MAX_LINKS = 8  # in a row


class Tree:
    """A commit, the index or the work tree. Paths start at the root, and only a path that git lists is ever read."""

    def __init__(
        self, repository: Repository, selection: Selection, secret_files: SecretFiles, withheld: Container[str]
    ) -> None:
        self._repository = repository.at_root()
        self._selection = selection
        self._secret_files = secret_files
        self._masker = Masker(secret_files)
        self._withheld = withheld  # such as a file that was renamed from a secret one

    def __contains__(self, path: str) -> bool:
        return path in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def lines(self, path: str) -> list[str]:
        """A text file's lines as git counts them, with secrets masked. Raises `GitError` for anything else."""
        data = self.read(path)
        if encoding_of(data) == "utf-16":  # with `working-tree-encoding`, git's diff has such a file as text
            data = data.decode("utf-16", "replace").encode()
        if is_binary(data):
            raise GitError(f"{path} is binary.", code="unreadable_file")
        text = decoded(data).removeprefix("\ufeff").replace("\r\n", "\n")
        text, _ = self._masker.mask(path, text)
        return text.removesuffix("\n").split("\n") if text else []

    def readable_lines(self, path: str, *, follow: bool = False) -> list[str] | None:
        """As `lines`, but None for a file that is missing, withheld, binary or too large."""
        try:
            return self.lines(self.follow(path) if follow else path)
        except GitError as error:
            if error.code != "unreadable_file":
                raise
            return None

    def read(self, path: str) -> bytes:
        """A file's bytes, which are NOT masked. Raises `GitError` if it is missing, withheld or too large."""
        if path not in self:
            raise GitError(f"There is no file {path[:300]!r}. Paths start at the root.", code="unreadable_file")
        if path in self._secret_files or path in self._withheld or path in self._filtered:
            raise GitError(f"{path} is withheld: it is secret or excluded.", code="unreadable_file")
        mode, blob = self._entries[path]
        data = None
        if not blob:
            data = work_tree.read_file(self._repository.root, path, MAX_DIFFED_BYTES + 1)
        elif mode != SUBMODULE:
            data = self._blob(path, blob)
        if data is None or len(data) > MAX_DIFFED_BYTES:
            raise GitError(f"{path} is not a file of at most 16 MiB.", code="unreadable_file")
        return data

    def follow(self, path: str) -> str:
        """Where a link leads, by its name alone. The result need not be in the tree."""
        for _ in range(_MAX_LINKS):
            if not self._is_link(path):
                break
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), decoded(self.read(path))))
        return path

    def files_with(self, text: str) -> list[str]:
        """The files whose unmasked content holds `text`. Check each with `lines`, or a search could probe a secret."""
        if self._selection.is_on_disk and self._repository.sparse_objects is None:
            return self._grep(text, "--untracked")
        try:
            stored = self._grep(text, self._selection.commit or "--cached")
        except GitError as error:
            if error.code != "shallow_clone":
                raise
            return self._grep(text, "--untracked")  # what a partial clone has fetched is what it has checked out
        on_disk = self._grep(text, "--untracked") if self._selection.is_on_disk else []
        return list(dict.fromkeys([*on_disk, *stored]))

    def _grep(self, text: str, where: str) -> list[str]:
        options = ("-l", "-z", "-I", "--fixed-strings", "--no-textconv", "--no-recurse-submodules", "--no-color")
        found = self._repository.records("grep", *options, "-e", text, where, "--", may_be_absent=True)
        return [name.removeprefix(f"{where}:") for name in found]

    def _blob(self, path: str, blob: str) -> bytes:
        try:
            return self._repository.read("cat-file", "blob", blob)
        except GitError as error:
            if error.code != "shallow_clone":
                raise
            raise GitError(f"{path} has not been fetched into this partial clone.", code="unreadable_file") from None

    def _is_link(self, path: str) -> bool:
        if path not in self:
            return False
        mode, blob = self._entries[path]
        return mode == LINK if blob else (self._repository.root / path).is_symlink()

    @cached_property
    def _entries(self) -> dict[str, tuple[str, str]]:
        """Each path's mode and object."""
        entries = {}
        if self._selection.side == "commit":
            for record in self._repository.records("ls-tree", "-r", "-z", self._selection.commit):
                facts, _, path = record.partition("\t")
                mode, _, blob = facts.split()
                entries[path] = mode, blob
            return entries
        for record in self._repository.records("ls-files", "-z", "--stage", "-v"):
            facts, _, path = record.partition("\t")
            tag, mode, blob, _ = facts.split()
            # Git takes these from the index: they are outside a sparse checkout, or have edits that stay local.
            is_skipped = tag == "S" or tag.islower()
            entries[path] = _ON_DISK if self._selection.is_on_disk and not is_skipped else (mode, blob)
        if self._selection.side == "work tree":
            others = self._repository.records("ls-files", "-z", "--others", "--exclude-standard")
            entries.update(dict.fromkeys(others, _ON_DISK))
        return entries

    @cached_property
    def _filtered(self) -> set[str]:
        return work_tree.filtered(self._repository, list(self)) if self._selection.is_on_disk else set()
