"""A changed file, and how it is put into words for a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from fabrica.core.text import revealed

CLIP_MARK = "[the rest of this diff is clipped]\n"
SNIFFED_BYTES = 8000
_VERBS = {"A": "added", "D": "deleted", "M": "modified", "R": "renamed", "T": "type changed", "U": "unmerged"}
UNTRACKED = "untracked"  # in place of an object's id
LINK = "120000"
SUBMODULE = "160000"
_KINDS = {"100644": "file", "100755": "executable", LINK: "symlink", SUBMODULE: "submodule"}
_LONGEST_WORD = 2000
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


@dataclass(slots=True)
class Change:
    status: str  # git's letter
    path: str  # from the root; bytes that are not UTF-8 are surrogates
    old_path: str
    old_mode: str
    mode: str
    old_id: str
    id: str
    added: int = 0
    removed: int = 0
    binary: bool = False
    withheld: bool = False
    clipped: bool = False  # `hunks` is only the start
    masked: int = 0
    hunks: str = ""

    @property
    def name(self) -> str:
        return shown(self.path)

    @property
    def is_untracked(self) -> bool:
        return self.id == UNTRACKED

    @property
    def entry(self) -> str:
        """One line that says all but the content."""
        before, after = _KINDS.get(self.old_mode), _KINDS.get(self.mode)
        kind = f"{before} -> {after}" if before and after and before != after else after or before
        facts = [
            kind if kind != "file" else None,
            ("too large to compare" if self.clipped else "binary") if self.binary else None,
            f"+{self.added} -{self.removed}" if self.added or self.removed else None,
            "same content" if self.old_id == self.id and self.status != "U" else None,
            "content withheld" if self.withheld else None,
        ]
        name = f"{shown(self.old_path)} -> {self.name}" if self.status == "R" else self.name
        details = ", ".join(filter(None, facts))
        return f"{_VERBS.get(self.status, 'changed')}: {name}" + (f" ({details})" if details else "")

    def excerpt(self, limit: int) -> str:
        """The hunks in at most `limit` characters, with a mark if that is not all of them."""
        if self.binary or (not self.clipped and len(self.hunks) <= limit):
            return self.hunks
        return start_of(self.hunks, limit - len(CLIP_MARK) - 1) + CLIP_MARK if limit > len(CLIP_MARK) else ""

    @property
    def size(self) -> int:
        """The limit that `excerpt` needs to give all that there is."""
        return len(self.hunks) + (len(CLIP_MARK) + 1 if self.clipped and not self.binary else 0)


def shown(path: str) -> str:
    """A name as it was typed, on one line. Only control characters and bytes that are not UTF-8 are spelled out."""
    if path.isprintable():
        return path
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return revealed(text).replace("\n", r"\n").replace("\t", r"\t")


def is_binary(data: bytes) -> bool:
    """As git tells."""
    return b"\0" in data[:SNIFFED_BYTES]


def decoded(data: bytes) -> str:
    """A file's text. Bytes that are not UTF-8 are read as Latin-1."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(errors="surrogateescape").translate(_AS_LATIN_1)


def start_of(text: str, limit: int) -> str:
    """Up to `limit` characters and a line end. No word is cut: half a token would slip past the secret filter."""
    earliest = max(0, limit - _LONGEST_WORD)
    end = text.rfind("\n", earliest, limit)
    if end < 0:
        end = max(text.rfind(" ", earliest, limit), earliest)
    return text[:end] + "\n" if end else ""


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The largest limit for each at which `sizes` add up to at most `total`. Large ones get what small ones leave."""
    ordered = sorted(sizes)
    for at, size in enumerate(ordered):
        if size > (share := total // (len(ordered) - at)):
            return max(share, 0)
        total -= size
    return ordered[-1] if ordered else 0


def folded(changes: Sequence[Change], limit: int) -> list[Change | str]:
    """The changes, with the fullest folders summed up in a line each until all entries fit `limit` characters."""
    rows: list[tuple[Change | str, list[Change], int]] = [(each, [each], len(each.entry) + 1) for each in changes]
    excess = sum(size for _, _, size in rows) - limit
    depth = max((each.path.count("/") for each in changes), default=0)
    while excess > 0 and depth >= 0:
        placed = [(_folder(row[1][0].path, depth), row) for row in rows]
        groups = [(folder, [row for _, row in group]) for folder, group in groupby(placed, lambda each: each[0])]
        for folder, group in sorted(groups, key=lambda each: -len(each[1])):
            if excess > 0 and folder is not None and len(group) > 1:
                members = [change for _, inner, _ in group for change in inner]
                line = _folder_entry(folder, members)
                excess -= sum(size for _, _, size in group) - len(line) - 1
                group[:] = [(line, members, len(line) + 1)]
        rows, depth = [row for _, group in groups for row in group], depth - 1
    return [row for row, _, _ in rows]


def listing(changes: Sequence[Change], limit: int) -> str:
    return "\n".join(row if isinstance(row, str) else row.entry for row in folded(changes, limit))


def _folder(path: str, depth: int) -> str | None:
    parts = path.split("/")[:-1]
    return "/".join(parts[:depth]) if len(parts) >= depth else None


def _folder_entry(folder: str, members: Sequence[Change]) -> str:
    counts = [(sum(each.status == status for each in members), verb) for status, verb in _VERBS.items()]
    verbs = ", ".join(f"{count} {verb}" for count, verb in counts if count)
    added, removed = sum(each.added for each in members), sum(each.removed for each in members)
    return f"{len(members)} files in {shown(folder) or '.'}/ ({verbs}, +{added} -{removed})"
