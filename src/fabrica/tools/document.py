"""A text file that is changed without touching its encoding, its byte order mark or its line ends."""

import codecs
import difflib
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fabrica.system.files import encoding_of

_CONTEXT_LINES = 3
_MAX_COMPARED_LINES = 5000  # difflib's cost grows with the square


@dataclass(frozen=True)
class Document:
    raw: str = ""
    codec: str = "utf-8"
    mark: str = ""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `UnicodeError` for what is not Unicode text."""
        codec = encoding_of(data).removesuffix("-sig")
        if codec != "utf-8":
            codec += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
        text = data.decode(codec)
        if "\0" in text:
            raise UnicodeError
        return cls(text.removeprefix("\ufeff"), codec, "\ufeff" * text.startswith("\ufeff"))

    def encode(self, raw: str) -> bytes:
        return (self.mark + raw).encode(self.codec)

    @cached_property
    def text(self) -> str:
        """As a model reads it."""
        return with_newlines(self.raw, "\n")

    @cached_property
    def newline(self) -> str:
        """The most common line end."""
        pairs = self.raw.count("\r\n")
        counts = {"\n": self.raw.count("\n") - pairs, "\r\n": pairs, "\r": self.raw.count("\r") - pairs}
        return max(counts, key=counts.__getitem__)

    def replaced(self, spans: Iterable[tuple[int, int]], new: str) -> str:
        """`raw` with `new` in place of each span of `text`."""
        pairs = [found.start() - count for count, found in enumerate(re.finditer("\r\n", self.raw))]
        kept, done = [], 0
        for start, end in spans:
            kept.append(self.raw[done : start + bisect_left(pairs, start)])
            done = end + bisect_left(pairs, end)
        return with_newlines(new, self.newline).join([*kept, self.raw[done:]])

    def diff(self, raw: str) -> str:
        """The hunks of a unified diff from this document to `raw`, in full."""
        old, new = self._lines(self.raw), self._lines(raw)
        start = max(0, _common_lines(old, new) - _CONTEXT_LINES)
        old, new = old[start:], new[start:]
        same_end = max(0, _common_lines(old[::-1], new[::-1]) - 2 * _CONTEXT_LINES)
        old, new = old[: len(old) - same_end], new[: len(new) - same_end]
        hunks: Iterable[Sequence[tuple[str, int, int, int, int]]]
        if min(len(old), len(new)) > _MAX_COMPARED_LINES:
            hunks = [[("replace", 0, len(old), 0, len(new))]]
        else:
            hunks = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
        lines = []
        for hunk in hunks:
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
            lines.append(f"@@ -{_range(start, old_start, old_end)} +{_range(start, new_start, new_end)} @@")
            for kind, old_from, old_to, new_from, new_to in hunk:
                lines += (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[old_from:old_to])
                lines += (f"+{line}" for line in new[new_from:new_to] if kind != "equal")
        return "\n".join(lines)

    def _lines(self, raw: str) -> list[str]:
        """A line end of the usual kind is dropped. Any other stays in sight."""
        *lines, last = raw.split(self.newline[-1])
        if self.newline == "\r\n":
            lines = [line[:-1] if line.endswith("\r") else f"{line}\\n" for line in lines]
        return [*lines, f"{last}\n\\ No newline at end of file"] if last else lines


def with_newlines(text: str, newline: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n", newline)


def _common_lines(one: list[str], other: list[str]) -> int:
    pairs = zip(one, other, strict=False)
    return next((at for at, (left, right) in enumerate(pairs) if left != right), min(len(one), len(other)))


def _range(offset: int, start: int, end: int) -> str:
    return f"{offset + start + (end > start)},{end - start}"
