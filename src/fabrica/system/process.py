"""Child processes: no shell, bounded output, and nothing left running afterwards."""

import asyncio
import math
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from fabrica.core.threads import in_thread, is_abandoned

_POLL_SECONDS = 0.05
_PIPE_BYTES = 2**16  # all that a pipe holds
_DRAIN_SECONDS = 1.0  # a descendant that left the process group may hold the pipes open for ever
_open_to_commands: set[str] = set()


@dataclass(frozen=True)
class ProcessResult:
    returncode: int
    stdout: bytes
    stderr: bytes
    stdout_truncated: bool
    stderr_truncated: bool
    timed_out: bool


def child_environment(**extra: str) -> dict[str, str]:
    """Our environment without our credentials."""
    return {name: value for name, value in os.environ.items() if name != "FABRICA_API_KEY"} | extra


def search_path() -> str:
    """PATH for the programs that we run unconfined. It has no folder in which a model's command can put one."""
    writable = tuple(_open_to_commands)
    folders = [each for each in path_folders() if not f"{os.path.realpath(each)}/".startswith(writable)]
    return os.pathsep.join(folders) or os.defpath


def path_folders() -> list[str]:
    """PATH without its relative entries, which would find a program in a cloned repository."""
    return list(filter(os.path.isabs, os.get_exec_path())) or os.defpath.split(os.pathsep)


def note_open_to_commands(folder: str | os.PathLike[str]) -> None:
    """Keep this resolved folder out of `search_path` from now on. It may hold an activated `.venv`."""
    _open_to_commands.add(os.path.join(folder, ""))


def run_process(
    command: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | int = b"",
    timeout: float | None = None,
    max_output: int = 2**20,
    on_stdout: Callable[[bytes], bool] | None = None,
    pass_fds: Sequence[int] = (),
    watch: Callable[[int], bool] | None = None,
    on_stderr: Callable[[bytes], bool] | None = None,
) -> ProcessResult:
    """Run `command` in a process group of its own, and kill that group however the call ends.

    `stdin` is the input, or a descriptor to read it from. Output past `max_output` bytes a stream is read and dropped.
    `on_stdout` and `on_stderr` take a stream piece by piece instead, and end the process by returning False. So does
    `watch`, which gets the process's id many times a second. A program that cannot be started raises `OSError`.
    """
    source = subprocess.PIPE if stdin else subprocess.DEVNULL
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=child_environment() if env is None else env,
        stdin=stdin if isinstance(stdin, int) else source,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
        pass_fds=pass_fds,
    ) as process:
        stdout, stderr = _Capture(max_output), _Capture(max_output)
        try:
            if process.stdin:
                threading.Thread(target=_feed, args=(process.stdin, stdin), daemon=True).start()
            deadline = math.inf if timeout is None else time.monotonic() + timeout
            timed_out = _pump(process, on_stdout or stdout.take, on_stderr or stderr.take, deadline, watch)
        finally:
            kill_group(process.pid)
    return ProcessResult(process.returncode, bytes(stdout.data), bytes(stderr.data), stdout.cut, stderr.cut, timed_out)


async def run_process_async(command: Sequence[str | os.PathLike[str]], **options: Any) -> ProcessResult:
    """`run_process` for async code. When it is cancelled, the process is dead before the cancellation goes on."""
    ended = threading.Event()

    def work() -> ProcessResult:
        try:
            return run_process(command, **options)
        finally:
            ended.set()

    try:
        return await in_thread(work)
    except asyncio.CancelledError:
        await in_thread(ended.wait, _DRAIN_SECONDS)
        raise


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class _Capture:
    def __init__(self, limit: int) -> None:
        self.limit, self.data, self.cut = limit, bytearray(), False

    def take(self, chunk: bytes) -> bool:
        room = self.limit - len(self.data)
        self.data += chunk[:room]
        self.cut |= len(chunk) > room
        return True


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError, ValueError), pipe:
        rest = memoryview(data)
        while rest:
            rest = rest[pipe.write(rest) :]


def _pump(
    process: subprocess.Popen[bytes],
    stdout: Callable[[bytes], bool],
    stderr: Callable[[bytes], bool],
    deadline: float,
    watch: Callable[[int], bool] | None,
) -> bool:
    """Read until the process is done or no longer wanted. Return whether it ran out of time."""
    assert process.stdout and process.stderr
    exited = False
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map() or not exited:
            if is_abandoned():
                return False
            is_late = time.monotonic() >= deadline
            if is_late or (watch and not exited and not watch(process.pid)):
                timed_out = is_late and process.poll() is None
                _read(selector, wait=0)  # its last words are still in the pipes
                return timed_out
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            elif not _read(selector, wait=_POLL_SECONDS):
                return False
            if not exited and process.poll() is not None:
                exited, deadline = True, time.monotonic() + _DRAIN_SECONDS
                kill_group(process.pid)
    return False


def _read(selector: selectors.BaseSelector, *, wait: float) -> bool:
    """Hand what each pipe holds to its reader. Return whether they want more."""
    for key, _ in selector.select(wait):
        if not (chunk := os.read(key.fd, _PIPE_BYTES)):
            selector.unregister(key.fd)
        elif not key.data(chunk):
            return False
    return True
