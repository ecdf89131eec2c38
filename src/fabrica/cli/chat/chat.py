"""The chat's loop: read a line, act on it, and let Esc or Ctrl-C stop that and nothing more."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from fabrica.app.account import plan_notice
from fabrica.app.commands import way_back
from fabrica.app.conversation import Conversation, is_own_message
from fabrica.cli.chat.input import KEYS, line_editor
from fabrica.cli.chat.shell import run_users_command
from fabrica.cli.output import note, report_usage, say, say_table
from fabrica.cli.terminal.keyboard import open_keyboard
from fabrica.cli.terminal.lines import aside
from fabrica.cli.terminal.render import show_notices, show_sources, show_updates
from fabrica.coding.context import CodingContext
from fabrica.core.errors import FabricaError
from fabrica.core.messages import AssistantMessage, TextMessage
from fabrica.core.text import clip
from fabrica.core.usage import Quota
from fabrica.sessions import views
from fabrica.sessions.store import Store

_RECAP_CHARS = 400


class Chat:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._typed_ahead = ""
        with Store() as store:
            typed = [text for text in views.recent_prompts(store) if not is_own_message(TextMessage(text))]
        commands = [*conversation.commands, "/exit"]
        self._editor = line_editor(commands, conversation.mentions.completions, typed, self._status)

    async def run(self, opening: str) -> None:
        await self._greet()
        async with self._conversation as conversation:
            learning = asyncio.create_task(self._learn_quota())
            if opening.strip():
                say(f"\n› {opening}")
                await self._stoppable(self._send(opening))
            while (line := await self._read()).rstrip() not in ("/exit", "/quit"):
                await self._stoppable(self._handle(line))
            learning.cancel()
        report_usage(conversation.usage.by_model)
        show_notices(way_back(conversation))

    async def _read(self) -> str:
        note()
        try:
            return await self._editor.prompt_async(default=self._typed_ahead.strip("\n"))
        except EOFError:
            return "/exit"

    async def _stoppable(self, work: Coroutine[Any, Any, None]) -> None:
        """Esc, Ctrl-C and expected failures end `work`, not the chat."""
        with open_keyboard() as keyboard, keyboard.watched():
            task = asyncio.create_task(work)
            # Only the first counts: a second would cut short the clean-up that stops a tool's processes.
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: task.cancelling() or task.cancel())
            await asyncio.wait([task])
        self._typed_ahead = keyboard.typed_ahead
        show_notices(self._conversation.report())
        if task.cancelled():
            hint = " Type a message, or /resume to go on." if self._conversation.is_mid_turn else ""
            aside(f"\nStopped.{hint}", "yellow")
            return
        try:
            task.result()
        except (FabricaError, OSError) as error:
            aside(f"Error: {error}", "red")

    async def _handle(self, line: str) -> None:
        conversation = self._conversation
        if not line.strip():
            aside("Ctrl-D or /exit leaves the chat.")
        elif line.startswith("!") and line[1:].strip():
            workspace = Path(conversation.spec.workspace)
            conversation.unsent.append(await run_users_command(line[1:].strip(), workspace, conversation.settings))
        else:
            await self._send(line)
        if line.rstrip() == "/help":
            say_table(KEYS.items())

    async def _send(self, line: str) -> None:
        live = self._conversation.spec.output_schema is None
        result = await show_updates(self._conversation.send(line), live=live, stop_key="Esc")
        if result is None:
            return
        if not result.succeeded:
            raise FabricaError(f"{result.error}{' /resume goes on from here.' if result.steps else ''}")
        if not live:
            say(result.output_text)
        show_sources(result)

    async def _greet(self) -> None:
        conversation = self._conversation
        history = await conversation.load()
        aside(f"{'Continuing' if history else 'New'} session {conversation.name}. /help lists the commands.")
        if plan := plan_notice(conversation.model):
            aside(plan)
        if isinstance(conversation.agent.instructions, CodingContext):
            conversation.agent.instructions()  # it lists what it loads
        if conversation.is_mid_turn:
            aside("Its last turn did not finish. /resume goes on with it.", "yellow")
        elif history and isinstance(history[-1], AssistantMessage):
            aside(f"\n{clip(history[-1].text, _RECAP_CHARS)}")

    def _status(self) -> str:
        conversation = self._conversation
        model = conversation.model
        effort = conversation.settings.reasoning_effort or model.reasoning_effort
        parts = [f"{model.name} {effort}" if effort else model.name]
        if conversation.context_tokens:
            parts.append(f"context {conversation.context_tokens / model.context_window:.0%} full")
        parts += [f"{each.label} {each.used_percent:.0f}% used" for each in (conversation.quota or Quota()).windows]
        parts.append(f"{conversation.usage.total.total_tokens:,} tokens")
        return " · ".join(parts)

    async def _learn_quota(self) -> None:
        with suppress(FabricaError):  # the first turn will report whatever is wrong
            quota = await self._conversation.model.quota()
            self._conversation.quota = self._conversation.quota or quota
            self._editor.app.invalidate()
