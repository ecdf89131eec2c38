"""Runtimes whose model is reached through Pydantic AI. Each needs the `pydantic-ai` extra when it is created."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Protocol

from fabrica.agent.facade import Agent, Tool
from fabrica.bootstrap.runtime import LocalAgentRunCommand, LocalAgentRuntime, ToolLoopLimits
from fabrica.core.ports import Model
from fabrica.models.codex.model import CodexModel
from fabrica.system.extras import require_extra

if TYPE_CHECKING:
    from fabrica.integrations.pydantic_ai import PydanticAICompletionRequest, PydanticAIToolAwareTurnRequest


class Completion(Protocol):
    def complete(self, request: "PydanticAICompletionRequest") -> str | Awaitable[str]: ...


class TurnRunner(Protocol):
    def run_turn(self, request: "PydanticAIToolAwareTurnRequest") -> object:
        """Return, or be a coroutine that returns, a Pydantic AI `ModelResponse`."""


@dataclass(frozen=True)
class _Runtime(LocalAgentRuntime):
    build: Callable[[str | None], Model] = field(kw_only=True)  # from a command's model hint

    def _model_for(self, command: LocalAgentRunCommand) -> Model:
        return self.build(command.model_hint)


def create_pydantic_ai_local_agent_runtime(*, completion: Completion) -> LocalAgentRuntime:
    """A runtime whose model is your own object. Its `complete(request)`, sync or async, returns the answer's text."""
    require_extra("pydantic-ai", "A Pydantic AI runtime")
    from fabrica.integrations.pydantic_ai_runs import AgentRunModel, CompletionModel

    return _Runtime(build=lambda hint: AgentRunModel(CompletionModel(completion.complete, hint)))


def create_codex_pydantic_ai_local_agent_runtime(*, auth_file: str | PathLike[str] | None = None) -> LocalAgentRuntime:
    """A runtime that asks the subscription by way of a Pydantic AI agent."""
    require_extra("pydantic-ai", "A Pydantic AI runtime")
    from fabrica.integrations.pydantic_ai_runs import AgentRunModel

    return _Runtime(build=lambda hint: AgentRunModel(CodexModel(hint, auth_file=auth_file)))


def create_pydantic_ai_registered_tool_loop_runtime(
    *, turn_runner: TurnRunner, tools: Iterable[Tool] = (), limits: ToolLoopLimits | None = None
) -> LocalAgentRuntime:
    """A runtime with `tools`, whose `turn_runner.run_turn(request)` returns a Pydantic AI `ModelResponse`."""
    require_extra("pydantic-ai", "A Pydantic AI runtime")
    from fabrica.integrations.pydantic_ai_runs import TurnRunnerModel

    tools = tuple(tools)
    Agent(tools=tools)  # refuses unusable tools now, not at the first run
    return _Runtime(
        tools=tools, limits=limits or ToolLoopLimits(), build=lambda hint: TurnRunnerModel(turn_runner.run_turn, hint)
    )
