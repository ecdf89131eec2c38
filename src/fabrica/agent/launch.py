"""Starting a run: checking its arguments, opening its session, and closing everything before its last event."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from typing import Any

from fabrica.agent.arguments import Blueprint
from fabrica.agent.participants import Participants
from fabrica.core import threads
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import Event, TaskFailedEvent, result_of
from fabrica.core.history import History
from fabrica.core.messages import Item, Message, TextMessage, names_local_file
from fabrica.core.ports import Journal
from fabrica.core.results import RunResult
from fabrica.engine.loop import Run
from fabrica.engine.transcript import Transcript
from fabrica.system.attachments import read_attachment

Prompt = str | Message | Sequence[Message] | None
Approvals = Mapping[str, bool | str]


class Launch:
    """One run that is about to start. Wrong arguments raise here; whatever fails later is the run's result."""

    def __init__(
        self, agent: Blueprint, prompt: Prompt, history: Sequence[Item], deps: object, approvals: Approvals | None
    ) -> None:
        self._agent = agent
        self._history = History.of(history)
        self._deps = deps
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
        async with AsyncExitStack() as resources:
            deadline = budget.deadline()
            try:
                run = await budget.within(self._start(resources), deadline)
            except FabricaError as error:
                last: Event = self._failure(error)
            else:
                async for last in await resources.enter_async_context(aclosing(run.events(deadline))):
                    if last.event_type == "text_delta" or not result_of(last):
                        yield last
        yield last  # only now, with everything closed: a consumer may well stop reading at the terminal event

    async def _start(self, resources: AsyncExitStack) -> Run:
        messages = [await _with_file_read(message) for message in self._messages]
        if any(names_local_file(item) for item in self._history):
            message = "An image or file in `history` must be a URL. Give a path or bytes in `messages`."
            raise InputError(message, code="invalid_image")
        self._agent.load_models()
        context = self._agent.new_context(self._deps)
        shared_id = context.parent.conversation_id if context.parent else None
        transcript = Transcript(self._history, await open_journal(self._agent, resources), shared_id)
        if not messages and not transcript.items:
            raise InputError("The session is empty, so there is nothing to resume. Give a prompt.")
        run = Run(messages, transcript, context, Participants(self._agent, context, resources).at)
        await run.prepare()
        if self._approvals:
            await transcript.decide(self._approvals)
        return run

    def _failure(self, error: FabricaError) -> TaskFailedEvent:
        result: RunResult[Any] = RunResult(error.code, error=str(error), history=self._history, agent=self._agent.name)
        return TaskFailedEvent(step=1, error_code=error.code, message=str(error), result=result)


async def open_journal(agent: Blueprint, resources: AsyncExitStack, *, amend: bool = False) -> Journal | None:
    session = agent.options.get("session")
    if not session:
        return None
    from fabrica.sessions import Session

    if isinstance(session, str):
        session = Session(session)
    return await resources.enter_async_context(session.amend() if amend else session.open())


async def _with_file_read(message: Message) -> Message:
    return await threads.in_thread(read_attachment, message) if names_local_file(message) else message


def _messages_of(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [TextMessage(prompt)]
    messages: list[Message] = [prompt] if isinstance(prompt, Message) else list(prompt or ())
    if not messages or not all(isinstance(message, Message) for message in messages):
        raise InputError("A run needs a prompt, or a non-empty list of TextMessage, ImageMessage and FileMessage.")
    return messages
