"""Finding a patch's chunks among a file's lines, and putting the new lines in. No I/O."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

from fabrica.core.errors import ToolError
from fabrica.core.text import clip
from fabrica.tools.files.patch_format import Chunk
from fabrica.tools.files.spelling import most_alike, plain_punctuation

_MAX_SHOWN_LINES = 30
_MAX_LINE_CHARS = 200
_MAX_PLACES = 50  # of a line that repeats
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
        for step in _indented_as_file(steps, lines, position, name):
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
            + _nearest(finder.lines, [anchor], start)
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
        sought = _sought(chunk.lines)
        raise ToolError(
            f"Nothing was changed: {name} does not have the lines that start with {clip(sought[0], 200)!r} {place}."
            + (_nearest(finder.lines, sought, start) or " Read it again.")
        )
    return found, steps


def _nearest(lines: Sequence[str], sought: Sequence[str], start: int) -> str:
    """The lines that are most like `sought`, as a passage to append, so that the model need not read the file again."""
    places: dict[str, list[int]] = {}
    for index in (*range(start, len(lines)), *range(start)):
        places.setdefault(lines[index].strip(), []).append(index)
    votes: Counter[int] = Counter()
    texts = [line.strip() for line in sought[:_MAX_SHOWN_LINES]]
    longest = max(texts, key=len)
    for offset, text in enumerate(texts):
        if text == longest and text not in places:
            text = most_alike(text, list(places)) or text
        found = places.get(text, [])[:_MAX_PLACES] if text else []
        for index in found:
            votes[index - offset] += len(text) * _MAX_PLACES // len(found)  # a long, rare line says the most
    if not votes:
        return ""
    first = votes.most_common(1)[0][0]
    order = " Chunks go from the top of the file down." if first < start - 1 else ""
    return f"{order} The nearest lines are:\n{_numbered(lines, first - 2, first + len(texts) + 2)}"


def _numbered(lines: Sequence[str], start: int, end: int) -> str:
    indexes = range(max(start, 0), min(end, len(lines)))
    return "\n".join(f"{index + 1}\t{clip(lines[index], _MAX_LINE_CHARS)}" for index in indexes)


def _indented_as_file(steps: list[str], lines: Sequence[str], start: int, name: str) -> list[str]:
    """A chunk may match although its indentation differs. Its new lines then get the file's, if that is certain."""
    old = zip((step for step in steps if step[0] != "+"), lines[start : start + len(steps)], strict=False)
    compared = [(step, line) for step, line in old if line.strip()]
    replaced = [(step, line) for step, line in compared if step[0] == "-"]
    pairs = {(_indent(step[1:]), _indent(line)) for step, line in replaced or compared}
    new_indents = [_indent(step[1:]) for step in steps if step[0] == "+" and step[1:].strip()]
    if not new_indents or all(written == actual for written, actual in pairs):
        return steps
    in_file = dict(pairs)
    if replaced and len(in_file) == len(pairs) and new_indents[0] in in_file:
        missing = in_file[new_indents[0]].removesuffix(new_indents[0])
        if all(missing + written == actual for written, actual in pairs):  # the whole chunk is too far left
            in_file = {indent: missing + indent for indent in new_indents}
        if all(indent in in_file for indent in new_indents):
            return [_reindented(step, in_file) for step in steps]
    shown = _numbered(lines, start, start + min(len(_sought(steps)), _MAX_SHOWN_LINES))
    raise ToolError(f"Nothing was changed: {name} indents these lines in another way. Copy them exactly:\n{shown}")


def _reindented(step: str, in_file: dict[str, str]) -> str:
    text = step[1:]
    return f"+{in_file[_indent(text)]}{text.lstrip()}" if step[0] == "+" and text.strip() else step


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())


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
        self.lines = lines
        self._joined: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, sought: Sequence[str], start: int, *, at_end: bool) -> int | None:
        if not sought:
            return start
        if at_end:
            start = max(start, len(self.lines) - len(sought))
        for form in _FORMS:
            text, offsets = self._in_form(form)
            found = text.find(_join(list(map(form, sought))), offsets[start])
            if found >= 0:
                return bisect_left(offsets, found)
        return None

    def _in_form(self, form: Callable[[str], str]) -> tuple[str, list[int]]:
        if form not in self._joined:
            lines = list(map(form, self.lines))
            self._joined[form] = _join(lines), list(accumulate((len(line) + 1 for line in lines), initial=0))
        return self._joined[form]


def _join(lines: Sequence[str]) -> str:
    return "\n".join(["", *lines, ""])
