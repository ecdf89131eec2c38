"""The part of the terminal that moves: an answer as it arrives, a command's output, and a sign of life."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fabrica.cli.output import note
from fabrica.cli.terminal.lines import fitted
from fabrica.cli.terminal.screen import Screen, styled

if TYPE_CHECKING:
    from fabrica.cli.terminal.markdown import MarkdownStream

Draw = Callable[[Sequence[str], Sequence[str]], None]  # lines that stay, and lines that the next call replaces
_FRAME_SECONDS = 0.08
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_PROGRESS_LINES = 8
_SILENT_SECONDS = 10  # after which the sign of life says that the model is silent
_REMINDER_SECONDS = 30  # the same, where nothing is drawn


class LiveView:
    """Draws on a timer, so that a piece of text costs no more than appending it to a list.

    Unless it is `enabled` it draws nothing. Use it as a context manager, once for each turn. The chat gives
    its prompt's way to `draw`.
    """

    def __init__(self, *, enabled: bool = True, draw: Draw | None = None) -> None:
        self.enabled = enabled
        self.last_shown = ""  # the command or diff that was printed last, which need not be printed again
        self.is_in_chat = draw is not None
        self._stop_key = "Esc" if self.is_in_chat else "Ctrl-C"
        self._draw_lines = draw or Screen().draw
        self._stream: MarkdownStream | None = None
        self._unsettled: list[str] | None = None  # the stream's last lines, unless text has come since
        self._timer: asyncio.TimerHandle | None = None
        self._label: str | None = None
        self._waiting_since = 0.0
        self._retry_at = 0.0
        self._progress: deque[str] = deque(maxlen=_PROGRESS_LINES)
        self._held = False
        self._lock = threading.RLock()  # warnings come from other threads

    def __enter__(self) -> "LiveView":
        logging.getLogger("fabrica").addFilter(self._make_room)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("fabrica").removeFilter(self._make_room)
        self.pause()

    def has_just_shown(self, text: str) -> bool:
        return text.strip() == self.last_shown.strip()

    def wait(self, label: str | None = None, *, retry_in: float = 0) -> None:
        """Show a sign of life. With no `label`, the wait is for the model, after a countdown of `retry_in` seconds."""
        self._label = label
        self._retry_at = time.monotonic() + retry_in
        self._waiting_since = self._retry_at
        self._progress.clear()
        self._schedule(0)

    def add_progress(self, text: str) -> None:
        """Show the last lines of `text` above the sign of life, until the next `wait`."""
        self._progress += text.splitlines()[-_PROGRESS_LINES:]

    def add_text(self, text: str, *, after_gap: bool = False) -> None:
        """Add to the answer. With no text, this only notes that the model is not silent."""
        self._waiting_since = time.monotonic()
        if not (self.enabled and text):
            return
        if self._stream is None:
            from fabrica.cli.terminal.markdown import MarkdownStream

            self._stream = MarkdownStream()
            self._draw([""] * after_gap)
        self._stream.add(text)
        self._unsettled = None
        self._schedule(_FRAME_SECONDS)

    def pause(self, *, void: bool = False) -> None:
        """Finish what is being drawn, so that something else can be printed. `void` takes the text back."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        stream = self._stream
        self._stream = None
        self._unsettled = None
        lines: list[str] = []
        try:
            if stream and not void:
                lines = stream.take(final=True)[0]
            elif stream and stream.has_settled:
                lines = [styled("[That answer broke off. It starts again below.]", "yellow")]
        finally:
            self._draw(lines)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the view from drawing while a question is asked."""
        self._held = True
        self._draw([])
        try:
            yield
        finally:
            self._waiting_since = time.monotonic()
            self._held = False

    def _make_room(self, _record: logging.LogRecord) -> bool:
        self._draw([])
        return True

    def _schedule(self, delay: float) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay, self._frame if self.enabled else self._remind)

    def _remind(self) -> None:
        self._timer = None
        silence = time.monotonic() - self._waiting_since
        if silence < _REMINDER_SECONDS:
            self._schedule(_REMINDER_SECONDS - silence)
        elif self._label is None:
            note(f"Still waiting for the model after {silence:.0f} s. {self._stop_key} stops.")

    def _frame(self) -> None:
        self._timer = None
        started = time.monotonic()
        settled: list[str] = []
        if self._stream and self._unsettled is None:
            settled, self._unsettled = self._stream.take()
        self._draw(settled, [*(self._unsettled or ()), *self._sign_of_life(started)])
        self._schedule(max(_FRAME_SECONDS, 4 * (time.monotonic() - started)))  # a huge block gets fewer frames

    def _sign_of_life(self, now: float) -> list[str]:
        from fabrica.models.local.hub import is_showing_progress

        if is_showing_progress():
            return []
        waited = now - self._waiting_since
        if now < self._retry_at:
            state = f"Trying again in {math.ceil(self._retry_at - now)} s ("
        elif self._label is None and waited > _SILENT_SECONDS:
            state = f"Waiting for the model ({waited:.0f} s, "
        elif self._stream:
            state = "Writing ("
        else:
            state = f"{self._label or 'Working'} ({waited:.0f} s, "
        sign = _SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)]
        lines = [fitted(f"  │ {line}") for line in self._progress]
        lines.append(f"{sign} {state}{self._stop_key} stops)")
        return [styled(line, "dim") for line in lines]

    def _draw(self, settled: list[str], draft: Sequence[str] = ()) -> None:
        with self._lock:
            if self.enabled:
                self._draw_lines(settled, () if self._held else draft)
