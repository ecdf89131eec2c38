"""Finding lines. A search runs this module as a process, because nothing can stop a regex in a thread."""

import json
import os
import pickle
import re
import signal
import sys
from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from pathlib import Path

from fabrica.core.errors import FabricaError, ToolError
from fabrica.system.files import text_of
from fabrica.tools.files.confinement import Workspace, read_in
from fabrica.tools.files.lines import Lines, shortened
from fabrica.tools.files.needles import file_filter, needles, without_leading_repeat
from fabrica.tools.files.walk import Walk

_MAX_MATCHES = 200
_MAX_MATCH_CHARS = 250
_MAX_RESULT_CHARS = 80_000
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")  # UTF-16 and UTF-32, where a needle has other bytes


class _OutOfTimeError(BaseException):
    pass


def search(
    workspace: Workspace, pattern: str, path: str, glob: str | None, ignore_case: bool, context: int, seconds: float
) -> str:
    try:
        regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    except (re.error, RecursionError, OverflowError) as error:
        raise ToolError(f"The pattern is not a regular expression: {error}.", code="invalid_arguments") from None
    with workspace.explained("search", path):
        walk = Walk(workspace, path)
    found: list[str] = []
    notes = []
    room = _MAX_RESULT_CHARS
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        for passage in _matches(workspace, walk, glob, regex, context):
            room -= len(passage)
            if len(found) == _MAX_MATCHES or room < 0:
                notes.append(f"[stopped at {len(found)} matches; narrow the search]")
                break
            found.append(passage if found else passage.removeprefix("--\n"))
        signal.setitimer(signal.ITIMER_REAL, 0)
    except _OutOfTimeError:
        problem = f"The search stopped after {seconds:g} s. Use a simpler pattern, or narrow it with path or glob."
        if not found:
            raise ToolError(problem, code="timeout") from None
        notes.append(f"[{problem}]")
    return "\n".join([*(found or ["[no matches]"]), *walk.notes(), *notes])


def _matches(workspace: Workspace, walk: Walk, glob: str | None, regex: re.Pattern[str], context: int) -> Iterator[str]:
    ignore_case = bool(regex.flags & re.IGNORECASE)
    choices = needles(regex)
    wanted = file_filter(regex)
    quick = without_leading_repeat(regex)
    encoded = [[text.encode(errors="replace") for text in choice] for choice in choices]
    for name, data in _contents(workspace, walk, glob):
        if not _holds(data.lower() if ignore_case else data, encoded) and not data.startswith(_WIDE_MARKS):
            continue
        text = text_of(data) or ""
        if wanted and not wanted.search(text):
            continue
        lines = Lines.of_file(walk.folder, os.path.realpath(walk.folder.root / name), text)
        candidates = lines.holding(choices[0] if choices else (), ignore_case=ignore_case)
        yield from _with_context(walk.folder.name_of(name), lines, _matching(candidates, quick, regex), context)


def _matching(
    candidates: list[tuple[int, str]], quick: re.Pattern[str], regex: re.Pattern[str]
) -> Iterator[tuple[int, str]]:
    for number, line in candidates:
        if quick.search(line) and (match := regex.search(line)):
            yield number, shortened(line, _MAX_MATCH_CHARS, match.start())


def _with_context(name: str, lines: Lines, matches: Iterator[tuple[int, str]], context: int) -> Iterator[str]:
    """A passage for each match, in grep's form. No line is shown twice."""
    if not context:
        yield from (f"{name}:{number}:{text}" for number, text in matches)
        return

    def between(first: int, end: int) -> list[str]:
        texts = lines.starting_at(first, end - first, _MAX_RESULT_CHARS, _MAX_MATCH_CHARS) if first < end else []
        return [f"{name}-{number}-{shortened(text, _MAX_MATCH_CHARS)}" for number, text in enumerate(texts, first)]

    unshown = 0  # the first line after those that are shown
    for (number, text), (following, _) in pairwise(chain(matches, [(len(lines) + 1, "")])):
        first = max(number - context, unshown, 1)
        gap = ["--"] if first > unshown else []
        unshown = min(number + context + 1, following)
        yield "\n".join([*gap, *between(first, number), f"{name}:{number}:{text}", *between(number + 1, unshown)])


def _holds(data: bytes, choices: list[list[bytes]]) -> bool:
    return all(any(map(data.__contains__, choice)) for choice in choices)


def _contents(workspace: Workspace, walk: Walk, glob: str | None) -> Iterator[tuple[str, bytes]]:
    """Each folder is opened once, for all of its files."""
    files = (name for name in walk.names(glob) if not name.endswith("/"))
    for parent, names in groupby(files, key=lambda name: name.rpartition("/")[0]):
        try:
            with walk.folder.opened(Path(parent)) as descriptor:
                for name in names:
                    try:
                        yield name, _read(workspace, walk, descriptor, name)
                    except (OSError, ToolError):
                        walk.unreadable += 1
        except OSError:
            walk.unreadable += 1


def _read(workspace: Workspace, walk: Walk, descriptor: int, name: str) -> bytes:
    try:
        return read_in(descriptor, name.rpartition("/")[2], name)[0]
    except OSError:  # it may be a link
        folder, target = workspace.resolve(str(walk.folder.root / name))
        return folder.read(target)[0]


def _main() -> None:
    def out_of_time(*_: object) -> None:
        raise _OutOfTimeError

    signal.signal(signal.SIGALRM, out_of_time)
    workspace, query = pickle.load(sys.stdin.buffer)  # from our own parent
    try:
        answer = {"code": None, "text": search(workspace, **query)}
    except FabricaError as error:
        answer = {"code": error.code, "text": str(error)}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main()
