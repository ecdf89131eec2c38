"""Finding a patch's chunks among a file's lines, and putting the new lines in. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

from fabrica.core.errors import ToolError
from fabrica.core.text import clip
from fabrica.tools.files.patch_format import Chunk
from fabrica.tools.files.spelling import plain_punctuation

_MAX_QUOTED_CHARS = 2000
# From exact to lenient. A match anywhere in one form wins over an earlier match in a later form.
_FORMS: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, lambda line: plain_punctuation(line.strip()))


def patched(lines: Sequence[str], chunks: Sequence[Chunk], name: str) -> list[int | str]:
    """The new file: the index of each line that stays, and the text of each new one."""
    finder = _Finder(lines)
    added: dict[int, list[str]] = {}  # before the line with this index
    removed: set[int] = set()
    position = 0
    for chunk in chunks:
        if chunk.anchor is not None:
            position = _below_anchor(finder, chunk.anchor, position, name)
        if not _sought(chunk.lines):
            added.setdefault(len(lines), []).extend(line[1:] for line in chunk.lines)
            continue
        position, steps = _locate(finder, chunk, position, name)
        below_kept = position
        for step in steps:
            if step[0] == "+":
                added.setdefault(below_kept, []).append(step[1:])
            elif step[0] == "-":
                removed.add(position)
                position += 1
            else:
                position += 1
                below_kept = position
    result: list[int | str] = []
    for index in range(len(lines)):
        result += added.get(index, ())
        if index not in removed:
            result.append(index)
    return [*result, *added.get(len(lines), ())]


def _below_anchor(finder: "_Finder", anchor: str, start: int, name: str) -> int:
    found = finder.find([anchor], start, at_end=False)
    if found is None:
        raise ToolError(
            f"Nothing was changed: {name} has no line {clip(anchor, 200)!r} at or below line {start + 1}. "
            "After `@@` comes a whole line of the file, or nothing; never line numbers."
        )
    return found + 1


def _locate(finder: "_Finder", chunk: Chunk, start: int, name: str) -> tuple[int, list[str]]:
    """Where the chunk starts, and its lines."""
    steps = chunk.lines
    found = finder.find(_sought(steps), start, at_end=chunk.at_end)
    if found is None and _sought(steps)[-1] == "":
        steps = _without_last_blank(steps)
        found = finder.find(_sought(steps), start, at_end=chunk.at_end)
    if found is None:
        place = "at its end" if chunk.at_end else f"at or below line {start + 1}"
        quoted = clip("\n".join(_sought(chunk.lines)), _MAX_QUOTED_CHARS)
        raise ToolError(f"Nothing was changed: {name} does not have these lines {place}. Read it again.\n{quoted}")
    return found, steps


def _sought(steps: Sequence[str]) -> list[str]:
    return [step[1:] for step in steps if step[0] != "+"]


def _without_last_blank(steps: list[str]) -> list[str]:
    """Models write a file's final line end as one more, empty, line. It goes from the old text and from the new."""
    last_old = max(index for index, step in enumerate(steps) if step[0] != "+")
    shorter = steps[:last_old] + steps[last_old + 1 :]
    if steps[last_old] == " ":
        if last_old == len(steps) - 1:
            return shorter
        shorter.insert(last_old, "+")
    last_new = max((index for index, step in enumerate(shorter) if step[0] != "-"), default=None)
    if last_new is not None and shorter[last_new] == "+":
        del shorter[last_new]
    elif last_new is not None and shorter[last_new] == " ":
        shorter[last_new] = "-"
    return shorter


class _Finder:
    """Looks for runs of lines in the joined text, which costs little however often the lines repeat."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._joined: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, sought: Sequence[str], start: int, *, at_end: bool) -> int | None:
        if not sought:
            return start
        if at_end:
            start = max(start, len(self._lines) - len(sought))
        for form in _FORMS:
            text, offsets = self._in_form(form)
            found = text.find(_join(list(map(form, sought))), offsets[start])
            if found >= 0:
                return bisect_left(offsets, found)
        return None

    def _in_form(self, form: Callable[[str], str]) -> tuple[str, list[int]]:
        if form not in self._joined:
            lines = list(map(form, self._lines))
            self._joined[form] = _join(lines), list(accumulate((len(line) + 1 for line in lines), initial=0))
        return self._joined[form]


def _join(lines: Sequence[str]) -> str:
    return "\n".join(["", *lines, ""])
