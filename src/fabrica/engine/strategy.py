"""A step strategy decides what to ask next, and what an answer means."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from fabrica.core.errors import FabricaError
from fabrica.core.events import Event
from fabrica.core.messages import Item, TextMessage
from fabrica.core.ports import Model, ModelResponse
from fabrica.core.records import to_json
from fabrica.core.tools import Part

if TYPE_CHECKING:
    from fabrica.engine.partial import PartialOutput

MAX_REPAIRS = 2  # in a row
NOTE_MARK = "[runtime] "  # tells our passing remarks from the caller's standing rules


def runtime_note(text: str) -> TextMessage:
    return TextMessage(NOTE_MARK + text, "developer")


@dataclass(frozen=True, slots=True)
class Turn:
    """The next request, apart from the transcript."""

    model: Model
    instructions: str
    notes: tuple[Item, ...] = ()  # added to the transcript first
    tool_choice: str = "auto"
    output_schema: Mapping[str, Any] | None = None
    streams_text: bool = True
    partial_output: "Callable[[], PartialOutput] | None" = None  # makes a reader of the streamed text


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    output: object
    parts: tuple[Part, ...] | None = None
    already_sent: bool = False  # in an earlier `response` event


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a response means for the run."""

    items: Sequence[Item] = ()  # added after the response's own; tool calls among them are run
    events: Sequence[Event] = ()
    answer: Answer | None = None  # ends the run
    failure: FabricaError | None = None  # ends the run


class Strategy(Protocol):
    def next_turn(self) -> Turn: ...

    async def judge(self, response: ModelResponse, step: int) -> Verdict: ...

    def reject(self, problem: str) -> Verdict:
        """Take back the latest answer, which the agent's check refused."""

    async def recall(self, last: ModelResponse) -> Answer | None:
        """The answer, if the last response of an earlier run was that run's end."""


class Repairs:
    """Tells the model what was wrong with its answer, a bounded number of times."""

    def __init__(self) -> None:
        self.count = 0

    def ask(self, problem: str, code: str, schema: Mapping[str, Any] | None = None) -> Verdict:
        """Give the `schema` if the answer broke it: some servers ignore the one in the request."""
        self.count += 1
        if self.count > MAX_REPAIRS:
            message = f"The model gave no usable answer in {self.count} tries: {problem}"
            return Verdict(failure=FabricaError(message, code=code))
        note = f"That answer cannot be used: {problem}\nAnswer again, corrected."
        if schema:
            note += f" Answer with JSON alone, in this JSON Schema:\n{to_json(schema)}"
        return Verdict([runtime_note(note)])
