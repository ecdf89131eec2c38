"""The loop: ask the model, write down its answer, run the tools it calls, until it is done or a budget is spent."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fabrica.core.callbacks import Callback
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, ModelError
from fabrica.core.events import Event, ResponseEvent, RetryEvent, SteeringEvent, TaskFailedEvent
from fabrica.core.messages import AssistantMessage, Citation, Item, Message, ToolCallRequest, unanswered_calls
from fabrica.core.ports import ModelResponse
from fabrica.core.results import RunResult
from fabrica.engine.check import problem_with
from fabrica.engine.dispatch import Dispatcher
from fabrica.engine.outbox import Outbox
from fabrica.engine.participant import HandoffPath, Participant, Prepare
from fabrica.engine.requests import Requester
from fabrica.engine.strategy import Answer, Turn, Verdict
from fabrica.engine.transcript import Transcript

Events = AsyncGenerator[Event, None]


class Run:
    """One run, from its prompt to its terminal event. With no prompt it goes on from where the transcript stops."""

    _agent: Participant  # the one that has the conversation

    def __init__(
        self,
        prompt: Sequence[Message],
        transcript: Transcript,
        context: RunContext[Any],
        prepare: Prepare,
        read_files: Callable[[Message], Awaitable[Message]],
    ) -> None:
        self._prompt = prompt
        self._transcript = transcript
        self._context = context
        self._prepare = prepare
        self._read_files = read_files
        self._outbox = Outbox(context)
        self._requester = Requester(prompt, transcript, context, self._outbox)
        self._requests = 0
        self._verdict = Verdict()  # on the latest response
        self._calls: list[ToolCallRequest] = []  # of the latest response
        self._unsent_prompt = prompt  # it waits until the approved calls have their results
        self._citations: dict[str, Citation] = {}  # by URL

    async def prepare(self) -> None:
        """Call this first. If it raises, the run has not begun, and nothing has been written."""
        await self._switch_to(self._transcript.bookmark.handoffs)

    async def events(self) -> Events:
        """The run's events, up to its final response. If this raises a `FabricaError`, `fail` ends the run."""
        await self._pick_up()
        while True:
            async for step in self._steps():
                async with aclosing(step) as events:
                    async for event in events:
                        yield event
            if answer := self._verdict.answer:
                if not self._context.inbox.messages:
                    yield await self._succeed(answer)
                    return
                yield self._response(answer)
            self._context.check_budget(self._requests)  # no tool runs if the model could never see its result
            self._verdict = Verdict()

    async def _steps(self) -> AsyncIterator[Events]:
        """One round of the loop. Each step is chosen only once the one before it has run."""
        if not self._verdict.answer:
            if self._calls:
                yield self._run_tools()
            turn = await self._next_turn()
            if self._context.inbox.messages:
                yield self._deliver_messages()
            yield self._requester.ask(self._agent, turn, self._judge)
        yield self._conclude()

    async def fail(self, error: FabricaError) -> list[Event]:
        """End the run, and return its last events."""
        events = self._outbox.take_all()
        text = error.partial.text if isinstance(error, ModelError) and error.partial else ""
        result = await self._end(error.code, output_text=text, error=str(error))
        failed = TaskFailedEvent(step=self._outbox.step, error_code=error.code, message=str(error), result=result)
        return [*events, failed]

    async def compact(self) -> None:
        """Summarise the conversation now, whether or not it is due."""
        turn = self._agent.strategy.next_turn()
        await self._requester.recovery(self._agent, turn).compact(turn.model.context_window // 2)

    async def _switch_to(self, path: HandoffPath) -> None:
        self._agent = await self._prepare(path)
        self._context.approver = self._agent.approver

    async def _pick_up(self) -> None:
        """Find what an earlier run left undone. A new prompt drops it, unless a person has decided on a call."""
        await self._transcript.settle()
        if self._prompt and not self._transcript.bookmark.decisions:
            await self._send_prompt()
            return
        self._calls = unanswered_calls(self._transcript.items)
        last = self._transcript.items[-1]
        if isinstance(last, AssistantMessage) and not self._calls:
            self._verdict = Verdict(answer=await self._agent.strategy.recall(ModelResponse((last,), "")))
            self._note_citations([last])

    async def _send_prompt(self) -> None:
        if self._unsent_prompt:
            notes = self._transcript.unsaid(self._context.inbox.notes)
            await self._transcript.add([*self._transcript.closing_results(), *notes, *self._unsent_prompt])
            await self._transcript.settle()
            self._unsent_prompt = ()

    def _run_tools(self) -> Events:
        may_pause = not self._unsent_prompt  # a pause would lose it
        dispatcher = Dispatcher(self._agent.toolbox, self._transcript, self._context, self._outbox, may_pause=may_pause)
        return dispatcher.run(self._calls)

    async def _next_turn(self) -> Turn:
        await self._follow_handoff()
        await self._send_prompt()
        self._context.check_budget(self._requests)  # the tools' agents may have spent what was left
        self._requests += 1
        self._outbox.step = self._requests
        turn = self._agent.strategy.next_turn()
        await self._transcript.add(turn.notes)
        return turn

    async def _deliver_messages(self) -> Events:
        """One by one, so that wherever the run is stopped, each is either in the inbox or in the transcript."""
        for message in self._context.inbox.messages:
            read = await self._read_files(message)
            if self._context.inbox.remove(message):
                await self._transcript.add([read])
                yield SteeringEvent(step=self._outbox.step, message=message)

    async def _judge(self, response: ModelResponse) -> None:
        """Decide what the response means, and write both down."""
        self._context.spend(response.model, response.usage)
        self._verdict = await self._agent.strategy.judge(response, self._requests)
        items = [*response.items, *self._verdict.items]
        if not response.end_turn and not self._verdict.answer:
            items = [_as_commentary(item) for item in items]
        if self._agent.approver or self._context.parent or self._agent.handoffs:
            items = self._transcript.with_unique_call_ids(items)
        await self._transcript.add(items, response.usage)
        self._transcript.tokens = response.usage.total_tokens or self._transcript.tokens
        self._calls = [item for item in items if isinstance(item, ToolCallRequest)]
        self._note_citations(items)

    async def _follow_handoff(self) -> None:
        """Goes by the transcript, so that a handoff holds also if the run stopped right after it."""
        handoffs = self._agent.handoffs
        if not handoffs:
            return
        results = self._transcript.latest_results()
        granted = [result for result in results if result.tool_name in handoffs and result.status == "success"]
        was_followed = any(result.call_id == self._transcript.bookmark.handed_over_by for result in results)
        if granted and not was_followed:
            path = handoffs[granted[-1].tool_name]
            await self._switch_to(path)
            await self._transcript.hand_over(path, granted[-1].call_id)

    async def _conclude(self) -> Events:
        """Show what the latest response meant, and put an answer to the agent's check."""
        for event in (*self._verdict.events, *self._outbox.take_all()):
            yield event
        if self._verdict.answer and self._agent.check:
            async with aclosing(self._check_answer(self._agent.check, self._verdict.answer)) as events:
                async for event in events:
                    yield event
            for event in self._outbox.take_all():
                yield event
        if self._verdict.failure:
            raise self._verdict.failure

    async def _check_answer(self, check: Callback, answer: Answer) -> Events:
        checking = asyncio.create_task(problem_with(answer.output, check, self._context))
        try:
            async for event in self._outbox.progress_until(checking):
                yield event
        finally:
            if checking.cancel():
                await asyncio.wait([checking])
        problem = checking.result()
        if problem is None:
            return
        self._verdict = self._agent.strategy.reject(problem)
        await self._transcript.add(self._verdict.items)
        if not self._verdict.failure:  # the text that was streamed is void
            yield RetryEvent(step=self._outbox.step, attempt=1, delay=0, error_code="invalid_output", message=problem)

    def _note_citations(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, AssistantMessage):
                for citation in item.citations:
                    self._citations.setdefault(citation.url, citation)

    async def _succeed(self, answer: Answer) -> ResponseEvent:
        result = await self._end("success", output_text=answer.text, _output=answer.output)
        return replace(self._response(answer), final=True, result=result)

    def _response(self, answer: Answer) -> ResponseEvent:
        text = None if answer.already_sent else answer.text or None
        return ResponseEvent(step=self._outbox.step, response=text, parts=answer.parts)

    async def _end(self, status: str, **fields: Any) -> RunResult[Any]:
        await self._transcript.end(status)
        paused = status == "paused"
        return RunResult(
            status,
            steps=self._requests,
            usage_by_model=self._context.usage_by_model,
            history=self._transcript.history(paused=paused or bool(self._transcript.bookmark.children)),
            agent=self._agent.name,
            pending=self._transcript.pending_calls() if paused else (),
            citations=tuple(self._citations.values()),
            **fields,
        )


def _as_commentary(item: Item) -> Item:
    """Mark text as commentary, so that a resumed run does not take half an answer for the whole."""
    return replace(item, phase="commentary") if isinstance(item, AssistantMessage) else item
