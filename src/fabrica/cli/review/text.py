"""A review for a person: highlighted on a terminal, and plain in a pipe."""

import re
import sys

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

from fabrica.cli.output import say
from fabrica.cli.terminal.screen import size
from fabrica.core.text import revealed
from fabrica.review import Finding, Review
from fabrica.review.formats import summary

_STYLES = {"P0": "bold reverse red", "P1": "bold red", "P2": "bold yellow", "P3": "bold cyan"}
_INDENT = 3
_MAX_PROSE_WIDTH = 100
_CI_COMMAND = re.compile(r"^\s*:(?=:)|##(?=\[|vso\[)")  # what GitHub Actions and Azure Pipelines obey in a log


def show(review: Review) -> None:
    width = size(sys.stdout).columns if sys.stdout.isatty() else _MAX_PROSE_WIDTH
    console = Console(width=width, highlight=False)
    for finding in review.findings:
        _show_finding(console, finding)
    for line in summary(review):
        say(_inert(Text(line)).plain)


def _show_finding(console: Console, finding: Finding) -> None:
    heading = Text.assemble((finding.priority, _STYLES[finding.priority]), " ", (finding.title, "bold"))
    place = Text(f"{' ' * _INDENT}{finding.path}:{finding.start_line}", "cyan")
    for line in (heading, place, Text(), *_code(finding), Text(), *_prose(console, Text(finding.reason))):
        console.print(_inert(line), soft_wrap=True)
    if finding.fix:
        for line in _prose(console, Text.assemble(("Fix: ", "green"), finding.fix)):
            console.print(_inert(line), soft_wrap=True)
    console.print()


def _inert(line: Text) -> Text:
    """A pipe may lead to a CI job's log. There, a space breaks up what would be a command."""
    if sys.stdout.isatty() or not _CI_COMMAND.search(line.plain):
        return line
    return Text(_CI_COMMAND.sub(r"\g<0> ", line.plain))


def _code(finding: Finding) -> list[Text]:
    code = revealed(finding.code)  # a hidden character may be the very defect
    syntax = Syntax("", Syntax.guess_lexer(finding.path, code), theme="ansi_dark")
    lines = syntax.highlight(code).split("\n")
    width = _INDENT + len(str(finding.end_line))
    return [Text.assemble((f"{at:>{width}} | ", "dim"), line) for at, line in enumerate(lines, finding.start_line)]


def _prose(console: Console, text: Text) -> list[Text]:
    lines = []
    for line in text.wrap(console, max(20, min(console.width, _MAX_PROSE_WIDTH) - _INDENT)):
        line.rstrip()
        lines.append(Text(" " * _INDENT) + line if line else line)
    return lines
