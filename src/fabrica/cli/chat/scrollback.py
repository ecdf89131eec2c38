"""Printing above a prompt that stays open."""

import io
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from prompt_toolkit import Application
from prompt_toolkit.application import in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth, DummyOutput
from prompt_toolkit.output.vt100 import Vt100_Output

from fabrica.cli.terminal.screen import is_dumb, size

_MAX_LINE_CHARS = 500  # shown of a line that has not ended


class Scrollback(io.TextIOBase):
    """Stands in for stdout and stderr, and prints their whole lines with the prompt's next frame.

    prompt_toolkit's own `patch_stdout` leaves raw mode for each print, and keys that are pressed then get changed.
    """

    def __init__(self) -> None:
        self._terminal = sys.stdout
        self._frames = _Frames(sys.stdout, self._size, default_color_depth=ColorDepth.from_env(), enable_cpr=False)
        self.output = DummyOutput() if is_dumb() else self._frames
        self._pieces: list[str] = []
        self._unfinished = ""
        self._lock = threading.Lock()  # warnings come from other threads

    @contextmanager
    def above(self, app: Application[None]) -> Iterator[None]:
        self._app = app
        app.before_render += self._start_frame
        app.after_render += self._end_frame
        if is_dumb():  # nothing is redrawn there, so typing is only echoed
            app.current_buffer.on_text_insert += lambda buffer: self._echo(buffer.document.char_before_cursor)
        try:
            with ExitStack() as streams:
                streams.enter_context(redirect_stdout(self))
                if sys.stderr.isatty():
                    streams.enter_context(redirect_stderr(self))
                yield
        finally:
            self._echo(self._take_lines() + self._unfinished)

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Hide the prompt and leave the keyboard alone, so that another program can use the terminal."""
        async with in_terminal():
            self._echo(self._take_lines())
            yield

    def announce(self, question: str) -> None:
        """Print a question on a terminal that cannot show it in the prompt."""
        if is_dumb():
            self.write(f"{question}\n")

    def unfinished_line(self) -> list[str]:
        """Such as a progress bar, which writes over itself."""
        return [self._unfinished[-_MAX_LINE_CHARS:].rpartition("\r")[2]] if self._unfinished else []

    def write(self, text: str) -> int:
        with self._lock:
            self._pieces.append(text)
        self._app.invalidate()
        return len(text)

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._terminal.fileno()

    @property
    def encoding(self) -> Any:  # type: ignore[override]
        return self._terminal.encoding

    def _size(self) -> Size:
        columns, rows = size(self._terminal)
        return Size(rows, columns)

    def _take_lines(self) -> str:
        with self._lock:
            lines, line_end, self._unfinished = "".join([self._unfinished, *self._pieces]).rpartition("\n")
            self._pieces = []
        return lines + line_end

    def _echo(self, text: str) -> None:
        self._frames.write_raw(text)
        self._frames.flush()

    def _start_frame(self, app: Application[None]) -> None:
        self._frames.is_held = True
        if lines := self._take_lines():
            app.renderer.erase()
            self._frames.write_raw(lines)

    def _end_frame(self, _: object) -> None:
        self._frames.is_held = False
        self._frames.flush()


class _Frames(Vt100_Output):
    """Sends a frame in one piece, so that nothing flickers and a paste never finds its brackets switched off."""

    is_held = False

    def flush(self) -> None:
        if not self.is_held:
            super().flush()
