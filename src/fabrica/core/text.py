"""Untrusted text, made fit for a terminal or a size limit."""

import re
from collections.abc import Sequence

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]|\x1b\][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"


def printable(text: str) -> str:
    """Drop escape sequences and control characters. Tabs and newlines stay."""
    return re.sub(f"{_ESCAPE_SEQUENCE}|{_CONTROL}", "", text)


def revealed(text: str) -> str:
    r"""Spell control characters out (`\x1b`), for text that the user is asked to approve."""
    return re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text)


def clip(text: str, limit: int) -> str:
    """Cut `text` to at most `limit` characters, ending in a mark that says so."""
    if len(text) <= limit:
        return text
    mark = f"\n[truncated: {len(text):,} characters in all]"
    if len(mark) > limit // 2:
        mark = "[truncated]" if limit > 20 else "…"
    return text[: limit - len(mark)] + mark


def shortened(line: str, limit: int) -> str:
    """Cut `line` to at most `limit` characters, ending in an ellipsis."""
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def some_of(names: Sequence[str], limit: int = 5) -> str:
    """The first names, and the number of the rest."""
    more = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {more:,} more" if more > 0 else "")


def unfenced(text: str) -> str:
    """`text` without the Markdown code fence that a model may have put around all of it."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```") and "\n" in text:
        return text.partition("\n")[2][:-3].strip()
    return text
