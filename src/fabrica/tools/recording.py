"""How tools tell undo what they are about to do. A run's recorder also serves its handoffs and its child agents."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from pathlib import Path

from fabrica.core.context import RunContext
from fabrica.core.recording import Write


def writing(writes: Sequence[Write]) -> AbstractContextManager[None]:
    """A block that makes exactly these writes."""
    context = RunContext.current()
    return context.recorder.writing(writes) if context and context.recorder else nullcontext()


def watching(roots: Sequence[Path], *, confined: bool) -> AbstractAsyncContextManager[None]:
    """A block in which a program may change anything below `roots`. It may outlast the call, and the turn.

    `confined` says that the program runs in the sandbox, where it cannot change secret files.
    """
    context = RunContext.current()
    return context.recorder.watching(roots, confined=confined) if context and context.recorder else nullcontext()
