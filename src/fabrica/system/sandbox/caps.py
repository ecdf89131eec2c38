"""Caps on the memory and the number of processes of a command, its descendants included."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Caps:
    """Watches one command. A cap of 0 is none.

    The kernel's own limits would not do: they count each process alone, or all of the user's, and a program that
    only reserves memory, as the JVM does, would fail.
    """

    memory_mb: int
    processes: int
    exceeded: str | None = field(default=None, init=False)  # completes "The command was stopped because it ..."
    _next_look: float = field(default=0.0, init=False)

    def hold(self, process_id: int) -> bool:
        """Whether the command may go on. Call it often; it looks five times a second."""
        now = time.monotonic()
        if not self._next_look:  # most commands are over before the first look
            self._next_look = now + _SECONDS_BETWEEN_LOOKS
        if now >= self._next_look and (self.memory_mb or self.processes):
            self.exceeded = self._excess(_family(process_id))
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return self.exceeded is None

    def _excess(self, family: "list[Process]") -> str | None:
        if self.processes and len(family) > self.processes:
            return f"had over {self.processes:,} processes (the setting `command_processes`)"
        limit = self.memory_mb * 2**20
        if limit and _memory(family, exact=False) > limit and _memory(family, exact=True) > limit:
            return f"used over {self.memory_mb:,} MiB of memory (the setting `command_memory_mb`)"
        return None


def _family(process_id: int) -> "list[Process]":
    import psutil

    try:
        leader = psutil.Process(process_id)
        return [leader, *leader.children(recursive=True)]
    except psutil.Error:
        return []


def _memory(family: "list[Process]", *, exact: bool) -> int:
    """The quick sum counts a shared page once for each process. The exact one is slower, and shares it out."""
    import psutil

    total = 0
    for process in family:
        with suppress(psutil.Error):
            usage = process.memory_full_info() if exact and psutil.LINUX else process.memory_info()
            total += getattr(usage, "pss", usage.rss)
    return total
