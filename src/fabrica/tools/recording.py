"""How tools tell undo what they are about to do. A child agent's tools reach the recorder of its parent's turn."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Protocol


class Write(NamedTuple):
    """What a file is to hold. None deletes it."""

    path: Path
    data: bytes | None
    mode: int | None


class Recorder(Protocol):
    def writing(self, writes: Sequence[Write]) -> AbstractContextManager[None]: ...

    def watching(self, roots: Sequence[Path], *, confined: bool) -> AbstractAsyncContextManager[None]: ...


current_recorder: ContextVar[Recorder | None] = ContextVar("current_recorder", default=None)


def writing(writes: Sequence[Write]) -> AbstractContextManager[None]:
    """A block that makes exactly these writes."""
    recorder = current_recorder.get()
    return recorder.writing(writes) if recorder else nullcontext()


def watching(roots: Sequence[Path], *, confined: bool) -> AbstractAsyncContextManager[None]:
    """A block in which a program may change anything below `roots`. It may outlast the call, and the turn.

    `confined` says that the program runs in the sandbox, where it cannot change secret files.
    """
    recorder = current_recorder.get()
    return recorder.watching(roots, confined=confined) if recorder else nullcontext()
