"""Asking the user in the middle of a run: for an approval, or on the model's behalf."""

import asyncio
import os
import select
import sys
import termios
from collections.abc import Awaitable, Callable, Sequence

from fabrica.cli.output import note
from fabrica.cli.terminal.lines import diff_lines, fitted
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.terminal.screen import styled
from fabrica.core import threads
from fabrica.core.approval import BEYOND_THE_SANDBOX, ApprovalRequest, Decision
from fabrica.core.text import printable, revealed

Read = Callable[[str, Sequence[str], bool], Awaitable[str]]  # of a question, its options, and whether it approves
_YES = ("y", "yes")
_DECISIONS = {
    **dict.fromkeys(_YES, Decision("yes")),
    **dict.fromkeys(("a", "always"), Decision("always")),
    **dict.fromkeys(("p", "project"), Decision("always", keep=True)),
    **dict.fromkeys(("", "n", "no"), Decision("no")),
}
_POLL_SECONDS = 0.05


class Questions:
    """The terminal's adapter of each kind of question. The chat gives its prompt's way to `read` an answer."""

    def __init__(self, view: LiveView, read: Read | None = None) -> None:
        self._view = view
        self._read = read or _read_on_thread
        self._one_at_a_time = asyncio.Lock()

    async def approve(self, request: ApprovalRequest) -> Decision:
        """Only a plain yes approves. Any other words refuse, and are the reason that the model is given."""
        is_in_view = sys.stderr.isatty() and self._view.has_just_shown(request.preview)
        preview = "" if is_in_view else request.preview
        self._view.last_shown = request.preview
        lines = _preview_lines(preview, is_diff=request.kind in ("edit", "protected"))
        keys = "y: yes · n, or type why not"
        if request.always:
            keys += f"\na: always allow {request.always} · p: and keep that for this project"
        lines.append(styled(keys, "dim"))
        question = styled(f"{request.title}? [y/N]", "warning" if request.kind in BEYOND_THE_SANDBOX else "bold")
        while True:
            typed = await self._ask(lines, question, is_approval=True)
            decision = _DECISIONS.get(typed.lower(), Decision("no", typed))
            if decision.verdict != "always" or request.always:
                return decision
            lines = [styled("This one cannot be allowed for always.", "dim")]

    async def confirm(self, question: str, preview: str) -> bool:
        lines = _preview_lines(revealed(preview), is_diff=False)
        return (await self._ask(lines, _yes_or_no(question), is_approval=True)).lower() in _YES

    async def answer(self, question: str, options: Sequence[str]) -> str:
        """The model's own question. It is marked as such, so that it cannot pass for an approval."""
        numbered = {str(number): " ".join(printable(option).split()) for number, option in enumerate(options, 1)}
        lines = [styled(f"The agent asks: {printable(question)}", "bold")]
        lines += [f"  {number}. {option}" for number, option in numbered.items()]
        typed = await self._ask(lines, styled("A number, or your own answer:" if options else "Your answer:", "cyan"))
        return numbered.get(typed, typed)

    async def choose(self, question: str, options: Sequence[str]) -> int | None:
        """Pick from a menu: with the arrows, by number, or by words that only one option has. None if none is."""
        labels = [fitted(f"{number}. {option}", "    ").rstrip() for number, option in enumerate(options, 1)]
        while typed := await self._ask([], styled(question, "cyan"), labels):
            by_number = [label for label in labels if label.startswith(f"{typed}. ")]
            matches = by_number or [label for label in labels if typed.casefold() in label.casefold()]
            if typed in labels or len(matches) == 1:
                return labels.index(typed if typed in labels else matches[0])
        return None

    async def _ask(
        self, lines: Sequence[str], question: str, options: Sequence[str] = (), *, is_approval: bool = False
    ) -> str:
        async with self._one_at_a_time:
            with self._view.held():
                for line in lines:
                    print(line, file=sys.stdout if self._view.is_in_chat else sys.stderr, flush=True)
                return (await self._read(question, options, is_approval)).strip()


def can_ask() -> bool:
    """Whether there is a terminal to ask on."""
    try:
        os.close(_open_terminal())
    except OSError:
        return False
    return sys.stderr.isatty()


def ask_on_terminal(question: str, preview: str) -> bool:
    """A question with a yes or no for an answer, outside a conversation. With no terminal the answer is no."""
    if not can_ask():
        note(f"{question} No: there is no terminal to ask on. --approve grants it ahead of time.")
        return False
    for line in _preview_lines(revealed(preview), is_diff="\n@@ " in preview):
        print(line, file=sys.stderr, flush=True)
    return read_line(_yes_or_no(question)).strip().lower() in _YES


def _yes_or_no(question: str) -> str:
    return styled(f"{revealed(question)} [y/N]", "bold")


def _preview_lines(preview: str, *, is_diff: bool) -> list[str]:
    if is_diff and preview:
        return [styled(line, style) for line, style in diff_lines(preview)]
    return preview.rstrip().split("\n") if preview else []


async def _read_on_thread(question: str, _options: Sequence[str], _is_approval: bool) -> str:
    return await threads.in_thread(read_line, question)


def read_line(question: str) -> str:
    """What is typed after the question appears, with all the lines of a paste. Ctrl-D gives an empty answer."""
    with open(_open_terminal(), "rb", buffering=0) as terminal:
        termios.tcflush(terminal, termios.TCIFLUSH)
        print(f"{question} ", end="", file=sys.stderr, flush=True)
        typed = b""
        while not threads.is_abandoned():
            if not select.select([terminal], [], [], _POLL_SECONDS)[0]:
                if typed:
                    break
            elif line := terminal.read(4096):
                typed += line
            else:
                note()
                return ""
    return typed.decode(errors="ignore")


def _open_terminal() -> int:
    """A descriptor of standard input or, if that is piped, of the controlling terminal."""
    return os.dup(0) if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
