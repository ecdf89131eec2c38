"""The loop: ask the model, write down its answer, run the tools it calls, until it is done or a budget is spent."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from fabrica.core.errors import FabricaError, ModelError
from fabrica.core.events import Event, ResponseEvent, RetryEvent, TaskFailedEvent, TextDeltaEvent
from fabrica.core.messages import AssistantMessage, Message, TextMessage, ToolCallRequest, unanswered_calls
from fabrica.core.ports import Model, ModelRequest, ModelResponse, Retry, TextDelta
from fabrica.core.results import RunResult
from fabrica.core.toolbox import Toolbox
from fabrica.engine import compaction
from fabrica.engine.budget import Budget
from fabrica.engine.delegation import Scope
from fabrica.engine.dispatch import dispatch
from fabrica.engine.ledger import Ledger
from fabrica.engine.strategy import Answer, Strategy, Turn
from fabrica.engine.transcript import Transcript

Events = AsyncGenerator[Event, None]
_MAX_COMPACTIONS = 4  # for one request; each halves the transcript


class Run:
    def __init__(
        self,
        prompt: Sequence[Message],
        strategy: Strategy,
        toolbox: Toolbox,
        transcript: Transcript,
        budget: Budget,
        scope: Scope,
        effort: str | None,
    ) -> None:
        self._prompt, self._strategy, self._toolbox, self._transcript = prompt, strategy, toolbox, transcript
        self._budget, self._scope, self._effort = budget, scope, effort
        self._ledger = Ledger(scope)
        self._requests = 0

    async def events(self, deadline: float | None) -> Events:
        """Every event of the run. The last, and only the last, is terminal."""
        try:
            async with aclosing(self._budget.on_the_clock(self._steps(), deadline)) as events:
                async for event in events:
                    yield event
        except FabricaError as error:
            for event in self._ledger.report(self._step):
                yield event
            result = await self._end(error.code, error=str(error))
            yield TaskFailedEvent(step=self._step, error_code=error.code, message=str(error), result=result)

    async def _steps(self) -> Events:
        transcript = self._transcript
        if self._prompt:
            await transcript.add([*transcript.closing_results(), *self._prompt])
        elif answer := self._earlier_answer():
            yield await self._final(answer)
            return
        calls = unanswered_calls(transcript.items)  # what a stopped run had not begun
        event: Event
        while True:
            async with aclosing(dispatch(calls, self._toolbox, transcript, self._scope, self._step)) as tool_events:
                async for event in tool_events:
                    yield event
            for event in self._ledger.report(self._step):
                yield event
            self._check_budget()

            self._requests += 1
            turn = self._strategy.next_turn()
            await transcript.add(turn.cue)
            async with aclosing(self._ask(turn)) as replies:
                async for reply in replies:
                    if isinstance(reply, ModelResponse):
                        response = reply
                    else:
                        yield reply

            self._ledger.spend(response)
            verdict = self._strategy.judge(response, self._step)
            items = [*response.items, *verdict.items]
            await transcript.add(items, response.usage)
            transcript.tokens = response.usage.total_tokens or transcript.tokens
            for event in (*verdict.events, *self._ledger.report(self._step)):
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
        step, window = self._step, turn.model.context_window
        if compaction.is_due(self._transcript.items, self._transcript.tokens, window):
            await self._compact(turn.model, window / 2 / self._transcript.tokens)
        for attempt in range(1, _MAX_COMPACTIONS + 2):
            streamed = False
            try:
                async with aclosing(turn.model.stream(self._request(turn))) as events:
                    async for event in events:
                        if isinstance(event, TextDelta):
                            streamed = True
                            if turn.streams_text:
                                yield TextDeltaEvent(step=step, text=event.text)
                        elif isinstance(event, ModelResponse):
                            if turn.streams_text and not streamed and event.text:
                                yield TextDeltaEvent(step=step, text=event.text)
                            yield event
                            return
                        elif isinstance(event, Retry):
                            streamed = False
                            yield self._retry(event.attempt, event.delay, event.error)
                        else:
                            self._ledger.quota = event
                raise ModelError(f"The model {turn.model.name} ended its stream without a response.")
            except FabricaError as error:
                overflow = error.code == "context_length_exceeded"
                if not overflow or attempt > _MAX_COMPACTIONS or not await self._compact(turn.model, 0.5):
                    raise
                yield self._retry(attempt, 0.0, error)
            except Exception as error:  # from a model of the caller's own
                logging.getLogger("fabrica").debug("The model raised", exc_info=True)
                raise ModelError(f"The model raised {type(error).__name__}: {error}") from error

    async def _compact(self, model: Model, share: float) -> bool:
        """Return whether it made room."""

        async def summarise(record: str) -> str:
            request = ModelRequest(compaction.SUMMARY_INSTRUCTIONS, [TextMessage(record)], effort=self._effort)
            response = await model.complete(request)
            self._ledger.spend(response)
            await self._transcript.add([], response.usage)
            return response.text

        items = await compaction.compact(self._transcript.items, self._prompt, share, summarise)
        if compaction.estimated_tokens(items) >= compaction.estimated_tokens(self._transcript.items):
            return False
        await self._transcript.replace(items)
        return True

    @property
    def _step(self) -> int:
        return max(1, self._requests)

    def _request(self, turn: Turn) -> ModelRequest:
        return ModelRequest(
            turn.instructions,
            tuple(self._transcript.items),
            self._toolbox.definitions,
            turn.tool_choice,
            turn.output_schema,
            self._effort,
            self._transcript.conversation_id,
        )

    def _earlier_answer(self) -> Answer | None:
        """A run that is resumed after its last step has nothing left to ask."""
        last = self._transcript.items[-1]
        if not isinstance(last, AssistantMessage) or unanswered_calls(self._transcript.items):
            return None
        return self._strategy.recall(ModelResponse((last,), ""))

    def _check_budget(self) -> None:
        self._budget.check(self._requests, self._scope.tokens)
        self._scope.check_parents()

    def _retry(self, attempt: int, delay: float, error: FabricaError) -> RetryEvent:
        return RetryEvent(step=self._step, attempt=attempt, delay=delay, error_code=error.code, message=str(error))

    async def _final(self, answer: Answer) -> ResponseEvent:
        result = await self._end("success", output_text=answer.text, _output=answer.output)
        response = None if answer.said_before else answer.text or None
        return ResponseEvent(step=self._step, response=response, parts=answer.parts, final=True, result=result)

    async def _end(self, status: str, **fields: Any) -> RunResult[Any]:
        await self._transcript.end(status)
        history = self._transcript.history()
        return RunResult(status, steps=self._requests, usage_by_model=self._ledger.by_model, history=history, **fields)
