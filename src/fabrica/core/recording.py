"""The port through which a run's tools reach undo."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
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
