"""What a command prints: shown to the user as it comes, and to the model at the end. Both see it masked."""

import time
from collections.abc import Callable
from pathlib import Path

from fabrica.core.text import printable
from fabrica.system.exclusions import settings_for
from fabrica.system.secrets import mask_secrets
from fabrica.system.settings import Settings
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.document import with_newlines
from fabrica.tools.shell.sandbox import Survey
from fabrica.tools.shell.withheld import WithheldValues, withheld_values

_SHOWN_CHARS = 15_000  # of the output's start, and as many of its end
_KEPT_BYTES = 2**18  # far more than is shown, so that a secret is masked before anything is cut
_LIVE_BYTES = 2**13  # of the latest lines, in one report
_SECONDS_BETWEEN_REPORTS = 0.1


class CommandOutput:
    """The start and the end of a stream of any length."""

    def __init__(self, withheld: WithheldValues, report: Callable[[str], None] | None) -> None:
        self._withheld = withheld
        self._report = report
        self._kept = bytearray()
        self._size = 0
        self._reported = 0  # bytes of the stream
        self._next_report = 0.0

    def take(self, chunk: bytes) -> bool:
        self._size += len(chunk)
        self._kept += chunk
        del self._kept[_KEPT_BYTES:-_KEPT_BYTES]
        return True

    def report(self, *, is_last: bool = False) -> None:
        """Pass on the new lines. A line waits until it is whole, since half a secret would not be recognised."""
        waiting = self._size - self._reported
        if not self._report or not waiting or (time.monotonic() < self._next_report and not is_last):
            return
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        fresh = bytes(self._kept[-min(waiting, _LIVE_BYTES) :])
        end = len(fresh) if is_last else max(fresh.rfind(b"\n"), fresh.rfind(b"\r")) + 1
        if not end:
            return
        self._reported = self._size - len(fresh) + end
        lines = fresh[:end].splitlines()
        if waiting > _LIVE_BYTES:
            lines[0] = "[…]".encode()
        self._report(self._masked(b"\n".join(lines)) + "\n")

    def text(self) -> str:
        text = self._masked(self._kept).rstrip()
        if len(text) <= 2 * _SHOWN_CHARS and self._size == len(self._kept):
            return text
        shown = min(_SHOWN_CHARS, len(text) // 2)
        return f"{text[:shown]}\n[… the middle of {self._size:,} bytes is left out …]\n{text[len(text) - shown :]}"

    def _masked(self, data: bytes | bytearray) -> str:
        text = printable(with_newlines(data.decode(errors="replace"), "\n"))
        return self._withheld.mask(mask_secrets(text)[0])


def masked_output(root: Path, settings: Settings, command: str) -> CommandOutput:
    """For a command that the user runs in the workspace `root`, and whose output a model will read."""
    workspace = Workspace(str(root), settings_for(root, settings))
    return CommandOutput(withheld_values(workspace, Survey.of(workspace), command), None)
