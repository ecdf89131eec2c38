"""Starting a run: checking its arguments, opening its session, and closing everything before its last event."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from typing import Any

from fabrica.agent.arguments import Blueprint
from fabrica.agent.participants import Participants
from fabrica.core import threads
from fabrica.core.budget import Budget
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import Event, TaskFailedEvent, result_of
from fabrica.core.history import History
from fabrica.core.inbox import Inbox
from fabrica.core.messages import ImageMessage, Item, Message, TextMessage, names_local_file
from fabrica.core.ports import Journal
from fabrica.core.results import RunResult
from fabrica.engine.loop import Run
from fabrica.engine.transcript import Transcript
from fabrica.system.attachments import read_attachment
from fabrica.system.images import with_images_read

Prompt = str | Message | Sequence[Message] | None
Approvals = Mapping[str, bool | str]


class Launch:
    """One run that is about to start. Wrong arguments raise here; whatever fails later is the run's result."""

    def __init__(
        self,
        agent: Blueprint,
        prompt: Prompt,
        history: Sequence[Item],
        deps: object,
        approvals: Approvals | None,
        inbox: Inbox | None,
    ) -> None:
        self._agent = agent
        self._history = History.of(history)
        self._deps = deps
        self._inbox = inbox or Inbox()
        self._parent: RunContext[Any] | None = None
        self._approvals = approvals or {}
        session = agent.options.get("session")
        is_continued = bool(self._history or session)
        if self._history and session:
            raise InputError("A session keeps its own history. Give `history` or `session`, not both.")
        if self._approvals and not is_continued:
            raise InputError("`approvals` are for a paused run. Give its `history`, or its `session`, too.")
        if not all(isinstance(decision, bool | str) for decision in self._approvals.values()):
            raise InputError("An approval is True, False, or a reason to deny the call.")
        self._messages = [] if prompt is None and is_continued else _messages_of(prompt)

    async def events(self) -> AsyncGenerator[Event, None]:
        budget = self._agent.budget
        deadline = budget.deadline()
        run = None
        async with AsyncExitStack() as resources:
            try:
                run = await budget.within(self._start(resources), deadline)
                events = run.events()
                if deadline is not None:
                    events = _with_deadline(events, budget, deadline)
                async with aclosing(events):
                    async for last in events:
                        if not result_of(last):
                            yield self._told_to_parent(last)
            except FabricaError as error:
                *earlier, last = await run.fail(error) if run else [self._failure(error)]
                for event in earlier:
                    yield event
        # Only now, with everything closed: a consumer may well stop reading at the terminal event.
        yield self._told_to_parent(last)

    def _told_to_parent(self, event: Event) -> Event:
        if self._parent and self._parent.on_child_event:
            self._parent.on_child_event(self._agent.name, event)
        return event

    async def _start(self, resources: AsyncExitStack) -> Run:
        messages = [await with_file_read(message) for message in self._messages]
        if any(names_local_file(item) for item in self._history):
            message = "An image or file in `history` must be a URL. Give a path or bytes in `messages`."
            raise InputError(message, code="invalid_image")
        self._agent.models.load()
        context = self._agent.new_context(self._deps)
        context.inbox = self._inbox
        context.resources = resources
        self._parent = context.parent
        transcript = Transcript(self._history, await open_journal(self._agent, resources), self._shared_cache_key())
        if not messages and not transcript.items:
            raise InputError("The session is empty, so there is nothing to resume. Give a prompt.")
        run = Run(messages, transcript, context, Participants(self._agent, context, resources).at, with_file_read)
        await run.prepare()
        if self._approvals:
            await transcript.decide(self._approvals)
        return run

    def _shared_cache_key(self) -> str | None:
        """Below a parent, the workflow's key or else this agent's own, so that its next task finds a warm cache."""
        if self._parent is None:
            return None
        instructions = self._agent.instructions
        prefix = (self._agent.name, instructions if isinstance(instructions, str) else None)
        return self._parent.conversation_id or str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(prefix)))

    def _failure(self, error: FabricaError) -> TaskFailedEvent:
        result: RunResult[Any] = RunResult(error.code, error=str(error), history=self._history, agent=self._agent.name)
        return TaskFailedEvent(step=1, error_code=error.code, message=str(error), result=result)


async def _with_deadline(
    events: AsyncGenerator[Event, None], budget: Budget, deadline: float
) -> AsyncGenerator[Event, None]:
    """Stop at the deadline. A timeout that spanned a `yield` would cancel the consumer, so each event gets its own."""
    async with aclosing(events):
        while asyncio.get_running_loop().time() < deadline:
            event = await budget.within(anext(events), deadline)
            yield event
            if result_of(event):
                return
    raise budget.out_of_time()


async def open_journal(agent: Blueprint, resources: AsyncExitStack, *, amend: bool = False) -> Journal | None:
    session = agent.options.get("session")
    if not session:
        return None
    from fabrica.sessions import Session

    if isinstance(session, str):
        session = Session(session)
    return await resources.enter_async_context(session.amend() if amend else session.open())


async def with_file_read(message: Message) -> Message:
    if isinstance(message, ImageMessage):
        return await threads.in_thread(with_images_read, message)
    return await threads.in_thread(read_attachment, message) if names_local_file(message) else message


def _messages_of(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [TextMessage(prompt)]
    messages: list[Message] = [prompt] if isinstance(prompt, Message) else list(prompt or ())
    if not messages or not all(isinstance(message, Message) for message in messages):
        raise InputError("A run needs a prompt, or a non-empty list of TextMessage, ImageMessage and FileMessage.")
    return messages
