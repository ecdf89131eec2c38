"""What changed between two states, from one git process, with secrets already taken out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fabrica.core.text import some_of
from fabrica.git import lfs, work_tree
from fabrica.git.changes import Change
from fabrica.git.patch_reader import PatchReader
from fabrica.git.repository import MAX_DIFFED_BYTES, Repository
from fabrica.git.selection import Selection
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings

# Plumbing commands ignore the settings that restyle a diff; these options settle the rest.
_OPTIONS = (
    *("--raw", "-z", "--no-abbrev", "--find-renames", "-l1000", "--ignore-submodules=dirty"),
    *("--no-ext-diff", "--no-textconv", "--no-color"),
)
_BYTES_PER_CHAR = 4  # at most, in UTF-8


@dataclass(frozen=True)
class Diffs:
    """Each query lists every changed file, with at least `per_file` characters of its diff or its share of `total`."""

    repository: Repository
    settings: Settings = field(default_factory=Settings)
    per_file: int = 0
    total: int = 0
    only: Callable[[Change], bool] = lambda _: True  # the files whose content is of interest
    context: int = 3  # unchanged lines around each change

    def of(self, selection: Selection, *, patch: bool = True) -> list[Change]:
        """Without `patch`, the index is listed without comparing lines, which is quicker."""
        base = selection.base or self.repository.empty_tree()
        if selection.side == "commit":
            changes = self._read("diff-tree", "-r", base, selection.commit)
        elif selection.side == "index":
            changes = self._read("diff-index", "--cached", "--ita-invisible-in-index", base, patch=patch)
        else:
            changes = self._read("diff-index", base, on_disk=True)
        if selection.side == "work tree":
            changes += work_tree.untracked(self.repository, self._is_wanted, *self._byte_limits)
            listed = {each.path for each in changes}
            changes += [each for each in work_tree.edited_submodules(self.repository) if each.path not in listed]
            changes.sort(key=lambda change: change.path)
        return self._without_secrets(changes, on_disk=selection.is_on_disk)

    def unstaged(self) -> list[Change]:
        return self._without_secrets(self._read("diff-files", "--ours", on_disk=True), on_disk=True)

    @cached_property
    def secret_files(self) -> SecretFiles:
        return SecretFiles(self.repository.root, self.settings, self.repository.folder.resolve())

    def _read(self, command: str, *arguments: str, on_disk: bool = False, patch: bool = True) -> list[Change]:
        repository = self.repository.without_filters() if on_disk else self.repository
        reader = PatchReader(self._is_wanted, *self._byte_limits)
        lines = ["--patch", f"--unified={self.context}"] if patch else []
        repository.read(command, *_OPTIONS, *lines, *arguments, "--", on_stdout=reader.feed)
        changes = reader.finish(drop_untouched=on_disk)
        self._mark_oversized([each for each in changes if each.binary])
        return changes

    def _without_secrets(self, changes: list[Change], *, on_disk: bool) -> list[Change]:
        closed: set[str] = set()  # withheld, though their names are not secret
        if on_disk:
            changes, closed = self._filtered(changes)
            closed |= self._moved_secrets(changes)
        masker = Masker(self.secret_files)
        for change in changes:
            if change.path in closed or self._is_secret(change):
                change.withheld = True
                change.hunks = ""
                change.clipped = False
            elif change.hunks:
                # A renamed file is left unmasked only if both of its names are.
                path = change.old_path if self.secret_files.is_unmasked(change.path) else change.path
                change.hunks, change.masked = masker.mask(path, change.hunks)
        return changes

    def _filtered(self, changes: list[Change]) -> tuple[list[Change], set[str]]:
        """The changes that are real, and those of their files that have a filter."""
        filtered = work_tree.filtered(self.repository, [each.path for each in changes])
        real = [each for each in changes if each.path not in filtered or not lfs.is_untouched(self.repository, each)]
        for change in real:
            if change.path in filtered:
                change.added = change.removed = 0  # git has compared what the filter takes with what it gives
        return real, filtered

    def _moved_secrets(self, changes: list[Change]) -> set[str]:
        deleted = [each for each in changes if each.status == "D" and self._is_secret(each)]
        added = [each for each in changes if each.status == "A"]
        return work_tree.moved_from(self.repository.root, deleted, added)

    @property
    def _byte_limits(self) -> tuple[int, int]:
        return self.per_file * _BYTES_PER_CHAR, self.total * _BYTES_PER_CHAR

    def _is_wanted(self, change: Change) -> bool:
        return self.per_file > 0 and self.only(change) and not self._is_secret(change)

    def _is_secret(self, change: Change) -> bool:
        return any(path in self.secret_files for path in {change.path, change.old_path} if path)

    def _mark_oversized(self, binaries: Sequence[Change]) -> None:
        if binaries:
            ids = "".join(f"{each.old_id}\n{each.id}\n" for each in binaries).encode()
            lines = self.repository.read("cat-file", "--batch-check=%(objectsize)", stdin=ids).splitlines()
            large = [line.isdigit() and int(line) > MAX_DIFFED_BYTES for line in lines]
            for change, before, after in zip(binaries, large[::2], large[1::2], strict=True):
                change.clipped = before or after


def warn_of_secrets(changes: Sequence[Change]) -> None:
    log = logging.getLogger("fabrica")
    if withheld := [each.name for each in changes if each.withheld]:
        log.warning("Secret or excluded files are named, but their content is not sent: %s.", some_of(withheld))
    if masked := [each.name for each in changes if each.masked]:
        log.warning("What looks like a key, token or password is masked in: %s.", some_of(masked))
