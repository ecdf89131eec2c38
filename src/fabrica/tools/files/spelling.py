"""Text that looks the same: a model types plain quotes, dashes and spaces, and composed accents."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from heapq import nlargest
from pathlib import Path

from fabrica.system.paths import names_in

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\xa0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " ")
)
_MAX_COMPARED = 5000
_MAX_COMPARED_LINES = 50
_MAX_COMPARED_CHARS = 300
_WORD = re.compile(r"\w+")


def plain_punctuation(text: str) -> str:
    return text.translate(_PLAIN)


def as_stored(path: Path, *, writing: bool) -> Path:
    """`path`, with each missing part replaced by the one name in its folder that looks the same.

    A write may be meant to make a new file, so there only another Unicode form of the very same letters counts.
    """
    if os.path.lexists(path):
        return path
    form: Callable[[str], str] = composed if writing else _appearance
    stored = Path(path.anchor)
    for depth, part in enumerate(path.parts[1:], 1):
        if not os.path.lexists(stored / part):
            wanted = form(part)
            twins = [name for name in names_in(stored) if form(name) == wanted]
            if len(twins) != 1:
                return stored.joinpath(*path.parts[depth:])
            part = twins[0]
        stored /= part
    return stored


def closest(wanted: str, names: Sequence[str]) -> list[str]:
    """Up to three names that differ from `wanted` in case, in accents or in a letter or two."""
    from difflib import get_close_matches

    by_outline: dict[str, list[str]] = {}
    for name in names:
        by_outline.setdefault(_outline(name), []).append(name)
    outline = _outline(wanted)
    if outline in by_outline:
        return by_outline[outline][:3]
    close = get_close_matches(outline, list(by_outline)[:_MAX_COMPARED], cutoff=0.75)
    return [by_outline[each][0] for each in close]


def most_alike(wanted: str, lines: Sequence[str]) -> str | None:
    """The line that is closest to `wanted`, if any is close, among those that share the most words with it."""
    from difflib import get_close_matches

    words = set(_WORD.findall(wanted))
    likely = nlargest(_MAX_COMPARED_LINES, lines, key=lambda line: len(words.intersection(_WORD.findall(line))))
    by_start = {line[:_MAX_COMPARED_CHARS]: line for line in likely}
    close = get_close_matches(wanted[:_MAX_COMPARED_CHARS], by_start, n=1)
    return by_start[close[0]] if close else None


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _appearance(name: str) -> str:
    visible = "".join(each for each in name if unicodedata.category(each) != "Cf")
    return plain_punctuation(unicodedata.normalize("NFKC", visible)).strip()


def _outline(name: str) -> str:
    decomposed = unicodedata.normalize("NFD", _appearance(name).casefold())
    return "".join(each for each in decomposed if not unicodedata.combining(each))
