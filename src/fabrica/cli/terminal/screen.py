"""The bottom of the terminal: lines that are redrawn, below lines that stay."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# Erases from the second column: tmux would take an erase from the top left corner for `clear`, and save the screen.
_ERASE = "\r\x1b[2K\x1b[C\x1b[J\r"
_NO_WRAP = "\x1b[?7l"
_WRAP = "\x1b[?7h"
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36", "warning": "1;33"}


class Screen:
    """The cursor rests at the top of the draft, so that no resize or wide character makes it lose count."""

    def __init__(self) -> None:
        self._drafting = False
        self._modes: list[Any] | None = None

    def draw(self, settled: Sequence[str] = (), draft: Sequence[str] = ()) -> None:
        """Print `settled` for good, and `draft` until the next call. Of a tall draft, only the end is shown."""
        draft = [] if is_dumb() else draft[-max(1, size(sys.stdout).lines // 2) :]
        text = (_ERASE if self._drafting else "") + "".join(f"{line}\n" for line in settled)
        if draft:
            back = f"\x1b[{len(draft) - 1}A" if len(draft) > 1 else ""
            text += _NO_WRAP + "\n".join(draft) + _WRAP + f"\r{back}"
        if self._drafting != bool(draft):
            self._drafting = bool(draft)
            self._mute_typing(self._drafting)
        print(text, end="", flush=True)

    def _mute_typing(self, muted: bool) -> None:
        """The echo of a key would move the cursor. What is typed meanwhile is kept for the next reader."""
        import termios

        with suppress(OSError, termios.error):
            terminal = sys.stdout.fileno()
            if os.tcgetpgrp(terminal) != os.getpgrp():  # a background job would be stopped for this
                return
            if muted:
                modes = termios.tcgetattr(terminal)
                # If the echo is off already, whoever turned it off will restore it, and may do so before we would.
                self._modes = list(modes) if modes[3] & termios.ECHO else None
                modes[3] &= ~termios.ECHO
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
            elif self._modes:
                termios.tcsetattr(terminal, termios.TCSANOW, self._modes)


def size(stream: Any) -> os.terminal_size:
    with suppress(OSError, ValueError):
        if all(found := os.get_terminal_size(stream.fileno())):
            return found
    return os.terminal_size((80, 24))


def is_dumb() -> bool:
    """Whether the terminal takes no escape sequences."""
    return os.environ.get("TERM") == "dumb"


def styled(text: str, style: str) -> str:
    """`text` is already safe for a terminal."""
    if os.environ.get("NO_COLOR") or is_dumb() or not style:
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
