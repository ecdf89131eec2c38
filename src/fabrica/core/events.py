"""What a run yields. It ends with exactly one terminal event: the final `response`, or `task_failed`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import Any, Literal

from fabrica.core.details import Details
from fabrica.core.messages import Message
from fabrica.core.records import Record
from fabrica.core.results import RunResult
from fabrica.core.tools import Part, ToolOutput
from fabrica.core.usage import Quota, Usage


class NextState(StrEnum):
    """The states of graph mode, and the keys of `state_models`."""

    reasoning = "reasoning"
    tool_call = "tool_call"
    response = "response"


@dataclass(slots=True, kw_only=True)
class _Event(Record):
    step: int  # from 1; a step is one model request and the tool calls that it asks for
    timestamp: datetime = field(default_factory=partial(datetime.now, UTC))


@dataclass(slots=True, kw_only=True)
class TextDeltaEvent(_Event):
    """A piece of the answer, as it is written."""

    event_type: Literal["text_delta"] = "text_delta"
    text: str


@dataclass(slots=True, kw_only=True)
class ReasoningEvent(_Event):
    """What the provider shows of the model's thinking (from Codex, a summary), or its commentary on the way.

    For commentary, `focus` is "commentary".
    """

    event_type: Literal["reasoning"] = "reasoning"
    reasoning: str
    focus: str = ""
    next_state: NextState | None = None


@dataclass(frozen=True, slots=True)
class ToolExecutionResult(Record):
    """How a call went: its `output` if it was `ok`, else the `error` that the model reads.

    For a command or an edit, `details` has the exit code or the diff.
    """

    ok: bool
    output: ToolOutput | None = None
    error: str | None = None
    latency_ms: float = 0.0
    details: Details | None = None


@dataclass(slots=True, kw_only=True)
class ToolEvent(_Event):
    """A call starts, or finishes with a `result`. A call that pauses the run has a start and no finish."""

    event_type: Literal["tool"] = "tool"
    phase: Literal["start", "finish"]
    tool_name: str
    call_id: str
    arguments: Mapping[str, Any]
    result: ToolExecutionResult | None = None


@dataclass(slots=True, kw_only=True)
class ProgressEvent(_Event):
    """What was passed to `context.report_progress`. It names the call, if it came from a tool."""

    event_type: Literal["progress"] = "progress"
    text: str
    tool_name: str | None = None
    call_id: str | None = None


@dataclass(slots=True, kw_only=True)
class PartialOutputEvent(_Event):
    """The typed answer so far, as plain JSON data that is not validated yet. Ask for it with `partial_output=True`."""

    event_type: Literal["partial_output"] = "partial_output"
    value: Any


@dataclass(slots=True, kw_only=True)
class UsageEvent(_Event):
    """One model request has completed: this run's own, or (`delegated`) one made by a tool's agent."""

    event_type: Literal["usage"] = "usage"
    model: str
    usage: Usage
    total: Usage
    quota: Quota | None = None
    delegated: bool = False


@dataclass(slots=True, kw_only=True)
class RetryEvent(_Event):
    """The model is asked again in `delay` seconds, after a failure or a check's refusal. Discard its text so far."""

    event_type: Literal["retry"] = "retry"
    attempt: int
    delay: float
    error_code: str
    message: str


@dataclass(slots=True, kw_only=True)
class SteeringEvent(_Event):
    """A message from the run's inbox has entered the conversation."""

    event_type: Literal["steering"] = "steering"
    message: Message


@dataclass(slots=True, kw_only=True)
class ChildEvent(_Event):
    """An `event` of the `agent` that the call `call_id` runs. Its usage and progress come as this run's own events."""

    event_type: Literal["child"] = "child"
    agent: str
    call_id: str
    event: "Event"


@dataclass(slots=True, kw_only=True)
class ResponseEvent(_Event):
    """An answer. Graph mode, or a steered run, can give several; the last is `final` and carries the run's `result`."""

    event_type: Literal["response"] = "response"
    response: str | None = None
    parts: tuple[Part, ...] | None = None
    final: bool = False
    result: RunResult[Any] | None = field(default=None, repr=False)


@dataclass(slots=True, kw_only=True)
class TaskFailedEvent(_Event):
    """The run ended without an answer. `error_code` is stable, and `paused` if a call waits for a person."""

    event_type: Literal["task_failed"] = "task_failed"
    error_code: str
    message: str
    result: RunResult[Any] = field(repr=False)


Event = (
    TextDeltaEvent
    | PartialOutputEvent
    | ReasoningEvent
    | ToolEvent
    | ProgressEvent
    | UsageEvent
    | RetryEvent
    | SteeringEvent
    | ChildEvent
    | ResponseEvent
    | TaskFailedEvent
)
AgentEvent = Event  # its name in fabrix


def result_of(event: Event) -> RunResult[Any] | None:
    """The run's result if `event` is its terminal event."""
    return event.result if isinstance(event, (ResponseEvent, TaskFailedEvent)) else None
