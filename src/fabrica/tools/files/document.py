"""A text file that is changed without touching its encoding, its byte order mark or its line ends."""

import codecs
import difflib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fabrica.system.files import encoding_of

_WINDOWS = (200, 2000)  # lines; the wider one finds its way past a long insertion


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
        lines = []
        for hunk in _LineMatcher(old, new).get_grouped_opcodes():
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
            lines.append(f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@")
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
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if newline == "\n" else text.replace("\n", newline)


class _LineMatcher(difflib.SequenceMatcher[str]):
    """Compares a window at a time, because difflib's cost grows with the square of what it is given."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        joined = [difflib.Match(0, 0, 0)]
        for old_at, new_at, size in self._runs():
            last = joined[-1]
            if (last.a + last.size, last.b + last.size) == (old_at, new_at):
                joined[-1] = last._replace(size=last.size + size)
            else:
                joined.append(difflib.Match(old_at, new_at, size))
        return joined

    def _runs(self) -> Iterator[tuple[int, int, int]]:
        old_at = new_at = head = _common_lines(self._old, self._new)
        tail = _common_lines(self._old[head:][::-1], self._new[head:][::-1])
        old, new = self._old[: len(self._old) - tail], self._new[: len(self._new) - tail]
        yield 0, 0, head
        while old_at < len(old) and new_at < len(new):
            for width in _WINDOWS:
                window = difflib.SequenceMatcher(None, old[old_at : old_at + width], new[new_at : new_at + width])
                blocks = window.get_matching_blocks()[:-1]
                if is_aligned := sum(block.size for block in blocks) >= _WINDOWS[0] // 4:
                    break
            yield from ((old_at + a, new_at + b, size) for a, b, size in blocks)
            a, b, size = blocks[-1] if is_aligned else (width, width, 0)
            old_at, new_at = old_at + a + size, new_at + b + size
        yield len(old), len(new), tail


def _common_lines(one: list[str], other: list[str]) -> int:
    pairs = zip(one, other, strict=False)
    return next((at for at, (left, right) in enumerate(pairs) if left != right), min(len(one), len(other)))


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
