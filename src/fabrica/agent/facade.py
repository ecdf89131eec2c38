"""`Agent`: the engine with friendly arguments and default adapters."""

import copy
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from fabrica.agent.arguments import AgentOptions, Blueprint, Handoff, Instructions, Tool, brief_of, handoff_to
from fabrica.agent.launch import Approvals, Launch, Prompt, open_journal, with_file_read
from fabrica.agent.participants import Participants
from fabrica.core import threads
from fabrica.core.approval import CallPaused
from fabrica.core.context import RunContext
from fabrica.core.errors import InputError, ToolError
from fabrica.core.events import Event, result_of
from fabrica.core.history import History
from fabrica.core.inbox import Inbox
from fabrica.core.messages import Item, Message
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.core.usage import Usage
from fabrica.engine.loop import Run
from fabrica.engine.transcript import Transcript

if TYPE_CHECKING:
    from fabrica.sessions import Session

if sys.version_info >= (3, 13):
    from typing import TypeVar
else:  # for `default=`
    from typing_extensions import TypeVar

__all__ = ["Agent", "AgentOptions", "Compaction", "Handoff", "Prompt", "Tool"]

_ASSIGNABLE = {*AgentOptions.__optional_keys__, "instructions", "output_type", "deps_type", "check"}
OutputT = TypeVar("OutputT")
DepsT = TypeVar("DepsT", default=Any)
TypedInstructions = str | Callable[[], str | Awaitable[str]] | Callable[[RunContext[DepsT]], str | Awaitable[str]]
Check = (
    Callable[[OutputT], object]
    | Callable[[OutputT, RunContext[DepsT]], object]
    | Callable[[RunContext[DepsT], OutputT], object]
)


@dataclass(frozen=True)
class Compaction:
    """What `Agent.compact` did. The sizes are estimates, in tokens, and `history` is the shortened conversation."""

    tokens_before: int
    tokens_after: int
    usage_by_model: Mapping[str, Usage]
    history: History


class Agent(Generic[OutputT, DepsT]):
    """Instructions, a model and tools.

        agent = Agent("Be brief.", tools=[add])
        print(agent.run_sync("What is 3 + 9?").output)

    An agent holds no state between runs, so one can serve many at once. Constructing it does no I/O. An argument
    can be changed for later runs by assigning it: `agent.model = "gpt-6-luna"`.

    Args:
        instructions: Text, or a sync or async function that gives it at the start of each run.
        output_type: A type that Pydantic can validate, or a JSON Schema as a dict. By default the answer is text.
        deps_type: The type of `run(deps=...)`, for type checkers. With it, a run without `deps` is refused.
        check: A sync or async function of the validated output. `ModelRetry`, or False, sends the answer back.
        name: Names the agent in `result.agent`, in its tool or handoff, and in its spans.
        model: A `Model`, or a name for the configured provider. By default the settings choose.
        default_model: Another name for `model`.
        reasoning_effort: "low", "medium", "high", "xhigh" or "max". Some providers take "none" and "minimal".
        model_settings: `temperature`, `max_output_tokens` and the like.
        mode: "direct" (the default), or "graph", in which reasoning, acting and answering are separate requests.
        state_models: A model for each state of graph mode, which it implies.
        tools: Typed functions, `RegisteredTool`s, `Toolset`s, `WebSearch` and handoffs.
        approve: Asked before each call. It returns True, False, a reason to deny the call, or `PAUSE`.
        concurrent_tools: Run one response's calls together, not one after another.
        tool_timeout: Seconds for one call, approval aside.
        compact_at: Compact once the agent's steps and their results take this many tokens, though the window has room.
        max_tool_result_chars: A longer result is cut, with a mark. The default is 100,000.
        partial_output: Stream a typed answer as `partial_output` events too. Graph mode gives none.
        max_steps: The most model requests in one run. The default is 128.
        max_tokens: Stop once the run and the agents below it have used this many tokens.
        max_credits: Stop once they have cost this many credits, by estimate. The model must have a rate.
        timeout: Seconds for the whole run.
        quota_reserve: Stop when a window of the subscription has only this percentage left.
        wait_for_quota: Instead of stopping for quota, sleep until the reset and go on.
        session: A name or a `Session`, which keeps the conversation across processes and crashes.
        routing_policy: A `RoutingPolicy` or its file. It limits the agents that this one delegates or hands over to.
        trace: True for OpenTelemetry spans, or "content" for spans that also hold prompts and answers.
        project: The folder that `fabrica usage --by project` files its requests under. The default is the current one.
    """

    tools: Sequence[Tool]

    @overload
    def __init__(
        self: "Agent[str, DepsT]",
        instructions: TypedInstructions[DepsT] = "",
        *,
        output_type: None = None,
        deps_type: type[DepsT] | None = None,
        check: Check[str, DepsT] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...

    @overload
    def __init__(
        self,
        instructions: TypedInstructions[DepsT] = "",
        *,
        output_type: type[OutputT],
        deps_type: type[DepsT] | None = None,
        check: Check[OutputT, DepsT] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...

    @overload
    def __init__(
        self: "Agent[Any, DepsT]",
        instructions: TypedInstructions[DepsT] = "",
        *,
        output_type: object,
        deps_type: type[DepsT] | None = None,
        check: Check[Any, DepsT] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...

    def __init__(
        self,
        instructions: Instructions = "",
        *,
        output_type: object = None,
        deps_type: object = None,
        check: object = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        self.name = options.get("name", "agent")
        self.instructions = instructions
        self.output_type = output_type
        self.max_credits = options.get("max_credits")
        self._blueprint = Blueprint(instructions, output_type, deps_type, check, options)
        vars(self)["tools"] = tuple(options.get("tools") or ())  # to be read; assigning it would rebuild the agent

    async def run(
        self,
        prompt: Prompt = None,
        *,
        messages: Sequence[Message] | None = None,
        history: Sequence[Item] = (),
        deps: DepsT | None = None,
        approvals: Approvals | None = None,
        model: Model | str | None = None,
        session: "str | Session | None" = None,
        inbox: Inbox | None = None,
    ) -> RunResult[OutputT]:
        """Run to the end. A failed run is a result too: see `succeeded`. Only wrong arguments raise.

        Args:
            prompt: Text, a message or a list of messages. With none, go on from where the conversation stopped.
            messages: Another way to give a list of messages.
            history: The `history` of an earlier result, to continue that conversation.
            deps: Anything that tools, instructions and checks need. They get it as `context.deps`.
            approvals: For a paused run, a decision by `call_id`: True, False, or a reason to deny the call.
            model: For this run, instead of the agent's.
            session: For this run, instead of the agent's.
            inbox: An `Inbox`, through which you can steer the run while it works.
        """
        stream = self.run_stream(
            prompt,
            messages=messages,
            history=history,
            deps=deps,
            approvals=approvals,
            model=model,
            session=session,
            inbox=inbox,
        )
        async with aclosing(stream) as events:
            async for event in events:  # noqa: B007
                pass
        result = result_of(event)
        assert result
        return result

    def run_sync(
        self,
        prompt: Prompt = None,
        *,
        messages: Sequence[Message] | None = None,
        history: Sequence[Item] = (),
        deps: DepsT | None = None,
        approvals: Approvals | None = None,
        model: Model | str | None = None,
        session: "str | Session | None" = None,
        inbox: Inbox | None = None,
    ) -> RunResult[OutputT]:
        """`run` for sync code. It works in a notebook too."""
        return threads.run_sync(
            self.run(
                prompt,
                messages=messages,
                history=history,
                deps=deps,
                approvals=approvals,
                model=model,
                session=session,
                inbox=inbox,
            )
        )

    def run_stream(
        self,
        prompt: Prompt = None,
        *,
        messages: Sequence[Message] | None = None,
        history: Sequence[Item] = (),
        deps: DepsT | None = None,
        approvals: Approvals | None = None,
        model: Model | str | None = None,
        session: "str | Session | None" = None,
        inbox: Inbox | None = None,
    ) -> AsyncGenerator[Event, None]:
        """`run` as a stream of events. The last is a final `response` or a `task_failed`, and carries the result.

        async for event in agent.run_stream("Describe a brick."):
            if event.event_type == "text_delta":
                print(event.text, end="")
        """
        if prompt is None:
            prompt = messages
        elif messages is not None:
            raise InputError("Give a prompt or `messages`, not both.")
        changes = {name: value for name, value in (("model", model), ("session", session)) if value is not None}
        agent = self._blueprint.changed(**changes) if changes else self._blueprint
        events = Launch(agent, prompt, history, deps, approvals, inbox).events()
        if trace := agent.options.get("trace"):
            from fabrica.integrations.otel import traced

            content = trace == "content"
            return traced(events, agent_name=self.name, prompt=prompt, content=content, model=agent.models.responding)
        return events

    async def compact(self, *, history: Sequence[Item] = (), deps: DepsT | None = None) -> Compaction:
        """Summarise the older turns of the session, or of `history`, now. A run does so when its context fills up."""
        async with AsyncExitStack() as resources:
            context = self._blueprint.new_context(deps)
            transcript = Transcript(History.of(history), await open_journal(self._blueprint, resources, amend=True))
            tokens_before = transcript.tokens
            if transcript.items:
                run = Run([], transcript, context, Participants(self._blueprint, context, resources).at, with_file_read)
                await run.prepare()
                await run.compact()
        shortened = transcript.history(paused=bool(transcript.bookmark.pending))
        return Compaction(tokens_before, transcript.tokens, context.usage_by_model, shortened)

    def as_tool(self, name: str | None = None, description: str | None = None) -> RegisteredTool:
        """This agent as another's tool. It gets a task and the caller's `deps`, and spends the caller's budgets.

        The caller's `approve` is asked about its calls too, and a pause at one of them pauses the caller. Its events
        reach the caller's stream as `child` events.
        """

        async def delegate(arguments: Mapping[str, Any]) -> str:
            if arguments.keys() != {"task"} or not isinstance(task := arguments["task"], str) or not task.strip():
                raise ToolError("Invalid arguments: give only `task`, a string.", code="invalid_arguments")
            context = RunContext.current()
            if paused := context and context.paused_child:
                history = () if self._blueprint.options.get("session") else paused
                result = await self.run(history=history, approvals=paused.bookmark.decisions)
            else:
                result = await self.run(task)
            is_at_callers_cap = result.status == "max_credits" and self.max_credits is None
            if result.status == "paused" or is_at_callers_cap:  # the caller stops too, and goes on with this agent
                raise CallPaused(History.of(result.history))
            if not result.succeeded:
                raise ToolError(str(result.error), code="denied" if result.status == "routing_denied" else None)
            return result.output_text

        task = {"type": "string", "description": "The whole task. The agent sees nothing else."}
        schema = {"type": "object", "properties": {"task": task}, "required": ["task"], "additionalProperties": False}
        description = description or f"Hand a task to another agent. {brief_of(self._blueprint)}".strip()
        return RegisteredTool(ToolDefinition(name or self.name, description, schema), delegate, reports_progress=True)

    def as_handoff(self, name: str | None = None, description: str | None = None, *, back: bool = False) -> Handoff:
        """A tool that passes the whole conversation to this agent, which then answers the user itself.

        The run keeps its budgets, session and routing policy. This agent uses the first one's `output_type`, `check`
        and `approve` unless it has its own. With `back`, it gets a tool to hand the conversation back.

            triage = Agent("Pass questions about money on.", tools=[billing.as_handoff()])
        """
        return handoff_to(self._blueprint, name, description, back=back)

    def describe(self) -> dict[str, object]:
        """What shapes this agent's answers, as JSON data: its instructions, model, schema and tools."""
        return self._blueprint.describe()

    def __copy__(self) -> Self:
        """So that what is assigned to a copy does not change this agent."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _blueprint=copy.copy(self._blueprint))
        return twin

    if not TYPE_CHECKING:  # a type checker would take it to allow any attribute

        def __setattr__(self, name: str, value: object) -> None:
            """An argument that is assigned takes effect, also in the handoffs that lead to this agent."""
            if name in _ASSIGNABLE and "_blueprint" in vars(self):
                if name == "tools":
                    value = tuple(value or ())  # so that `agent.tools.append(...)` cannot be silently ignored
                self._blueprint.__dict__ = vars(self._blueprint.changed(**{name: value}))
            super().__setattr__(name, value)
