"""Events that arise while the loop is busy with something else: usage, progress reports and child agents' events."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, TypeVar

from fabrica.core.context import RunContext
from fabrica.core.events import ChildEvent, Event, ProgressEvent, UsageEvent
from fabrica.core.messages import ToolCallRequest
from fabrica.core.usage import Quota, Usage

T = TypeVar("T")


class Outbox:
    """It listens to a context, from any thread, and keeps the events until the loop takes them."""

    def __init__(self, context: RunContext[Any]) -> None:
        self.step = 1
        self.quota: Quota | None = None  # as last reported
        self._context = context
        self._usage: deque[UsageEvent] = deque()
        self._progress: deque[Event] = deque()
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        context.on_usage = self._add_usage
        context.on_progress = self.add_progress

    def add_progress(self, text: str, call: ToolCallRequest | None = None) -> None:
        event = ProgressEvent(step=self.step, text=str(text))
        if call:
            event.tool_name = call.tool_name
            event.call_id = call.call_id
        self._add(event)

    def add_child_event(self, call: ToolCallRequest, agent: str, event: Event) -> None:
        if not isinstance(event, ProgressEvent | UsageEvent):  # these reach every parent by way of its context
            self._add(ChildEvent(step=self.step, agent=agent, call_id=call.call_id, event=event))

    def take_progress(self) -> list[Event]:
        return _take(self._progress)

    def take_all(self) -> list[Event]:
        return [*_take(self._progress), *_take(self._usage)]

    async def progress_until(self, task: asyncio.Task[Any]) -> AsyncGenerator[Event, None]:
        """The reports as they come, until the task is done."""
        task.add_done_callback(lambda _: self._news.set())
        while not task.done():
            await self._news.wait()
            self._news.clear()
            for event in self.take_progress():
                yield event

    def _add(self, event: Event) -> None:
        self._progress.append(event)
        with suppress(RuntimeError):  # an abandoned thread may report after its loop has closed
            self._loop.call_soon_threadsafe(self._news.set)

    def _add_usage(self, model: str, usage: Usage, delegated: bool) -> None:
        total = self._context.usage
        self._usage.append(
            UsageEvent(step=self.step, model=model, usage=usage, total=total, quota=self.quota, delegated=delegated)
        )


def _take(queue: deque[T]) -> list[T]:
    """One by one, because another thread may be adding more."""
    return [queue.popleft() for _ in range(len(queue))] if queue else []
