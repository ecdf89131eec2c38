"""Synchronous runtimes that take a command and return a result: thin wiring over `Agent`."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Protocol

from fabrica.agent.facade import Agent, Tool
from fabrica.core import threads
from fabrica.core.budget import require_positive
from fabrica.core.errors import InputError
from fabrica.core.messages import AssistantMessage, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse
from fabrica.core.results import RunResult
from fabrica.core.tools import ToolDefinition
from fabrica.models.codex.model import CodexModel
from fabrica.skills.context import LocalAgentContextBlock
from fabrica.skills.selection import as_instructions


@dataclass(frozen=True)
class LocalAgentRunCommand:
    """What a `LocalAgentRuntime` is asked: a `prompt`, and blocks of `context` that become its instructions."""

    prompt: str
    context: tuple[LocalAgentContextBlock, ...] = ()
    model_hint: str | None = None  # a model's name, for the Codex runtime

    def __post_init__(self) -> None:
        TextMessage(self.prompt)

    @property
    def instructions(self) -> str:
        return as_instructions(self.context)


@dataclass(frozen=True)
class ToolLoopLimits:
    """How far a runtime's tool loop may go. One round too many ends with `max_steps`, and a longer result is cut."""

    max_tool_iterations: int = 4
    max_tool_result_chars: int = 4_000

    def __post_init__(self) -> None:
        require_positive(max_tool_iterations=self.max_tool_iterations, max_tool_result_chars=self.max_tool_result_chars)


@dataclass(frozen=True)
class ToolAwareModelResponse:
    """One turn of a `ToolAwareModel`: its answer, or the calls that it wants made."""

    output_text: str | None = None
    tool_calls: tuple[ToolCallRequest, ...] = ()

    def __post_init__(self) -> None:
        if self.output_text is None and not self.tool_calls:
            raise InputError("A ToolAwareModelResponse needs `output_text` or `tool_calls`.")


class ToolAwareModel(Protocol):
    """A model of your own that works a turn at a time, without streaming."""

    def run_turn(
        self,
        command: LocalAgentRunCommand,
        available_tools: tuple[ToolDefinition, ...],
        tool_results: tuple[ToolCallResult, ...] = (),
    ) -> ToolAwareModelResponse:
        """Answer `command`, or call some of `available_tools`. `tool_results` holds the run's results so far."""


@dataclass(frozen=True)
class LocalAgentRuntime:
    """Runs commands synchronously. Make one with a `create_*_runtime` function."""

    model: Model | ToolAwareModel | None = None  # None: the subscription
    tools: tuple[Tool, ...] = ()
    limits: ToolLoopLimits = ToolLoopLimits()
    auth_file: str | PathLike[str] | None = None

    def run(self, command: LocalAgentRunCommand) -> RunResult[str]:
        """Run to the end. A failed run is a result too: see `succeeded`."""
        agent = Agent(
            command.instructions,
            model=self._model_for(command),
            tools=self.tools,
            max_steps=self.limits.max_tool_iterations + 1,  # the last step only answers
            max_tool_result_chars=self.limits.max_tool_result_chars,
        )
        return agent.run_sync(command.prompt)

    def _model_for(self, command: LocalAgentRunCommand) -> Model:
        if self.model is None:
            return CodexModel(command.model_hint, auth_file=self.auth_file)
        return self.model if isinstance(self.model, Model) else _TurnModel(self.model, command)


def create_codex_local_agent_runtime(*, auth_file: str | PathLike[str] | None = None) -> LocalAgentRuntime:
    """A runtime on the subscription, with the Codex CLI's login or the one in `auth_file`.

    result = create_codex_local_agent_runtime().run(LocalAgentRunCommand("Name a metal."))
    """
    return LocalAgentRuntime(auth_file=auth_file)


def create_registered_tool_loop_runtime(
    *, model: Model | ToolAwareModel, tools: Iterable[Tool] = (), limits: ToolLoopLimits | None = None
) -> LocalAgentRuntime:
    """A runtime in which `model` may call `tools`, within `limits`."""
    runtime = LocalAgentRuntime(model, tuple(tools), limits or ToolLoopLimits())
    Agent(tools=runtime.tools)  # refuses unusable tools now, not at the first run
    return runtime


class _TurnModel(Model):
    """A `run_turn` object behind the Model port."""

    def __init__(self, model: ToolAwareModel, command: LocalAgentRunCommand) -> None:
        self.name, self._model, self._command = type(model).__name__, model, command

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        results = tuple(item for item in request.items if isinstance(item, ToolCallResult))
        turn = await threads.call(self._model.run_turn, self._command, tuple(request.tools), results)
        text = () if turn.output_text is None else (AssistantMessage(turn.output_text),)
        yield ModelResponse((*text, *turn.tool_calls), self.name)
