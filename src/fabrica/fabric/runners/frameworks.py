"""What a framework is given, so that its runs have the same events, usage, limits and tool errors as our own."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fabrica.core.budget import Budget
from fabrica.core.errors import ModelError, ToolError
from fabrica.core.events import RetryEvent, TextDeltaEvent, ToolEvent, UsageEvent
from fabrica.core.messages import AssistantMessage, ToolCallRequest, WebSearchCall
from fabrica.core.ports import ModelEvent, ModelRequest, ModelResponse, ModelWrapper, Retry, TextDelta
from fabrica.core.tools import RegisteredTool
from fabrica.engine.direct import DirectStrategy
from fabrica.engine.requests import search_events
from fabrica.fabric.run import Turn
from fabrica.integrations.tools import run_call

__all__ = ["WatchedModel", "watched_tools"]

_MALFORMED = "malformed_arguments"


def switch_off(switches: Mapping[str, str]) -> None:
    """Set a framework's telemetry switches, unless the user has set any of them."""
    if not switches.keys() & os.environ.keys():
        os.environ.update(switches)


class WatchedModel(ModelWrapper):
    """A turn's model. It reports events, counts usage, and enforces `max_iter` and the task's `output_schema`.

    It yields only the final response. The run's listener gets the text as it streams.
    """

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn.model)
        self._turn = turn
        self._budget = Budget(turn.member.max_steps)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        with self._turn.run.adopted():
            response = await self._usable_response(self._for_the_team(request))
        yield _well_formed(response)

    def _for_the_team(self, request: ModelRequest) -> ModelRequest:
        turn = self._turn
        if not request.instructions.startswith(turn.run.knowledge):  # CrewAI writes its own opening
            request = replace(request, instructions=f"{turn.run.knowledge}\n\n{request.instructions}")
        return replace(
            request,
            conversation_id=turn.context.conversation_id,
            web_search=turn.web_search,
            session=turn.context.nearest_session(),
            project=turn.context.project,
        )

    async def _usable_response(self, request: ModelRequest) -> ModelResponse:
        """One with tool calls or an answer. Our own loop's strategy judges the rest, and asks again."""
        turn = self._turn
        strategy = DirectStrategy(self.wrapped, request.instructions, turn.output_type, partial_output=False)
        while True:
            wanted = strategy.next_turn()
            schema = wanted.output_schema or request.output_schema
            response = await self._respond(replace(request, output_schema=schema))
            if response.tool_calls:
                self._budget.check_steps(turn.steps)  # no tool runs if the model could never see its result
                return response
            verdict = await strategy.judge(response, turn.steps)
            if verdict.failure:
                raise verdict.failure
            if verdict.answer:
                turn.typed_answer = verdict.answer.text if turn.output_type else None
                return response
            request = replace(request, items=(*request.items, *response.items, *verdict.items))

    async def _respond(self, request: ModelRequest) -> ModelResponse:
        self._budget.check_steps(self._turn.steps)
        self._turn.context.check_budget(0)  # that of an agent which runs the team
        self._turn.steps += 1
        async with aclosing(self.wrapped.stream(request)) as events:
            async for event in events:
                self._report(event, self._turn.steps)
                if isinstance(event, ModelResponse):
                    return event
        raise ModelError(f"The model {self.name} ended its stream without a response.")

    def _report(self, event: ModelEvent, step: int) -> None:
        if isinstance(event, TextDelta):
            self._turn.report(TextDeltaEvent(step=step, text=event.text))
        elif isinstance(event, WebSearchCall):
            for tool_event in search_events(event, step):
                self._turn.report(tool_event)
        elif isinstance(event, Retry):
            cause: dict[str, Any] = {"error_code": event.error.code, "message": str(event.error)}
            self._turn.report(RetryEvent(step=step, attempt=event.attempt, delay=event.delay, **cause))
            if draft := event.error.partial:
                self._turn.context.spend(draft.model, draft.usage)
        elif isinstance(event, ModelResponse):
            messages = [item for item in event.items if isinstance(item, AssistantMessage)]
            self._turn.cite(citation for message in messages for citation in message.citations)
            self._turn.context.spend(event.model, event.usage)
            self._turn.report(
                UsageEvent(step=step, model=event.model, usage=event.usage, total=self._turn.context.usage)
            )


def watched_tools(turn: Turn) -> list[RegisteredTool]:
    """A turn's tools. They report events, stop when the run does, and may be called from any thread."""
    one_at_a_time = asyncio.Lock()  # frameworks run a response's calls at once, and two edits of a file would race

    async def execute(tool: RegisteredTool, arguments: Mapping[str, Any]) -> object:
        name, call_id = tool.definition.name, f"call_{os.urandom(6).hex()}"
        call = ToolCallRequest(call_id, name, arguments, malformed=_MALFORMED in arguments)
        about: dict[str, Any] = {"step": turn.steps, "tool_name": name, "call_id": call_id, "arguments": arguments}
        async with one_at_a_time:
            with turn.run.adopted(), turn.context.as_parent():
                turn.report(ToolEvent(phase="start", **about))
                for_model, outcome = await run_call(tool, call)
                turn.report(ToolEvent(phase="finish", result=outcome, **about))
        if not outcome.ok:
            raise ToolError(for_model.result_text.removeprefix("Error: "), code=for_model.status)
        return outcome.output if for_model.images else for_model.result_text

    def watched(tool: RegisteredTool) -> RegisteredTool:
        async def handler(arguments: Mapping[str, Any]) -> object:
            # On the run's own loop, where its MCP servers live, whichever thread the framework calls from.
            with turn.run.adopted():
                running = asyncio.run_coroutine_threadsafe(execute(tool, arguments), turn.run.loop)
                return await asyncio.wrap_future(running)

        return RegisteredTool(tool.definition, handler)

    return [watched(tool) for tool in turn.tools]


def _well_formed(response: ModelResponse) -> ModelResponse:
    """For arguments that are not JSON, LangChain would end the task with no answer, and Strands would pass none."""
    items = (
        replace(item, arguments={_MALFORMED: item.raw_arguments}, raw_arguments=None, malformed=False)
        if isinstance(item, ToolCallRequest) and item.malformed
        else item
        for item in response.items
    )
    return replace(response, items=tuple(items))
