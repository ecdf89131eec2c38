"""Asking the user in the middle of a run: for an approval, or on the model's behalf."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fabrica.cli.output import note
from fabrica.cli.terminal.keyboard import open_keyboard, open_terminal
from fabrica.cli.terminal.lines import aside, diff_lines
from fabrica.cli.terminal.live import paused_view
from fabrica.cli.terminal.screen import styled
from fabrica.core.approval import BEYOND_THE_SANDBOX, ApprovalRequest, Decision
from fabrica.core.text import revealed

_YES = ("y", "yes")
_ALWAYS = ("a", "always")
_NO = ("", "n", "no")


def can_ask() -> bool:
    """Whether there is a terminal to ask on."""
    try:
        os.close(open_terminal())
    except OSError:
        return False
    return sys.stderr.isatty()


def decide(question: ApprovalRequest) -> Decision:
    """Only a plain yes approves. Any other words refuse, and are the reason that the model is given."""
    with _showing(question.preview, is_diff=question.kind in ("edit", "protected")):
        always = f"a: always allow {question.always} · " if question.always else ""
        aside(f"y: yes · {always}n, or type why not")
        is_unusual = question.kind in BEYOND_THE_SANDBOX
        while True:
            typed = _read(styled(f"{question.title}? [y/N]", "warning" if is_unusual else "bold"))
            if answer := _answer(typed, may_be_always=question.always is not None):
                return answer
            aside("This one cannot be allowed for always.")


def ask_on_terminal(question: str, preview: str) -> bool:
    """A question with a yes or no for an answer. With no terminal the answer is no."""
    if not can_ask():
        note(f"{question} No: there is no terminal to ask on. --approve grants it ahead of time.")
        return False
    with _showing(revealed(preview), is_diff="\n@@ " in preview):
        return _read(styled(f"{revealed(question)} [y/N]", "bold")).lower() in _YES


def ask_user(question: str, options: Sequence[str]) -> str:
    """The model's own question. It is marked as such, so that it cannot pass for an approval."""
    with _showing("", is_diff=False):
        aside(f"The agent asks: {question}", "bold")
        numbered = {str(number): " ".join(option.split()) for number, option in enumerate(options, 1)}
        for number, option in numbered.items():
            aside(f"  {number}. {option}", "")
        typed = _read(styled("A number, or your own answer:" if options else "Your answer:", "cyan"))
    return numbered.get(typed, typed)


def _answer(typed: str, *, may_be_always: bool) -> Decision | None:
    word = typed.lower()
    if word in _YES:
        return Decision("yes")
    if word in _ALWAYS:
        return Decision("always") if may_be_always else None
    return Decision("no", reason="" if word in _NO else typed)


@contextmanager
def _showing(preview: str, *, is_diff: bool) -> Iterator[None]:
    with paused_view() as view:
        if preview and not (view and view.has_just_shown(preview)):
            lines = diff_lines(preview) if is_diff else ((line, "") for line in preview.rstrip().split("\n"))
            for line, style in lines:
                print(styled(line, style), file=sys.stderr, flush=True)
        if view and preview:
            view.last_shown = preview
        yield


def _read(prompt: str) -> str:
    with open_keyboard() as keyboard:
        return keyboard.read_line(f"{prompt} ").strip()
