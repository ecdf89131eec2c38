"""The chat's loop: take the next line, act on it, and let the user steer or stop that meanwhile."""

import asyncio
from collections import deque
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fabrica.app.commands import commands_for
from fabrica.app.conversation import Conversation, User, is_own_message
from fabrica.app.navigation import way_back
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Updates
from fabrica.cli.chat.completion import Completions
from fabrica.cli.chat.keys import KEYS, key_bindings
from fabrica.cli.chat.prompt import Prompt
from fabrica.cli.chat.shell import run_users_command
from fabrica.cli.chat.status import status_line
from fabrica.cli.output import global_flag, report_usage, say, say_table
from fabrica.cli.terminal.lines import aside, show_users_line
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.terminal.questions import Questions
from fabrica.cli.terminal.render import show_notices, show_sources, show_updates
from fabrica.coding.context import CodingContext
from fabrica.core.errors import FabricaError
from fabrica.core.messages import Message, TextMessage
from fabrica.sessions import views
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings

_EXITS = ("/exit", "/quit")
_PASSING_SECONDS = 1.5  # for which Shift-Tab may rest on a mode, on its way to another


class Chat:
    def __init__(self, spec: AgentSpec, settings: Settings, name: str) -> None:
        self._queued: deque[str] = deque()  # lines that wait for the current one to end
        self._has_queued = asyncio.Event()
        self._has_terminal = True
        self._work: asyncio.Task[None] | None = None
        self._side_tasks: set[asyncio.Task[None]] = set()
        completions = Completions(lambda: self._conversation)
        self.prompt: Prompt = Prompt(key_bindings(self), completions, _earlier_prompts(), self._status, self._waiting)
        self._view = LiveView(draw=self.prompt.draw)
        questions = Questions(self._view, self.prompt.ask)
        user = User(
            questions.approve, questions.answer, questions.confirm, questions.choose, self.prompt.scrollback.lent
        )
        verbose = global_flag("verbose_diagnostics")
        self._conversation: Conversation = Conversation(spec, settings, name, user, commands_for(spec), verbose=verbose)

    async def run(self, opening: Sequence[str], attachments: Sequence[Message]) -> None:
        """`attachments` go with the first message."""
        conversation = self._conversation
        conversation.unsent += attachments
        self._queued.extend(line for line in opening if line.strip())
        show_notices(await conversation.greeting())
        if isinstance(conversation.agent.instructions, CodingContext):
            conversation.agent.instructions()  # it lists what it loads
        if conversation.spec.mcp_config:  # the prompt waits until one of them is up
            aside("Starting the MCP servers. Ctrl-C stops.")
        async with conversation, self.prompt.opened(self._hang_up):
            self._beside(self._learn_quota())
            while (line := await self._next_line()).rstrip() not in _EXITS:
                await self._work_on(line)
            show_users_line(line)
        report_usage(conversation.bill.usage.by_model)
        show_notices(way_back(conversation))

    def submit(self, line: str, *, for_later: bool = False) -> None:
        """During a turn, a message steers it, a command that only looks is run at once, and the rest waits."""
        conversation = self._conversation
        is_for_now = self._work is not None and not self._work.cancelling() and not for_later
        if is_for_now and conversation.is_instant(line):
            self._beside(self._run_beside(line))
        elif is_for_now and conversation.can_steer(line) and not _is_shell_command(line):
            try:
                show_notices(conversation.steer(line))
            except (FabricaError, OSError) as error:
                aside(f"Error: {error} Nothing was sent; Up brings the message back.", "red")
        else:
            self._queued.append(line)
            self._has_queued.set()

    def stop(self) -> bool:
        """Only the first request counts: a second would cut short the clean-up that stops a tool's processes."""
        if self._work and not self._work.cancelling():
            self._work.cancel()
            self._give_back_queue()
        return self.prompt.is_busy

    def next_mode(self) -> None:
        self._conversation.next_mode()
        self._beside(self._enforce_mode())

    async def _enforce_mode(self) -> None:
        await asyncio.sleep(_PASSING_SECONDS)
        await show_updates(self._conversation.enforce_mode(), LiveView(enabled=False))

    def _give_back_queue(self) -> None:
        self.prompt.give_back(self._queued)
        self._queued.clear()

    def _hang_up(self) -> None:
        self._has_terminal = False
        self._has_queued.set()
        self.stop()

    async def _next_line(self) -> str:
        while self._has_terminal and not self._queued:
            self._has_queued.clear()
            await self._has_queued.wait()
        return self._queued.popleft() if self._has_terminal else "/exit"

    async def _work_on(self, line: str) -> None:
        """A stop or an expected failure ends the work, not the chat."""
        conversation = self._conversation
        show_users_line(line)
        work = asyncio.create_task(self._handle(line))
        await asyncio.sleep(0)  # a task that is stopped before it starts could not give its message back
        self._work = work
        self.prompt.is_busy = True
        try:
            await asyncio.wait([work])
        finally:
            if not work.done():  # the chat itself is ending
                self.stop()
                await asyncio.wait([work])
            self._work = None
            self.prompt.is_busy = False
        undelivered = conversation.take_undelivered()
        show_notices([*conversation.report(), *conversation.bill.report()])
        self.prompt.ring_if_away()
        try:
            work.result()
        except asyncio.CancelledError:
            aside(f"\nStopped.{' Type a message, or /resume to go on.' * conversation.is_mid_turn}", "yellow")
        except (FabricaError, OSError) as error:
            aside(f"Error: {error}", "red")
            self._give_back_queue()
        else:
            self._queued.extendleft(reversed(undelivered))  # they came just too late for the turn
            undelivered = []
        self.prompt.give_back([conversation.draft, *undelivered])
        conversation.draft = ""
        self.prompt.refresh()

    async def _handle(self, line: str) -> None:
        conversation = self._conversation
        if _is_shell_command(line):
            with self._view:
                self._view.wait("Running")
                workspace = Path(conversation.spec.workspace)
                conversation.unsent.append(await run_users_command(line[1:].strip(), workspace, conversation.settings))
            return
        is_typed = conversation.spec.output_schema is not None
        result = await show_updates(self._send(line), self._view, streams_text=not is_typed)
        if result is None:
            return
        if not result.succeeded:
            raise FabricaError(f"{result.error}{' /resume goes on from here.' if result.steps else ''}")
        if is_typed:
            say(result.output_text)
        show_sources(result)

    async def _run_beside(self, line: str) -> None:
        show_users_line(line)
        try:
            await show_updates(self._send(line), LiveView(enabled=False))
        except (FabricaError, OSError) as error:
            aside(f"Error: {error}", "red")

    def _send(self, line: str) -> Updates:
        if line.rstrip() == "/help":
            say_table(KEYS.items())
            say()
        return self._conversation.send(line)

    def _status(self) -> str:
        if self.prompt.answer:
            return "Enter answers · Esc stops"
        if self.prompt.is_busy and self.prompt.buffer.text:
            return "Enter steers this turn · Tab queues for afterwards · Esc stops"
        if self.prompt.question:
            return "Esc stops"
        return status_line(self._conversation)

    def _waiting(self) -> list[str]:
        steering = [f"  ↳ at the next step: {text}" for text in self._conversation.waiting_messages()]
        return [*steering, *(f"  ↳ afterwards: {line}" for line in self._queued)]

    def _beside(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._side_tasks.add(task)
        task.add_done_callback(self._side_tasks.discard)

    async def _learn_quota(self) -> None:
        with suppress(FabricaError):  # the first turn will report whatever is wrong
            quota = await self._conversation.model.quota()
            self._conversation.quota = self._conversation.quota or quota
            self.prompt.refresh()


def _is_shell_command(line: str) -> bool:
    return line.startswith("!") and bool(line[1:].strip())


def _earlier_prompts() -> list[str]:
    with Store() as store:
        return [text for text in views.recent_prompts(store) if not is_own_message(TextMessage(text))]
