"""Carrying out a plan: one agent for each part, all at once."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

from fabrica.agent.facade import Agent
from fabrica.core.errors import ModelError
from fabrica.core.notices import result_with_warnings
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelWrapper
from fabrica.core.results import RunResult
from fabrica.review import prompts
from fabrica.review.answers import Answer
from fabrica.review.plan import Part, ReviewPlan
from fabrica.review.tools import revision_tools

_PARTS_AT_ONCE = 10


class _CallLimit(ModelWrapper):
    """Counts every call, a compaction's too, and leaves the model no tool in the last one, so that it answers."""

    def __init__(self, model: Model, calls: int) -> None:
        super().__init__(model)
        self._left = calls

    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        if self._left < 1:
            raise ModelError("The model has used up its calls.", code="max_steps")
        self._left -= 1
        if self._left == 0 and request.tools:
            request = replace(request, tool_choice="none")
        return self.wrapped.stream(request)


async def review_parts(
    plan: ReviewPlan, model: Model, effort: str | None, progress: Callable[[int, int], None] | None
) -> list[RunResult[Answer]]:
    """A result for each part. One that fails leaves the others running, since their findings stand on their own."""
    tools = revision_tools(plan.after) if plan.calls_a_part > 1 else []
    slots = asyncio.Semaphore(_PARTS_AT_ONCE)
    done = 0
    if progress:
        progress(done, len(plan.parts))

    async def review_part(part: Part) -> RunResult[Answer]:
        nonlocal done
        agent = Agent(
            prompts.INSTRUCTIONS,
            output_type=Answer,
            model=_CallLimit(model, plan.calls_a_part),
            reasoning_effort=effort,
            tools=tools,
            max_steps=plan.calls_a_part,
            max_tool_result_chars=plan.max_read_chars,
        )
        async with slots:
            result = await result_with_warnings(agent.run_stream(part.prompt))
        done += 1
        if progress:
            progress(done, len(plan.parts))
        return result

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(review_part(part)) for part in plan.parts]
    return [task.result() for task in tasks]
