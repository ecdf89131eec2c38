"""An agent's arguments: checked when it is constructed. Only the models are loaded later, at its first run."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from fabrica.core.approval import Approver
from fabrica.core.approvers import ApproveFunction
from fabrica.core.budget import DEFAULT_MAX_STEPS, Budget, require_positive
from fabrica.core.callbacks import Callback
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, InputError, ToolError
from fabrica.core.events import NextState
from fabrica.core.ports import Model, ModelSettings, Toolset
from fabrica.core.routing import ChildLimits, Route, RoutingRules
from fabrica.core.toolbox import MAX_RESULT_CHARS, Toolbox, ToolRules
from fabrica.core.tools import RegisteredTool, ToolDefinition, WebSearch
from fabrica.models.providers import load_model
from fabrica.system.attachments import read_file_part
from fabrica.system.images import read_image
from fabrica.system.settings import Settings, load_settings

if TYPE_CHECKING:
    from fabrica.engine.output import OutputType
    from fabrica.sessions import Session


@dataclass(frozen=True)
class Handoff:
    """What `Agent.as_handoff` returns, for another agent's `tools`."""

    definition: ToolDefinition
    target: "Blueprint"
    back: bool = False  # the target gets a tool to hand the conversation back
    returning: bool = False  # this is that tool, and its target was admitted before


Tool = Callable[..., Any] | RegisteredTool | Toolset | WebSearch | Handoff
Instructions = str | Callable[..., str | Awaitable[str]]


class AgentOptions(TypedDict, total=False):
    """The keyword arguments of `Agent` whose types do not depend on its output or its dependencies."""

    name: str
    model: Model | str | None
    default_model: Model | str | None
    reasoning_effort: str | None
    model_settings: ModelSettings | None
    mode: Literal["direct", "graph"] | None
    state_models: Mapping[NextState, Model | str] | Mapping[str, Model | str] | None
    tools: Iterable[Tool] | None
    approve: ApproveFunction | Approver | None
    concurrent_tools: bool
    tool_timeout: float | None
    max_tool_result_chars: int
    partial_output: bool
    max_steps: int
    max_tokens: int | None
    max_credits: float | None
    timeout: float | None
    quota_reserve: float | None
    wait_for_quota: bool
    session: "str | Session | None"
    routing_policy: RoutingRules | str | os.PathLike[str] | None
    trace: bool | Literal["content"]
    compact_at: int | None
    project: str | None


class Models:
    """An agent's model for each state, as it was chosen. They are loaded once, at the first run."""

    def __init__(self, options: AgentOptions) -> None:
        self.choices = _model_choices(options)
        self._loaded: dict[NextState, Model] = {}

    @cached_property
    def settings(self) -> Settings | None:
        """Read only if a model is left to them."""
        if all(isinstance(choice, Model) for choice in self.choices.values()):
            return None
        return load_settings()

    def load(self) -> dict[NextState, Model]:
        if not self._loaded:
            models = {id(choice): load_model(choice, self.settings) for choice in self.choices.values()}
            self._loaded = {state: models[id(choice)] for state, choice in self.choices.items()}
        return self._loaded

    def responding(self) -> Model | None:
        """The model that responds, once a run has loaded it."""
        return self._loaded.get(NextState.response)


class Blueprint:
    def __init__(
        self, instructions: Instructions, output_type: object, deps_type: object, check: object, options: AgentOptions
    ) -> None:
        _check_arguments(instructions, check, options)
        require_positive(compact_at=options.get("compact_at"))
        self.options = options
        self._given = {"instructions": instructions, "output_type": output_type, "deps_type": deps_type, "check": check}
        self.name = options.get("name", "agent")
        self.instructions = instructions
        self.budget = Budget(
            options.get("max_steps", DEFAULT_MAX_STEPS),
            options.get("max_tokens"),
            options.get("timeout"),
            options.get("max_credits"),
        )
        self.output = _output_type(output_type)
        self.needs_deps = deps_type not in (None, type(None))
        self.check = Callback(check, 1) if callable(check) else None
        approve = options.get("approve")
        self.approve = Callback(approve, 1) if callable(approve) else approve
        self.models = Models(options)
        self._guard = _quota_guard(options)

        tools = [_checked(tool) for tool in options.get("tools") or ()]
        options["tools"] = tools  # for `changed`: an iterator can be read only once, and a schema is slow to build
        self.handoffs = {tool.definition.name: tool for tool in tools if isinstance(tool, Handoff)}
        self.toolsets = [tool for tool in tools if isinstance(tool, Toolset)]
        self.web_search = next((tool for tool in tools if isinstance(tool, WebSearch)), None)
        self.tools = [registered(tool) for tool in tools if not isinstance(tool, Toolset | WebSearch)]
        self.toolbox = Toolbox(self.tools, _tool_rules(options))

    def changed(self, **changes: Any) -> "Blueprint":
        """A copy with other arguments, which are checked as the first ones were."""
        arguments: dict[str, Any] = {**self._given, **self.options}
        if changes.keys() & {"model", "default_model"}:
            arguments.pop("model", None)
            arguments.pop("default_model", None)
        arguments.update(changes)
        given = {name: arguments.pop(name) for name in self._given}
        twin = Blueprint(**given, options=cast(AgentOptions, arguments))
        if not changes.keys() & {"model", "default_model", "mode", "state_models", "quota_reserve", "wait_for_quota"}:
            twin.models = self.models  # they hold the settings, a connection, or a local model's weights
            twin._guard = self._guard
        return twin

    def routes(self) -> list[Route]:
        effort = self.options.get("reasoning_effort")
        return [(model.name, effort or model.reasoning_effort) for model in self.models.load().values()]

    def new_context(self, deps: object) -> RunContext[Any]:
        """The context of a run that starts here. Raises if a parent's routing policy forbids that run."""
        parent = RunContext.current()
        limits = [each.admit(self.routes()) for each in parent.limits_for_children()] if parent else []
        policy = self.options.get("routing_policy")
        if isinstance(policy, str | os.PathLike):
            from fabrica.router.policy import load_policy

            policy = load_policy(policy)
        if policy is not None:
            limits.append(ChildLimits(policy))
        session = self.options.get("session")
        name = session if isinstance(session, str | None) else session.name
        return RunContext(
            deps,
            parent=parent,
            budget=self.budget,
            guard=self._guard,
            child_limits=limits,
            session=name,
            project=self.options.get("project"),
        )

    def describe(self) -> dict[str, object]:
        """What shapes an answer, as JSON data, with None for a default. No toolset is opened."""
        settings = self.models.settings
        effort = self.options.get("reasoning_effort") or (settings and settings.reasoning_effort)
        for choice in self.models.choices.values():
            if isinstance(choice, Model):
                choice.prepare()
                effort = effort or choice.reasoning_effort
        names = {
            state.value: choice.name if isinstance(choice, Model) else choice or (settings and settings.model)
            for state, choice in self.models.choices.items()
        }
        tools: list[object] = [
            {"name": each.name, "description": each.description, "parameters": each.argument_schema}
            for each in self.toolbox.definitions
        ]
        tools += [{"name": type(each).__name__} for each in (*self.toolsets, self.web_search) if each]
        return {
            "instructions": self.instructions if isinstance(self.instructions, str) else None,
            "model": names if len(names) > 1 else names["response"],
            "provider": settings and settings.provider,
            "reasoning_effort": effort,
            "verbosity": settings and settings.verbosity,
            "model_settings": self.options.get("model_settings"),
            "output_schema": self.output and self.output.schema,
            "tools": tools,
        }


def handoff_to(
    target: Blueprint, name: str | None = None, description: str | None = None, *, back: bool = False
) -> Handoff:
    name = name or "transfer_to_" + "_".join(target.name.split())
    description = description or f"Hand the conversation over to the agent `{target.name}`. {brief_of(target)}".strip()
    return Handoff(ToolDefinition(name, description), target, back)


def brief_of(agent: Blueprint) -> str:
    """What another agent's model is told about this one."""
    if isinstance(agent.instructions, str) and agent.instructions:
        return f"Its brief: {agent.instructions[:500]}"
    return ""


def registered(tool: RegisteredTool | Handoff) -> RegisteredTool:
    return _handoff_tool(tool) if isinstance(tool, Handoff) else tool


def _checked(tool: Tool) -> RegisteredTool | Toolset | WebSearch | Handoff:
    if isinstance(tool, RegisteredTool | Toolset | WebSearch | Handoff):
        return tool
    from fabrica.tools.functions import function_tool

    return function_tool(tool)


def _handoff_tool(handoff: Handoff) -> RegisteredTool:
    """Its call only says whether the handoff may happen. The loop sees the result, and switches."""

    async def admit(_arguments: Mapping[str, Any]) -> str:
        context = RunContext.current()
        routes = handoff.target.routes()
        try:
            for limits in context.child_limits if context and not handoff.returning else ():
                limits.check_routes(routes)
        except FabricaError as error:
            raise ToolError(str(error), code="denied") from None
        return f"The conversation is now with `{handoff.target.name}`, who answers the user from here on."

    return RegisteredTool(handoff.definition, admit)


def _check_arguments(instructions: object, check: object, options: AgentOptions) -> None:
    if unknown := options.keys() - AgentOptions.__optional_keys__:
        raise TypeError(f"Agent() got an unexpected keyword argument {min(unknown)!r}")
    if options.get("model") and options.get("default_model"):
        raise InputError("`default_model` is another name for `model`. Give only one.")
    if not (isinstance(instructions, str) or callable(instructions)):
        raise InputError(f"`instructions` is text or a function that gives it, not {type(instructions).__name__}.")
    if check is not None and not callable(check):
        raise InputError(f"`check` is a function of the output, not {type(check).__name__}.")
    approve: object = options.get("approve")
    if not (approve is None or callable(approve) or isinstance(approve, Approver)):
        raise InputError(f"`approve` is a function of the call, not {type(approve).__name__}.")
    known = ModelSettings.__optional_keys__
    if unknown := (options.get("model_settings") or {}).keys() - known:
        raise InputError(f"Unknown model setting {min(unknown)!r}. The settings are: {', '.join(sorted(known))}.")


def _tool_rules(options: AgentOptions) -> ToolRules:
    rules = ToolRules(
        read_image=read_image,
        read_file=read_file_part,
        max_result_chars=options.get("max_tool_result_chars", MAX_RESULT_CHARS),
        timeout=options.get("tool_timeout"),
        concurrent=options.get("concurrent_tools", False),
    )
    require_positive(max_tool_result_chars=rules.max_result_chars or 0, tool_timeout=rules.timeout)
    return rules


def _output_type(kind: object) -> "OutputType | None":
    if kind in (None, str):
        return None
    from fabrica.engine.output import OutputType

    return OutputType(kind)


def _quota_guard(options: AgentOptions) -> Callable[[Model], Model] | None:
    if options.get("quota_reserve") is None and not options.get("wait_for_quota"):
        return None
    from fabrica.models.quota_guard import QuotaGuard

    return QuotaGuard(options.get("quota_reserve"), wait=options.get("wait_for_quota", False)).guard


def _model_choices(options: AgentOptions) -> dict[NextState, Model | str | None]:
    """A model for each state in graph mode; in direct mode there is only the one that responds."""
    default = options.get("model") or options.get("default_model")
    mode = options.get("mode")
    by_state = options.get("state_models")
    if mode not in (None, "direct", "graph") or (mode == "direct" and by_state):
        raise InputError('`mode` is "direct" or "graph", and `state_models` needs "graph".')
    states = NextState if mode == "graph" or by_state else [NextState.response]
    choices: dict[NextState, Model | str | None] = dict.fromkeys(states, default)
    for state, choice in (by_state or {}).items():
        if state not in choices:
            raise InputError(f"Unknown state {state!r} in `state_models`. The states are: {', '.join(NextState)}.")
        choices[NextState(state)] = choice
    for model in choices.values():
        if not (model is None or isinstance(model, Model) or (isinstance(model, str) and model.strip())):
            raise InputError(f"A model is a name or a `fabrica.models.Model`, not {model!r}.")
    return choices
