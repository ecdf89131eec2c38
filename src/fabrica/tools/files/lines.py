"""A file's lines as a model sees them. Masking is slow, so it is done only to the lines that are wanted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fabrica.system.secrets import mask_lines, mask_private_keys
from fabrica.tools.files.confinement import Folder

_STRIDE = 2**16


class Lines:
    def __init__(self, text: str, *, is_unmasked: bool) -> None:
        self._is_unmasked = is_unmasked
        self._text = text if is_unmasked else mask_private_keys(text)[0]

    @classmethod
    def of_file(cls, folder: Folder, path: str | Path, text: str) -> Self:
        if folder.secret_files.is_unmasked(path):
            return cls(text, is_unmasked=True)
        return cls(folder.masker.mask_values(text, path)[0], is_unmasked=False)

    def __len__(self) -> int:
        return self._text.count("\n") + (self._text[-1:] not in ("", "\n"))

    def starting_at(self, number: int, count: int, room: int, max_line_chars: int) -> list[str]:
        """Up to `count` lines, and about as many as fill `room` characters once each is cut to `max_line_chars`."""
        start = self._offset(number)
        lines: list[str] = []
        while len(lines) < count and room >= 0 and start < len(self._text):
            end = self._text.find("\n", start)
            if end < 0:
                end = len(self._text)
            lines.append(self._text[start:end])
            room -= min(end - start, max_line_chars) + len(f"{number + len(lines)}\t\n")
            start = end + 1
        return self._masked(lines)

    def holding(self, texts: Sequence[str], *, ignore_case: bool) -> list[tuple[int, str]]:
        """The lines that hold one of `texts`, with their numbers. With no `texts`, all of them."""
        lines = self._text.removesuffix("\n").split("\n") if self._text else []
        if not texts:
            return list(enumerate(self._masked(lines), 1))
        compared = self._text.lower().split("\n") if ignore_case else lines
        numbers = sorted({number for text in texts for number, line in enumerate(compared, 1) if text in line})
        return list(zip(numbers, self._masked([lines[number - 1] for number in numbers]), strict=True))

    def _masked(self, lines: list[str]) -> list[str]:
        if self._is_unmasked or not lines:
            return lines
        return mask_lines("\n".join(lines))[0].split("\n")

    def _offset(self, number: int) -> int:
        start = 0
        to_skip = number - 1
        while start < len(self._text) and (ends := self._text.count("\n", start, start + _STRIDE)) < to_skip:
            to_skip -= ends
            start += _STRIDE
        for _ in range(to_skip):
            start = self._text.index("\n", start) + 1
        return start


def shortened(line: str, limit: int, around: int = 0) -> str:
    if len(line) <= limit:
        return line
    start = max(0, min(around - limit // 4, len(line) - limit))
    return f"{'…' * (start > 0)}{line[start : start + limit]}… [a line of {len(line):,} characters]"
