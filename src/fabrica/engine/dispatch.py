"""Running one response's tool calls, in step with the transcript."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fabrica.core.approval import CallPaused
from fabrica.core.approvers import Approval
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError
from fabrica.core.events import Event, ToolEvent, ToolExecutionResult
from fabrica.core.history import History
from fabrica.core.messages import ToolCallRequest, ToolCallResult, unanswered_calls
from fabrica.core.toolbox import Admitted, Outcome, Toolbox
from fabrica.engine.outbox import Outbox
from fabrica.engine.transcript import Transcript


class Dispatcher:
    """Runs calls in turn, and neighbouring reads together. Approvals are asked, and results kept, in order."""

    def __init__(
        self, toolbox: Toolbox, transcript: Transcript, context: RunContext[Any], outbox: Outbox, *, may_pause: bool
    ) -> None:
        """Without `may_pause`, a call that would wait for a person is dropped."""
        self._toolbox = toolbox
        self._transcript = transcript
        self._context = context
        self._outbox = outbox
        self._may_pause = may_pause
        # The calls whose results are not written yet. One that waits for a person has None.
        self._started: deque[tuple[ToolCallRequest, Outcome | asyncio.Task[Outcome | None] | None]] = deque()
        self._paused: dict[str, History | None] = {}  # by the call's id, with the history of its child agent

    async def run(self, calls: Sequence[ToolCallRequest]) -> AsyncGenerator[Event, None]:
        """Raises with the code `paused` at a call that waits for a person. The calls after it wait too."""
        try:
            for group in self._groups(calls):
                for call in group:
                    if not self._paused:
                        yield self._event(call, None)
                        await self._start(call, is_alone=len(group) == 1)
                while self._started:
                    _, oldest = self._started[0]
                    if isinstance(oldest, asyncio.Task):
                        async for progress in self._outbox.progress_until(oldest):
                            yield progress
                    for event in await self._finish_oldest():
                        yield event
        finally:
            await self._stop()
        if self._paused:
            await self._pause()
        await self._transcript.settle()
        for event in self._outbox.take_all():
            yield event

    def _groups(self, calls: Sequence[ToolCallRequest]) -> list[list[ToolCallRequest]]:
        """The calls of a group run together."""
        groups: list[list[ToolCallRequest]] = []
        for call in calls:
            follows_a_read = groups and self._toolbox.only_reads(groups[-1][-1]) and self._toolbox.only_reads(call)
            if follows_a_read or (groups and self._toolbox.rules.concurrent):
                groups[-1].append(call)
            else:
                groups.append([call])
        return groups

    async def _start(self, call: ToolCallRequest, *, is_alone: bool) -> None:
        try:
            with self._context.as_parent():
                admitted = await self._toolbox.admit(call, self._approval(call))
        except CallPaused:
            self._started.append((call, self._wait_or_drop(call, None)))
            return
        if isinstance(admitted, Outcome):
            self._started.append((call, admitted))
            return
        child = await self._transcript.take_child(call.call_id)
        await self._transcript.begin(call)
        if is_alone and not admitted.tool.reports_progress:
            self._started.append((call, await self._execute(admitted, child)))
        else:
            self._started.append((call, asyncio.create_task(self._execute(admitted, child))))

    def _approval(self, call: ToolCallRequest) -> Approval:
        bookmark = self._transcript.bookmark
        if call.call_id in bookmark.children:  # it was approved before its agent paused
            return Approval(earlier=True)
        return Approval(bookmark.decisions.get(call.call_id), was_paused=call.call_id in bookmark.pending)

    async def _execute(self, admitted: Admitted, child: History | None) -> Outcome | None:
        context = self._context.view(
            on_progress=partial(self._outbox.add_progress, call=admitted.call),
            on_child_event=partial(self._outbox.add_child_event, admitted.call),
            paused_child=child,
        )
        try:
            with context.as_parent():
                return await self._toolbox.execute(admitted)
        except CallPaused as pause:
            return self._wait_or_drop(admitted.call, pause.child)

    def _wait_or_drop(self, call: ToolCallRequest, child: History | None) -> Outcome | None:
        if self._may_pause:
            self._paused[call.call_id] = child
            return None
        result = ToolCallResult.interrupted(call, started=child is not None)
        return Outcome(result, ToolExecutionResult(False, error=result.result_text))

    async def _finish_oldest(self) -> list[Event]:
        call, outcome = self._started.popleft()
        if isinstance(outcome, asyncio.Task):
            outcome = outcome.result()
        if outcome is None:
            return self._outbox.take_progress()
        await self._transcript.add([outcome.for_model])
        return [*self._outbox.take_progress(), self._event(call, outcome)]

    async def _stop(self) -> None:
        """Cancel the calls that still run, and keep the results of those that have finished."""
        running = [task for _, task in self._started if isinstance(task, asyncio.Task) and task.cancel()]
        if running:
            await asyncio.wait(running)
        for _, outcome in self._started:
            if isinstance(outcome, asyncio.Task):
                outcome = None if outcome.cancelled() else outcome.result()
            if outcome:
                await self._transcript.add([outcome.for_model])

    async def _pause(self) -> None:
        """Find every call that needs a person, so that they are asked once."""
        waiting = []
        for call in unanswered_calls(self._transcript.items):
            has_paused = call.call_id in self._paused or call.call_id in self._transcript.bookmark.children
            if has_paused or await self._will_pause(call):
                waiting.append(call)
        await self._transcript.pause(waiting, {call_id: child for call_id, child in self._paused.items() if child})
        names = ", ".join(call.tool_name for call in self._transcript.pending_calls())
        if not names:  # a child agent has stopped at the cap on credits
            self._context.check_budget(0)
        raise FabricaError(f"The run is paused until a person approves or denies: {names}.", code="paused")

    async def _will_pause(self, call: ToolCallRequest) -> bool:
        with suppress(Exception), self._context.as_parent():  # an approver's error fails the call in its turn
            return self._toolbox.can_run(call) and await self._approval(call).will_pause(call)
        return False

    def _event(self, call: ToolCallRequest, outcome: Outcome | None) -> ToolEvent:
        return ToolEvent(
            step=self._outbox.step,
            phase="finish" if outcome else "start",
            tool_name=call.tool_name,
            call_id=call.call_id,
            arguments=call.arguments,
            result=outcome.for_caller if outcome else None,
        )
