"""How a run ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar, cast

from fabrica.core.errors import RunFailedError
from fabrica.core.messages import Item, ToolCallResult
from fabrica.core.usage import Usage

OutputT_co = TypeVar("OutputT_co", covariant=True)


class History(tuple[Item, ...]):
    """A transcript that remembers its conversation, so that going on from it keeps the backend's prompt cache."""

    conversation_id: str | None = None


@dataclass(frozen=True)
class RunResult(Generic[OutputT_co]):
    status: str  # "success", or the error code of the `task_failed` event
    output_text: str = ""
    error: str | None = None
    steps: int = 0
    usage_by_model: Mapping[str, Usage] = field(default_factory=dict)
    history: tuple[Item, ...] = field(default=(), repr=False)
    _output: object = field(default=None, repr=False)

    @property
    def succeeded(self) -> bool:
        return self.status == "success"

    @property
    def output(self) -> OutputT_co:
        """The validated answer, or its text if there is no `output_type`. Raises `RunFailedError` after a failure."""
        if not self.succeeded:
            raise RunFailedError(self.error or self.status, code=self.status)
        return cast(OutputT_co, self._output)

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_model.values(), Usage())

    @property
    def tool_results(self) -> tuple[ToolCallResult, ...]:
        return tuple(item for item in self.history if isinstance(item, ToolCallResult))
