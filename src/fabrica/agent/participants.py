"""The agents of one run: the first, and those that it hands the conversation over to."""

import inspect
from collections.abc import Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fabrica.agent.arguments import Blueprint, Handoff, Instructions, handoff_to, registered
from fabrica.core.approval import Approver
from fabrica.core.approvers import FunctionApprover
from fabrica.core.callbacks import Callback, cancellable
from fabrica.core.context import RunContext
from fabrica.core.errors import ConfigurationError, FabricaError, InputError
from fabrica.core.events import NextState
from fabrica.core.ports import Model
from fabrica.core.toolbox import Toolbox
from fabrica.engine.direct import DirectStrategy
from fabrica.engine.participant import HandoffPath, Participant
from fabrica.engine.strategy import Strategy

if TYPE_CHECKING:
    from fabrica.engine.output import OutputType
    from fabrica.sessions import Session

# While a tool set opens: the context and the session of the run that it opens for.
opening_for: "ContextVar[tuple[RunContext[Any], str | Session | None]]" = ContextVar("opening_for")


class Participants:
    """Each is prepared when it first gets the conversation. What it opens stays open until `resources` closes."""

    def __init__(self, first: Blueprint, context: RunContext[Any], resources: AsyncExitStack) -> None:
        self._first = first
        self._context = context
        self._resources = resources
        self._prepared: dict[HandoffPath, Participant] = {}

    async def at(self, path: HandoffPath) -> Participant:
        if path not in self._prepared:
            self._prepared[path] = await self._prepare(_Place.find(self._first, path))
        return self._prepared[path]

    async def _prepare(self, place: "_Place") -> Participant:
        """The I/O that constructing an agent may not do."""
        agent = place.agent
        if agent.needs_deps and self._context.deps is None:
            raise InputError(f"The agent `{agent.name}` has a `deps_type`, so it needs `run(..., deps=...)`.")
        models = self._load_models(agent)
        toolbox = await self._open_tools(place)
        instructions = await self._text_of(agent.instructions)
        return Participant(
            name=agent.name,
            strategy=_strategy(place, models, instructions, toolbox),
            toolbox=toolbox,
            effort=agent.options.get("reasoning_effort"),
            settings=agent.options.get("model_settings") or {},
            web_search=agent.web_search,
            check=place.check,
            approver=self._approver(place.approve),
            handoffs=place.exits(),
            compact_at=agent.options.get("compact_at"),
        )

    def _load_models(self, agent: Blueprint) -> dict[NextState, Model]:
        models = {state: self._context.guarded(model) for state, model in agent.models.load().items()}
        for model in models.values():
            if agent.web_search and not model.can_search:
                raise ConfigurationError(
                    f"The provider of {model.name} has no web search. Use the provider codex, chatgpt or responses, "
                    "or leave the tool out.",
                    code="web_search_unavailable",
                )
        return models

    async def _open_tools(self, place: "_Place") -> Toolbox:
        agent = place.agent
        tools = list(agent.tools)
        token = opening_for.set((self._context, self._first.options.get("session")))
        try:
            for toolset in agent.toolsets:
                tools += await self._resources.enter_async_context(toolset.open())
        finally:
            opening_for.reset(token)
        if place.way_back:
            tools.append(registered(place.way_back))
        return agent.toolbox if len(tools) == len(agent.tools) else Toolbox(tools, agent.toolbox.rules)

    def _approver(self, approve: Approver | Callback | None) -> Approver | None:
        return FunctionApprover(approve, self._context) if isinstance(approve, Callback) else approve

    async def _text_of(self, instructions: Instructions) -> str:
        if isinstance(instructions, str):
            return instructions
        function = Callback(instructions, 0)
        try:
            with self._context.as_parent():
                text = function(self._context)
                if inspect.isawaitable(text):
                    text = await cancellable(text)
        except Exception as error:
            message = f"The instructions function `{function.name}` raised {type(error).__name__}: {error}"
            raise FabricaError(message, code="instructions_failed") from error
        if not isinstance(text, str):
            message = f"The instructions function `{function.name}` must return text, not {type(text).__name__}."
            raise FabricaError(message, code="instructions_failed")
        return text


@dataclass(frozen=True)
class _Place:
    """An agent as it is reached by handoffs, with what it inherits on the way."""

    agent: Blueprint
    path: HandoffPath
    output: "OutputType | None"
    check: Callback | None
    approve: Approver | Callback | None
    partial_output: bool
    way_back: Handoff | None = None

    @classmethod
    def find(cls, first: Blueprint, path: HandoffPath) -> "_Place":
        partial_output = first.options.get("partial_output", False)
        place = cls(first, (), first.output, first.check, first.approve, partial_output)
        for name in path:
            if name not in place.agent.handoffs:
                raise InputError(
                    f"The conversation was handed over with {name}, which the agent `{place.agent.name}` does not "
                    "have. Go on with the agent that began it.",
                    code="unknown_handoff",
                )
            place = place._after(place.agent.handoffs[name])
        return place

    def exits(self) -> dict[str, HandoffPath]:
        """Where each of the agent's handoff tools leads."""
        paths = {name: (*self.path, name) for name in self.agent.handoffs}
        if self.way_back:
            paths[self.way_back.definition.name] = self.path[:-1]
        return paths

    def _after(self, handoff: Handoff) -> "_Place":
        target = handoff.target
        return _Place(
            agent=target,
            path=(*self.path, handoff.definition.name),
            output=target.output or self.output,
            check=target.check if target.check or target.output else self.check,  # a check belongs to its type
            approve=target.approve or self.approve,
            partial_output=self.partial_output or target.options.get("partial_output", False),
            way_back=replace(handoff_to(self.agent), returning=True) if handoff.back else None,
        )


def _strategy(place: _Place, models: Mapping[NextState, Model], instructions: str, toolbox: Toolbox) -> Strategy:
    if len(models) == 1:
        return DirectStrategy(models[NextState.response], instructions, place.output, place.partial_output)
    from fabrica.engine.graph import GraphStrategy

    searches = place.agent.web_search is not None
    return GraphStrategy(models, instructions, toolbox.definitions, place.output, searches=searches)
