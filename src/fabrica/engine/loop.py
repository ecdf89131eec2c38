"""The loop: ask the model, write down its answer, run the tools it calls, until it is done or a budget is spent."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Literal

from fabrica.core.errors import FabricaError, ModelError
from fabrica.core.events import (
    Event,
    ResponseEvent,
    RetryEvent,
    TaskFailedEvent,
    TextDeltaEvent,
    ToolEvent,
    ToolExecutionResult,
    UsageEvent,
)
from fabrica.core.messages import AssistantMessage, Message, TextMessage, ToolCallRequest, unanswered_calls
from fabrica.core.ports import Model, ModelRequest, ModelResponse, Retry, TextDelta
from fabrica.core.results import RunResult
from fabrica.core.toolbox import Outcome, Toolbox
from fabrica.core.usage import Quota, Usage
from fabrica.engine import compaction
from fabrica.engine.budget import Budget
from fabrica.engine.delegation import Scope, calling_scope
from fabrica.engine.strategy import Answer, Strategy, Turn
from fabrica.engine.transcript import Transcript

Events = AsyncGenerator[Event, None]
_MAX_COMPACTIONS = 4  # for one request; each halves the transcript


class Run:
    def __init__(
        self,
        strategy: Strategy,
        toolbox: Toolbox,
        transcript: Transcript,
        budget: Budget,
        scope: Scope,
        effort: str | None,
    ) -> None:
        self._strategy, self._toolbox, self._transcript = strategy, toolbox, transcript
        self._budget, self._scope, self._effort = budget, scope, effort
        self._prompt: Sequence[Message] = ()
        self._step = 0
        self._usage: dict[str, Usage] = {}
        self._total = Usage()
        self._quota: Quota | None = None
        self._summaries: list[UsageEvent] = []

    async def events(self, messages: Sequence[Message]) -> Events:
        """Every event of the run. The last, and only the last, is terminal."""
        self._prompt = messages
        steps = self._steps(messages)
        try:
            async with aclosing(steps if self._budget.timeout is None else self._on_the_clock(steps)) as events:
                async for event in events:
                    yield event
        except FabricaError as error:
            for event in self._delegated_usage():
                yield event
            await self._transcript.end(error.code)
            result = self._result(error.code, error=str(error))
            yield TaskFailedEvent(step=max(1, self._step), error_code=error.code, message=str(error), result=result)

    async def _steps(self, messages: Sequence[Message]) -> Events:
        transcript = self._transcript
        if messages:
            await transcript.add([*transcript.closing_results(), *messages])
        elif answer := self._earlier_answer():
            yield await self._final(answer)
            return
        calls = unanswered_calls(transcript.items)  # what a stopped run had not begun
        while True:
            if calls:
                async with aclosing(self._call_tools(calls)) as events:
                    async for event in events:
                        yield event
            self._check_budget()
            self._step += 1
            turn = self._strategy.next_turn()
            await transcript.add(turn.cue)
            async with aclosing(self._ask(turn)) as replies:
                async for reply in replies:
                    if isinstance(reply, ModelResponse):
                        response = reply
                    else:
                        yield reply
            verdict = self._strategy.judge(response, self._step)
            items = [*response.items, *verdict.items]
            spent = self._spend(response)
            await transcript.add(items, response.usage)
            transcript.tokens = response.usage.total_tokens or transcript.tokens
            for event in (*verdict.events, spent):
                yield event
            if verdict.failure:
                raise verdict.failure
            if verdict.answer:
                yield await self._final(verdict.answer)
                return
            self._check_budget()  # no tool runs if the model could never see its result
            calls = [item for item in items if isinstance(item, ToolCallRequest)]

    async def _ask(self, turn: Turn) -> AsyncGenerator[Event | ModelResponse, None]:
        """One request, compacting first if the context is nearly full, and again if the backend says that it is."""
        transcript, step, window = self._transcript, self._step, turn.model.context_window
        if (
            transcript.tokens > window * compaction.NEARLY_FULL
            and compaction.estimated_tokens(transcript.items) > window / 10
        ):
            await self._compact(turn.model, window / 2 / transcript.tokens)
        for attempt in range(1, _MAX_COMPACTIONS + 2):
            while self._summaries:
                yield self._summaries.pop(0)
            request = ModelRequest(
                turn.instructions,
                tuple(transcript.items),
                self._toolbox.definitions,
                turn.tool_choice,
                turn.output_schema,
                self._effort,
                transcript.conversation_id,
            )
            streamed = not turn.streams_text
            try:
                async with aclosing(turn.model.stream(request)) as events:
                    async for event in events:
                        if isinstance(event, TextDelta):
                            if turn.streams_text:
                                streamed = True
                                yield TextDeltaEvent(step=step, text=event.text)
                        elif isinstance(event, ModelResponse):
                            if not streamed and event.text:
                                yield TextDeltaEvent(step=step, text=event.text)
                            yield event
                            return
                        elif isinstance(event, Retry):
                            streamed = not turn.streams_text
                            yield self._retry(event)
                        else:
                            self._quota = event
                raise ModelError(f"The model {turn.model.name} ended its stream without a response.")
            except FabricaError as error:
                overflow = isinstance(error, ModelError) and error.code == "context_length_exceeded"
                if not overflow or attempt > _MAX_COMPACTIONS or not await self._compact(turn.model, 0.5):
                    raise
                yield self._retry(Retry(attempt, 0.0, ModelError(str(error), code=error.code)))
            except Exception as error:  # from a model of the caller's own
                logging.getLogger("fabrica").debug("The model raised", exc_info=True)
                raise ModelError(f"The model raised {type(error).__name__}: {error}") from error

    async def _call_tools(self, calls: Sequence[ToolCallRequest]) -> Events:
        """One after another, or all at once. Either way approvals are asked, and results kept, in the calls' order."""
        concurrent = self._toolbox.rules.concurrent and len(calls) > 1
        for batch in [calls] if concurrent else [[call] for call in calls]:
            outcomes: list[Outcome | asyncio.Task[Outcome]] = []
            try:
                for call in batch:
                    yield self._tool_event(call, "start")
                    if refusal := await self._toolbox.refusal(call):
                        outcomes.append(refusal)
                        continue
                    await self._transcript.begin(call)
                    outcomes.append(
                        asyncio.create_task(self._execute(call)) if concurrent else await self._execute(call)
                    )
                for call, outcome in zip(batch, outcomes, strict=True):
                    for_model, for_caller = await outcome if isinstance(outcome, asyncio.Task) else outcome
                    await self._transcript.add([for_model])
                    for event in self._delegated_usage():
                        yield event
                    yield self._tool_event(call, "finish", for_caller)
            finally:
                if running := [task for task in outcomes if isinstance(task, asyncio.Task) and task.cancel()]:
                    await asyncio.wait(running)

    async def _execute(self, call: ToolCallRequest) -> Outcome:
        token = calling_scope.set(self._scope)
        try:
            return await self._toolbox.execute(call)
        finally:
            calling_scope.reset(token)

    async def _compact(self, model: Model, share: float) -> bool:
        """Return whether it made room."""
        items = await compaction.compact(self._transcript.items, self._prompt, share, partial(self._summarise, model))
        if compaction.estimated_tokens(items) >= compaction.estimated_tokens(self._transcript.items):
            return False
        await self._transcript.replace(items)
        return True

    async def _summarise(self, model: Model, record: str) -> str:
        request = ModelRequest(compaction.SUMMARY_INSTRUCTIONS, [TextMessage(record)], effort=self._effort)
        response = await model.complete(request)
        self._summaries.append(self._spend(response))
        await self._transcript.add([], response.usage)
        return response.text

    async def _on_the_clock(self, steps: Events) -> Events:
        """A timeout cannot span a `yield`, where it would cancel the consumer. So each stretch gets its own."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + (self._budget.timeout or 0)
        async with aclosing(steps):
            while loop.time() < deadline:
                try:
                    async with asyncio.timeout_at(deadline):
                        event = await anext(steps)
                except TimeoutError:
                    break
                yield event
                if isinstance(event, ResponseEvent) and event.final:
                    return
        raise self._budget.out_of_time()

    def _earlier_answer(self) -> Answer | None:
        """A run that is resumed after its last step has nothing left to ask."""
        last = self._transcript.items[-1]
        if not isinstance(last, AssistantMessage) or unanswered_calls(self._transcript.items):
            return None
        return self._strategy.recall(ModelResponse((last,), ""))

    def _check_budget(self) -> None:
        self._budget.check(self._step, self._scope.tokens)
        self._scope.check_parents()

    def _spend(self, response: ModelResponse) -> UsageEvent:
        self._scope.spend(response.model, response.usage)
        return self._count(response.model, response.usage, delegated=False)

    def _delegated_usage(self) -> list[UsageEvent]:
        unreported = self._scope.unreported
        return [self._count(*unreported.pop(0), delegated=True) for _ in range(len(unreported))]

    def _count(self, model: str, usage: Usage, *, delegated: bool) -> UsageEvent:
        self._usage[model] = self._usage[model] + usage if model in self._usage else usage
        self._total += usage
        return UsageEvent(
            step=max(1, self._step), model=model, usage=usage, total=self._total, quota=self._quota, delegated=delegated
        )

    def _retry(self, retry: Retry) -> RetryEvent:
        error = retry.error
        return RetryEvent(
            step=self._step, attempt=retry.attempt, delay=retry.delay, error_code=error.code, message=str(error)
        )

    def _tool_event(
        self, call: ToolCallRequest, phase: Literal["start", "finish"], result: ToolExecutionResult | None = None
    ) -> ToolEvent:
        return ToolEvent(
            step=max(1, self._step),
            phase=phase,
            tool_name=call.tool_name,
            call_id=call.call_id,
            arguments=call.arguments,
            result=result,
        )

    async def _final(self, answer: Answer) -> ResponseEvent:
        await self._transcript.end("success")
        result = self._result("success", output_text=answer.text, _output=answer.output)
        return ResponseEvent(
            step=max(1, self._step), response=answer.text or None, parts=answer.parts, final=True, result=result
        )

    def _result(self, status: str, **fields: Any) -> RunResult[Any]:
        return RunResult(
            status, steps=self._step, usage_by_model=self._usage, history=self._transcript.history(), **fields
        )
