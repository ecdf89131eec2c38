"""The chat's prompt. It stays open below all that is printed, and it alone reads the keyboard."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindingsBase
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import BeforeInput, TabsProcessor
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from fabrica.cli.chat.completion import Completions
from fabrica.cli.chat.scrollback import Scrollback
from fabrica.cli.terminal.lines import MARK, fitted
from fabrica.cli.terminal.screen import size, styled
from fabrica.core.text import printable

_QUIET_SECONDS = 0.6  # with a question in view and no key pressed, before keys can approve
_AWAY_SECONDS = 10  # with no key pressed, after which the user may be looking elsewhere
_ESCAPE_SECONDS = 0.02  # how long the rest of an escape sequence may take to arrive
_STYLE = Style.from_dict(
    {
        "completion-menu": "bg:default default",
        "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default ansicyan",
        "scrollbar.background": "bg:default",
        "scrollbar.button": "bg:ansibrightblack",
    }
)


class Prompt:
    """From the top: the turn's moving lines, the messages that wait, the text being typed, and the status line.

    A question takes the keyboard only while nothing is being typed, so no message is ever split or taken for a yes.
    """

    def __init__(
        self,
        keys: KeyBindingsBase,
        completions: Completions,
        history: Iterable[str],
        status: Callable[[], str],
        waiting: Callable[[], list[str]],
    ) -> None:
        self.completions = completions
        self.buffer = Buffer(
            completer=ThreadedCompleter(completions),
            complete_while_typing=True,
            history=InMemoryHistory(list(history)),
            tempfile_suffix=".md",
        )
        self.answer: asyncio.Future[str | None] | None = None  # while a question has the keyboard
        self.is_approving = False
        self.is_busy = False  # the chat is at work on a line
        self.question = ""
        self._set_aside = ""
        self._draft: Sequence[str] = ()
        self._waiting = waiting
        self._last_key_at = time.monotonic()
        self.scrollback = Scrollback()
        self._app: Application[None] = Application(
            self._layout(status), _STYLE, key_bindings=keys, output=self.scrollback.output, erase_when_done=True
        )
        self._app.ttimeoutlen = _ESCAPE_SECONDS
        self._app.timeoutlen = _ESCAPE_SECONDS
        self._app.key_processor.before_key_press += self._note_key

    @asynccontextmanager
    async def opened(self, on_close: Callable[[], None]) -> AsyncIterator[None]:
        """Show the prompt inside the block. `on_close` is also called if the terminal goes."""
        started = asyncio.Event()
        with self.scrollback.above(self._app):
            reading = asyncio.create_task(self._app.run_async(started.set, set_exception_handler=False))
            reading.add_done_callback(lambda _: on_close())
            await started.wait()
            try:
                yield
            finally:
                if self._app.is_running and not self._app.is_done:
                    self._app.exit()
                with suppress(EOFError, OSError):
                    await reading

    def draw(self, settled: Sequence[str] = (), draft: Sequence[str] = ()) -> None:
        """Print `settled` for good, and show `draft` until the next call."""
        sys.stdout.write("".join(f"{line}\n" for line in settled))
        self._draft = draft
        self.refresh()

    def refresh(self) -> None:
        self._app.invalidate()

    def take(self) -> str:
        """Empty the prompt, and return its text. Up brings it back."""
        text = self.buffer.text
        self.buffer.reset(append_to_history=True)
        return text

    def give_back(self, texts: Iterable[str]) -> None:
        """Put these before what is being typed."""
        if returned := "".join(f"{text}\n" for text in texts if text):
            typed = self.buffer.document
            text = returned + typed.text if typed.text else returned[:-1]
            self.buffer.document = Document(text, min(len(text), len(returned) + typed.cursor_position))

    def set_aside(self) -> None:
        """Let a waiting question have the keyboard. The text comes back after the answer."""
        if self.question and not self.answer:
            self._set_aside = "\n".join(filter(None, [self._set_aside, self.take()]))

    def ring_if_away(self) -> None:
        if time.monotonic() - self._last_key_at > _AWAY_SECONDS:
            self._app.output.bell()

    async def ask(self, question: str, options: Sequence[str], is_approval: bool) -> str:
        """Wait for a line that answers `question`, which is styled already. `options` are offered in a menu."""
        self.question = question
        self.is_approving = is_approval
        self.ring_if_away()
        try:
            while (typed := await self._read_answer(options)) is None:
                pass
        finally:
            self.question = ""
            self.give_back([self._set_aside])
            self._set_aside = ""
        print(f"{question} {printable(typed)}")
        return typed

    async def _read_answer(self, options: Sequence[str]) -> str | None:
        """None if the keyboard went back to the user's message."""
        asked_at = time.monotonic()
        quiet_seconds = _QUIET_SECONDS if self.is_approving else 0
        self.refresh()
        while self.buffer.text or time.monotonic() - max(asked_at, self._last_key_at) < quiet_seconds:
            await asyncio.sleep(0.03)
        self.answer = asyncio.get_running_loop().create_future()
        self.completions.options = options
        self.scrollback.announce(self.question)
        if options:
            self.buffer.complete_state = CompletionState(self.buffer.document, self.completions.at(Document()))
        self.refresh()
        try:
            return await self.answer
        finally:
            self.answer = None
            self.completions.options = None
            self.buffer.complete_state = None

    def _note_key(self, _: object) -> None:
        self._last_key_at = time.monotonic()

    def _layout(self, status: Callable[[], str]) -> Layout:
        search = SearchToolbar()
        label = BeforeInput(lambda: ANSI(f"{self.question} " if self.answer else ""))
        control = BufferControl(
            self.buffer,
            [label, TabsProcessor(char1=" ", char2=" ")],
            search_buffer_control=search.control,
            preview_search=True,
        )
        editor = Window(control, wrap_lines=True, dont_extend_height=True, get_line_prefix=self._margin)
        above = ConditionalContainer(
            Window(FormattedTextControl(self._lines_above), dont_extend_height=True), Condition(lambda: not self.answer)
        )
        below = Window(FormattedTextControl(lambda: ANSI(styled(status(), "dim"))), height=1)
        return Layout(HSplit([above, editor, search, CompletionsMenu(max_height=10), below]), editor)

    def _margin(self, line_number: int, wrap_count: int) -> ANSI:
        if self.answer:
            return ANSI("")
        return ANSI("  " if line_number or wrap_count else styled(MARK, "cyan"))

    def _lines_above(self) -> ANSI:
        lines = [*self.scrollback.unfinished_line(), *self._draft]
        if self.is_busy and not (self._draft or self.question):  # between two frames of the turn
            lines.append(styled("  Working (Esc stops)", "dim"))
        lines += [styled(fitted(line), "dim") for line in self._waiting()]
        if self.question and self.buffer.text:
            lines.append(styled("A question waits. Send your text first, or set it aside with Ctrl-O.", "warning"))
        room = max(1, size(sys.stdout).lines // 2)
        return ANSI("\n".join([*lines[-room:], ""]).expandtabs(4))
