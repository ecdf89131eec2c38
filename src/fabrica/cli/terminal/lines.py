"""Lines that are set apart from the answer: notes, one-line summaries and diffs."""

import re
import sys
from collections.abc import Iterator
from textwrap import TextWrapper
from typing import TextIO

from fabrica.cli.output import note
from fabrica.cli.terminal.screen import size, styled
from fabrica.core.text import printable

MARK = "› "  # before what the user writes
_MAX_LINE_CHARS = 1000  # more than any screen is wide
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def aside(text: str, style: str = "dim", *, wrap: bool = True) -> None:
    """A note on stderr. On a terminal it is styled and wrapped."""
    if not sys.stderr.isatty():
        note(text)
        return
    text = printable(text)
    print(styled(wrapped(text, sys.stderr) if wrap else text, style), file=sys.stderr, flush=True)


def wrapped(text: str, stream: TextIO) -> str:
    """`text` with its long lines broken between words, to fit the terminal."""
    wrapper = TextWrapper(size(stream).columns, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) for line in text.split("\n"))


def show_users_line(text: str) -> None:
    lines = printable(text).rstrip().split("\n")
    print(f"\n{styled(MARK, 'cyan')}" + "\n  ".join(styled(line, "bold") for line in lines), flush=True)


def fitted(text: str, suffix: str = "") -> str:
    """One line of the screen."""
    from rich.cells import cell_len, set_cell_size

    line = printable(text[:_MAX_LINE_CHARS]).replace("\n", " ").expandtabs(4).rstrip()
    room = max(10, size(sys.stderr).columns - len(suffix))
    return (line if cell_len(line) <= room else f"{set_cell_size(line, room - 1)}…") + suffix


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line of a unified diff, and its style. Hunks are counted, since a removed `-- x` looks like a heading."""
    remaining = 0  # lines of the old and the new text
    for line in diff.rstrip("\n").split("\n"):
        if hunk := _HUNK.match(line):
            remaining = int(hunk[1] or 1) + int(hunk[2] or 1)
            yield line, "cyan"
        elif line.startswith("\\"):
            yield line, "dim"
        elif remaining <= 0 and not re.match(r"[-+](?![-+]{2} )| ", line):
            yield line, "bold"
        elif line.startswith(("+", "-")):
            remaining -= 1
            yield line, "green" if line.startswith("+") else "red"
        else:
            remaining -= 2
            yield line, ""
