"""What every match of a regular expression holds, so that a search can skip a file before it masks it.

To try the pattern itself on unmasked text would let a model guess a secret piece by piece. Skipping by needles cannot:
no needle overlaps a mask, so a masked line that matches held its needles before it was masked, and the result is the
same as if every line had been masked and tried. The same goes for `file_filter`.
"""

import re
from collections import deque

from fabrica.system.secrets import MASK

Choice = list[str]  # a match holds at least one of these
_ANCHORS = ("^", "$", r"\A", r"\Z", r"\b", r"\B")
_TOKEN = re.compile(
    r"""(?xs)
      (?P<repeat> (?: [?*+] | \{\d*,?\d*\} ) [?+]? )
    | (?P<open> \( (?: \?: | \?P<\w+> | (?!\?) ) )
    | (?P<look> \(\?<?[=!] )
    | (?P<close> \) ) | (?P<bar> \| )
    | (?P<other> \[ \^?+ \]?+ (?>(?: \\. | [^\]\\] )*) \] | \\[AZbBdDsSwWtn] | \\[\[\]] | [.^$\]] | \(\?i\) )
    | (?P<plain> \\[ -/:-@\\^-`{-~] | [^\\(\[] )
    | (?P<unknown> . )"""
)


def needles(pattern: re.Pattern[str]) -> list[Choice]:
    """A match holds a text of each choice; the most telling comes first. In lower case, if case is ignored."""
    tokens = deque((found.lastgroup, found[0]) for found in _TOKEN.finditer(pattern.pattern))
    if any(kind == "unknown" for kind, _ in tokens):
        return []
    ignore_case = bool(pattern.flags & re.IGNORECASE)
    choices = sorted(_alternatives(tokens, ignore_case), key=_shortest, reverse=True)
    return [[text.lower() for text in choice] for choice in choices] if ignore_case else choices


def file_filter(pattern: re.Pattern[str]) -> re.Pattern[str] | None:
    """A pattern that finds something in an unmasked file if `pattern` matches one of its masked lines.

    There is one if no match can overlap a mask: it takes neither of a mask's brackets, nor what is between them.
    """
    pieces = []
    for token in _TOKEN.finditer(pattern.pattern):
        kind = token.lastgroup
        is_possessive = kind == "repeat" and token[0][1:].endswith("+")
        if kind in ("unknown", "look") or is_possessive:
            return None
        if token[0] in _ANCHORS:  # they would look at a secret's edge
            pieces.append("(?:)")
        elif kind in ("plain", "other") and any(re.fullmatch(token[0], bracket, pattern.flags) for bracket in "[]"):
            return None
        else:
            pieces.append(token[0])
    relaxed = re.compile("".join(pieces), pattern.flags)
    return None if relaxed.search(MASK) else without_leading_repeat(relaxed)


def without_leading_repeat(pattern: re.Pattern[str]) -> re.Pattern[str]:
    r"""A quicker pattern that finds at least the same lines. `\w+_\d` goes over a word from each letter; `_\d` not."""
    tokens = list(_TOKEN.finditer(pattern.pattern))
    if pattern.pattern.startswith("(?i)"):
        del tokens[0]
    if len(tokens) < 3 or tokens[0].lastgroup not in ("plain", "other") or tokens[1][0] not in ("+", "*"):
        return pattern
    if any(token.lastgroup == "unknown" for token in tokens):
        return pattern
    is_needed = tokens[1][0] == "+" and tokens[2].lastgroup != "plain"  # plain text is found fastest at the start
    first = tokens[0][0] if is_needed else ""
    return re.compile(first + pattern.pattern[tokens[1].end() :], pattern.flags)


def _alternatives(tokens: deque[tuple[str | None, str]], ignore_case: bool) -> list[Choice]:
    branches = [_sequence(tokens, ignore_case)]
    while tokens and tokens.popleft()[0] == "bar":
        branches.append(_sequence(tokens, ignore_case))
    if len(branches) == 1:
        return branches[0]
    if not all(branches):
        return []
    return [[text for branch in branches for text in max(branch, key=_shortest)]]


def _sequence(tokens: deque[tuple[str | None, str]], ignore_case: bool) -> list[Choice]:
    choices: list[Choice] = []
    runs = [""]
    while tokens and tokens[0][0] not in ("bar", "close"):
        kind, text = tokens.popleft()
        inner = _alternatives(tokens, ignore_case) if kind in ("open", "look") else []
        repeat = tokens.popleft()[1] if tokens and tokens[0][0] == "repeat" else ""
        is_required = repeat[:1] in ("", "+")
        if kind == "open" and is_required:
            choices += inner
        # U+FFFD stands for bytes that are not text, and only ASCII is lowered in a file's bytes.
        is_plain = kind == "plain" and (text.isascii() or not (ignore_case or text == "\ufffd"))
        if is_plain and is_required:
            runs[-1] += text[-1]
        if repeat or not is_plain:
            runs.append("")
    return choices + [[run] for run in runs if run.lower() not in MASK]


def _shortest(choice: Choice) -> int:
    return min(map(len, choice))
