"""The commands of one conversation: those that still run, and the /tmp, home and loopback that they share."""

import asyncio
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fabrica.core.errors import ToolError
from fabrica.core.threads import in_thread, is_abandoned
from fabrica.system.process import ProcessResult
from fabrica.system.sandbox.caps import Caps

if TYPE_CHECKING:
    from fabrica.core.approval import Kind
    from fabrica.system.sandbox.bubblewrap import Sandbox
    from fabrica.system.sandbox.enclosure import Enclosure
    from fabrica.tools.shell.output import CommandOutput

MAX_RUNNING = 16
_POLL_SECONDS = 0.05
_END_SECONDS = 5
_OUTLIVED = re.compile(rb"outlived (\d+)\n")


@dataclass
class Span:
    """When a sandboxed command could write, in nanoseconds as files are dated."""

    line: str
    began: int = field(default_factory=time.time_ns)
    ended: int = sys.maxsize


@dataclass(eq=False)
class Command:
    """One command line and all its processes. It runs on a thread of its own, so it can outlast its call."""

    line: str
    kind: "Kind"  # of the approval that it took
    sandbox: "Sandbox | None"
    output: "CommandOutput"
    caps: Caps
    id: int = 0  # once it has gone into the background
    result: ProcessResult | Exception | None = None  # once all its processes have ended
    shell_exit_code: int | None = None  # if the shell has ended, and has left processes behind
    is_stopped: bool = False
    complaints: bytearray = field(default_factory=bytearray)  # the sandbox's: the command's stderr joins its stdout
    _began: float = field(default_factory=time.monotonic)
    _ended: threading.Event = field(default_factory=threading.Event)
    _keyboard: int | None = None
    _group: int | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    @property
    def can_write(self) -> bool:
        return not (self.sandbox and self.sandbox.read_only)

    def start(self, run: Callable[..., ProcessResult], enclosure: "Enclosure", *, with_input: bool) -> None:
        """`run` takes the options of `run_process`. With input, it reads from a terminal, as a REPL wants to."""

        def watch(group: int) -> bool:
            if self._group is None:
                self._group = group
                enclosure.note_process(group)
                cleanup.callback(enclosure.forget_process, group)
            return self.caps.hold(group) and not self.is_stopped

        def work() -> None:
            try:
                with cleanup:
                    self.result = run(stdin=stdin, on_stdout=self.output.take, on_stderr=self._complain, watch=watch)
            except Exception as error:
                self.result = error
            finally:
                self._ended.set()

        cleanup = ExitStack()
        stdin = self._open_terminal(cleanup) if with_input else b""
        threading.Thread(target=work, daemon=True, name="fabrica-command").start()

    def _open_terminal(self, cleanup: ExitStack) -> int:
        import termios

        self._keyboard, terminal = os.openpty()
        weakref.finalize(self, os.close, self._keyboard)
        cleanup.callback(os.close, terminal)
        os.set_blocking(self._keyboard, False)
        modes = termios.tcgetattr(terminal)
        modes[3] &= ~termios.ECHO  # nobody reads the screen
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        return terminal

    def _complain(self, chunk: bytes) -> bool:
        if outlived := _OUTLIVED.search(chunk):
            self.shell_exit_code = int(outlived[1])
        self.complaints += _OUTLIVED.sub(b"", chunk)
        del self.complaints[2**12 :]
        return True

    def note(self, sentence: str) -> None:
        """Tell the model this with the next output."""
        self.complaints += os.fsencode(f"{sentence}\n")

    def take_exit_code(self, is_running: bool) -> int | None:
        """None if it runs or was stopped. That of a shell which has left processes behind is given once, at once."""
        code = self.shell_exit_code
        self.shell_exit_code = None
        if is_running or self.is_stopped or self.caps.exceeded or not isinstance(self.result, ProcessResult):
            return code
        returncode = self.result.returncode
        return returncode if returncode >= 0 else 128 - returncode  # as shells do

    def type(self, text: str) -> None:
        if self._keyboard is None:
            raise ToolError("That command has no input. Start it with background=true.", code="invalid_arguments")
        data = text.encode()
        with suppress(OSError):
            data = data[os.write(self._keyboard, data) :]
        if data and self.is_running:
            raise ToolError(f"The command is not reading its input. The last {len(data):,} bytes were not typed.")

    async def wait(self, seconds: float, until: Callable[[], bool], report: Callable[[str], None] | None) -> None:
        """Wait for its end, for `until`, or for that long. Meanwhile, `report` gets its output."""
        deadline = time.monotonic() + seconds

        def follow() -> None:
            while not self._ended.wait(_POLL_SECONDS) and time.monotonic() < deadline:
                if is_abandoned() or until():
                    return
                self.output.report(report)

        await in_thread(follow)

    async def ended(self) -> None:
        await in_thread(self._ended.wait)

    def stop(self) -> None:
        """Kill all its processes, and wait until they are dead."""
        self.is_stopped |= self.is_running
        self._ended.wait(_END_SECONDS)


class Commands:
    """Make one for each conversation, and close it at the end. Else its commands end with it, or with this process.

    Making one does no I/O, and it can be used again after `close`.
    """

    def __init__(self) -> None:
        self.is_read_only = False  # then no command that can write starts, even if it was approved a moment before
        self.spans: list[Span] = []
        self._started: list[Command] = []
        self._background: dict[int, Command] = {}  # until the model has been told of their end
        self._last_id = 0
        self._enclosure: Enclosure | None = None
        self._end: Callable[[], object] = lambda: None
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = threading.Lock()

    def running(self) -> list[Command]:
        """Those in the background, the oldest first."""
        return [command for command in list(self._background.values()) if command.is_running]

    def writers(self) -> list[Command]:
        """Those that run and can change the workspace, in the background or not."""
        return [command for command in self._started if command.is_running and command.can_write]

    def close(self) -> None:
        """Stop them all, and delete what they wrote outside the workspace."""
        with self._lock:
            self._end()
            self._enclosure = None
            self._background.clear()

    async def aclose(self) -> None:
        """`close`, and wait until undo has recorded what the stopped commands wrote."""
        await in_thread(self.close)
        if tasks := [task for task in self._tasks if task.get_loop() is asyncio.get_running_loop()]:
            await asyncio.wait(tasks)

    def enclosure(self) -> "Enclosure":
        from fabrica.system.sandbox.bubblewrap import new_enclosure

        with self._lock:
            if self._enclosure is None:
                self._enclosure = new_enclosure()
                self._end = weakref.finalize(self, _end, self._started, self._enclosure)
            return self._enclosure

    def start(self, command: Command, run: Callable[..., ProcessResult], *, with_input: bool) -> None:
        if self.is_read_only and command.can_write:
            raise ToolError("The workspace is read-only for now.", code="denied")
        command.start(run, self.enclosure(), with_input=with_input)
        with self._lock:
            self._started[:] = [each for each in (*self._started, command) if each.is_running]

    def keep(self, command: Command, afterwards: Coroutine[Any, Any, None]) -> None:
        """Let a command go on in the background, with an id. `afterwards` runs beside it."""
        with self._lock:
            self._last_id += 1
            command.id = self._last_id
            self._background[command.id] = command
        task = asyncio.create_task(afterwards)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def find(self, command_id: int) -> Command:
        if command := self._background.get(command_id):
            return command
        others = ", ".join(str(each.id) for each in self.running()) or "none"
        raise ToolError(f"There is no session {command_id}. Running now: {others}.", code="invalid_arguments")

    def forget(self, command: Command) -> None:
        self._background.pop(command.id, None)


def stop_all(commands: list[Command]) -> None:
    for command in commands:
        command.is_stopped |= command.is_running
    for command in commands:
        command.stop()


def _end(commands: list[Command], enclosure: "Enclosure") -> None:
    stop_all(commands)
    enclosure.close()
