"""A model's claims become findings only if the code that they quote is in the file."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from fabrica.core.text import printable, shortened, unfenced
from fabrica.git.changes import shown
from fabrica.review.plan import ReviewPlan
from fabrica.review.results import Finding

if TYPE_CHECKING:
    from fabrica.review.answers import Claim

_NUMBER_AND_MARK = re.compile(r"(?m)^ *(?:\d+(?: |$))?[+-]?")
_NUMBER = re.compile(r"(?m)^ *\d+(?: |$)")
_MAX_TITLE_CHARS = 200
_MAX_PROSE_CHARS = 4000
_MAX_CODE_LINES = 40
_MAX_LINE_CHARS = 500
_SIMILAR = 0.6  # of two titles' words
Numbered = Sequence[tuple[int, str]]


def checked(plan: ReviewPlan, answers: Sequence[Sequence["Claim"]]) -> tuple[list[Finding], int]:
    """The findings of all parts, most urgent first and each once, and how many claims were dropped."""
    files = _Files(plan)
    found = [(_finding(files, claim), part) for part, claims in enumerate(answers) for claim in claims]
    real = [(finding, part) for finding, part in found if finding]
    real.sort(key=lambda each: (each[0].priority, each[0].path, each[0].start_line))
    findings = []
    by_path: dict[str, list[tuple[Finding, int]]] = defaultdict(list)
    for finding, part in real:
        earlier = by_path[finding.path]
        if not any(_is_same(finding, other, same_part=part == other_part) for other, other_part in earlier):
            earlier.append((finding, part))
            findings.append(finding)
    return findings, len(found) - len(real)


def comparable(lines: Sequence[str]) -> Numbered:
    """The lines that are not blank, each with its number and with its spacing evened out."""
    return [(number, text) for number, line in enumerate(lines, 1) if (text := _plain(line))]


def locate(numbered: Numbered, quote: str, near: int) -> tuple[int, int] | None:
    """The first and last line of the place nearest to `near` that holds `quote`."""
    quote = unfenced(quote) if quote.lstrip().startswith("```") else quote
    places = list(_places(numbered, quote, whole_lines=False))
    for prefix in (_NUMBER_AND_MARK, _NUMBER):  # the model may have copied them from the diff, or from a tool's answer
        places = places or list(_places(numbered, prefix.sub("", quote), whole_lines=True))
    return min(places, key=lambda place: abs(place[0] - near), default=None)


def _places(numbered: Numbered, quote: str, *, whole_lines: bool) -> Iterator[tuple[int, int]]:
    wanted = [text for line in quote.split("\n") if (text := _plain(line))]
    if not wanted:
        return
    quote = "\n".join(wanted)
    for at in range(len(numbered) - len(wanted) + 1):
        if wanted[0] in numbered[at][1]:
            window = numbered[at : at + len(wanted)]
            text = "\n".join(line for _, line in window)
            if quote == text or (quote in text and not whole_lines):
                yield window[0][0], window[-1][0]


def _plain(line: str) -> str:
    return " ".join((line if line.isprintable() else printable(line).replace("\ufeff", "")).split())


def _finding(files: "_Files", claim: "Claim") -> Finding | None:
    path, lines, numbered = files.named(claim.path)
    place = locate(numbered, claim.quote, claim.line)
    if place is None:
        return None
    start, end = place
    end = min(end, start + _MAX_CODE_LINES - 1)
    return Finding(
        priority=claim.priority,
        title=shortened(" ".join(printable(claim.title).split()), _MAX_TITLE_CHARS) or "A defect",
        reason=shortened(printable(claim.reason).strip(), _MAX_PROSE_CHARS),
        path=shown(path),
        start_line=start,
        end_line=end,
        code="\n".join(shortened(line, _MAX_LINE_CHARS) for line in lines[start - 1 : end]),
        fix=shortened(printable(claim.fix or "").strip(), _MAX_PROSE_CHARS) or None,
    )


class _Files:
    """The files that findings name, each read once."""

    def __init__(self, plan: ReviewPlan) -> None:
        self._plan = plan
        self._changes = {shown(each.old_path): each for each in plan.changes if each.old_path not in plan.after}
        self._changes |= {name: each for each in plan.changes for name in (each.path, each.name)}
        self._read: dict[str, tuple[list[str], Numbered]] = {}

    def named(self, name: str) -> tuple[str, list[str], Numbered]:
        """The path that the model means, and its lines: none, if it is not a file that the model may read."""
        path = posixpath.normpath(name)
        change = self._changes.get(path)
        path = change.path if change else path
        if path not in self._read:
            tree = self._plan.before if change and change.status == "D" else self._plan.after
            lines = tree.readable_lines(path) or []
            self._read[path] = lines, comparable(lines)
        return path, *self._read[path]


def _is_same(one: Finding, other: Finding, *, same_part: bool) -> bool:
    """One part may well see two defects in a line. Two parts that meet on the very same lines have seen one."""
    if one.start_line > other.end_line or other.start_line > one.end_line:
        return False
    if not same_part and (one.start_line, one.end_line) == (other.start_line, other.end_line):
        return True
    return SequenceMatcher(None, one.title.lower().split(), other.title.lower().split()).ratio() >= _SIMILAR
