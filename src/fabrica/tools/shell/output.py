"""What a command prints: shown to the user as it comes, and to the model at the end. Both see it masked."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from fabrica.core.text import printable
from fabrica.system.exclusions import settings_for
from fabrica.system.masking import Masker
from fabrica.system.secrets import mask_secrets
from fabrica.system.settings import Settings
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.document import with_newlines
from fabrica.tools.shell.survey import Survey

_SHOWN_CHARS = 15_000  # of the output's start, and as many of its end
_KEPT_BYTES = 2**21  # of each end too; it is masked before anything more is cut
_LIVE_BYTES = 2**13  # of the latest lines, in one report
_SECONDS_BETWEEN_REPORTS = 0.1
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class OutputFolder:
    """Where output that is too long for one result is kept, and the path under which commands see that folder."""

    path: Path
    shown_as: str

    def add(self, text: str) -> str | None:
        """Store `text`, and return its path for a command. None if it cannot be stored."""
        with suppress(OSError), NamedTemporaryFile(dir=self.path, suffix=".txt", delete=False) as file:
            file.write(f"{text}\n".encode())
            return os.path.join(self.shown_as, os.path.basename(file.name))
        return None


class CommandOutput:
    """The start and the end of a stream of any length. One thread fills it while another reads it."""

    def __init__(self, masker: Masker, folder: OutputFolder | None = None) -> None:
        self._masker = masker
        self._folder = folder
        self._kept = bytearray()
        self._size = 0
        self._reported = 0  # bytes of the stream
        self._next_report = 0.0
        self._last_arrival: float | None = None
        self._lock = threading.RLock()

    def take(self, chunk: bytes) -> bool:
        with self._lock:
            self._size += len(chunk)
            self._kept += chunk
            self._last_arrival = time.monotonic()
            if len(self._kept) > 3 * _KEPT_BYTES:
                del self._kept[_KEPT_BYTES:-_KEPT_BYTES]
        return True

    def has_paused(self) -> bool:
        """Whether something has arrived, and then nothing for a moment."""
        return self._last_arrival is not None and time.monotonic() > self._last_arrival + _PAUSE_SECONDS

    def expect_more(self) -> None:
        """Let `has_paused` count from now."""
        self._last_arrival = None

    def report(self, report: Callable[[str], None] | None, *, is_last: bool = False) -> None:
        """Pass on the new lines. A line waits until it is whole, since half a secret would not be recognised."""
        with self._lock:
            waiting = self._size - self._reported
            if not report or not waiting or (time.monotonic() < self._next_report and not is_last):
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
        report(self._masked(b"\n".join(lines)) + "\n")

    def read(self, report: Callable[[str], None] | None = None) -> str:
        """All that came since the last `read`, for the model. The middle of a long text is cut, and kept in a file."""
        with self._lock:
            self.report(report, is_last=True)
            data = self._kept
            size = self._size
            self._kept = bytearray()
            self._size = self._reported = 0
        if size > len(data):
            data[_KEPT_BYTES:-_KEPT_BYTES] = f"\n[… {size - 2 * _KEPT_BYTES:,} bytes were not kept …]\n".encode()
        text = self._masked(data).rstrip()
        if len(text) <= 2 * _SHOWN_CHARS:
            return text
        start = text[:_SHOWN_CHARS]
        end = text[-_SHOWN_CHARS:]
        note = f"the middle of {size:,} bytes is left out"
        if self._folder and (file := self._folder.add(text)):
            first = start.count("\n") + 1
            last = text.count("\n") - end.count("\n") + 1
            note += f": it is in lines {first}-{last} of {file}, which a command can read"
        return f"{start}\n[… {note} …]\n{end}"

    def _masked(self, data: bytes | bytearray) -> str:
        text = printable(with_newlines(data.decode(errors="replace"), "\n"))
        return mask_secrets(self._masker.mask_values(text)[0])[0]


def masker_for(workspace: Workspace, survey: Survey, *, is_confined: bool) -> Masker:
    """Knows the withheld values of every folder and repository that a command can reach.

    A confined command cannot change Git's history, so it does not wait for that to be read.
    """
    repositories = [repository.top for repository in survey.repositories]
    masker = Masker(workspace.main.secret_files, survey.withheld, repositories)
    masker.read_files()
    if not is_confined:
        masker.read_history()
    return masker


def masked_output(root: Path, settings: Settings) -> CommandOutput:
    """For a command that the user runs in the workspace `root`, and whose output a model will read."""
    workspace = Workspace(str(root), settings_for(root, settings))
    return CommandOutput(masker_for(workspace, Survey.of(workspace), is_confined=False))
