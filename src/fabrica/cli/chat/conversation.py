"""The chat's loop: read a line, act on it, and let Esc or Ctrl-C stop that and nothing more."""

import asyncio
import math
import re
import signal
import time
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from fabrica.app.agents import mcp_toolset
from fabrica.cli.chat.chat import Chat
from fabrica.cli.chat.commands import commands_of
from fabrica.cli.chat.input import line_editor
from fabrica.cli.chat.mentions import FILE_TAG
from fabrica.cli.chat.shell import COMMAND_TAG, run_users_command
from fabrica.cli.output import note, report_usage, say
from fabrica.cli.terminal.keyboard import open_keyboard
from fabrica.cli.terminal.lines import aside
from fabrica.coding.context import CodingContext
from fabrica.coding.undo.turns import NOTE_TAG
from fabrica.core import threads
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.messages import AssistantMessage, Message, TextMessage
from fabrica.core.text import clip
from fabrica.sessions import views
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings

_RECAP_CHARS = 400
_RECONNECT_SECONDS = 10  # an idle connection does not last, and a message can take minutes to write
_SLASH_COMMAND = re.compile(r"(/[a-z]+)(?:\s+(.*?))?\s*", re.DOTALL)  # not a path such as /etc/hosts


class Conversation:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._typed_ahead = ""
        with Store() as store:
            prompts = views.recent_prompts(store)
        typed = [prompt for prompt in prompts if not prompt.startswith((FILE_TAG, COMMAND_TAG, NOTE_TAG))]
        self._editor = line_editor([*commands_of(chat), "/exit"], chat.mentions.completions, typed, chat.status)
        self._editor.default_buffer.on_text_insert += self._connect_early
        self._connecting: asyncio.Task[None] | None = None
        self._connected_at = -math.inf

    async def run(self, opening: str, attachments: Sequence[Message] = ()) -> None:
        """`attachments` go with the first message."""
        chat = self._chat
        chat.unsent += attachments
        await self._greet()
        async with AsyncExitStack() as resources:
            if servers := mcp_toolset(chat.spec):  # opened here and not by each turn, so that a server keeps its state
                chat.use_mcp_tools(await resources.enter_async_context(servers.open()))
            resources.callback(asyncio.create_task(self._learn_quota()).cancel)
            if opening.strip():
                say(f"\n› {opening}")
                await self._stoppable(chat.send(opening))
            while (line := await self._read()).rstrip() not in ("/exit", "/quit"):
                await self._stoppable(self._handle(line))
        report_usage(chat.usage.by_model)
        chat.say_where_it_is_kept()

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
        if task.cancelled():
            hint = " Type a message, or /resume to go on." if self._chat.is_mid_turn else ""
            aside(f"\nStopped.{hint}", "yellow")
            return
        try:
            task.result()
        except (FabricaError, OSError) as error:
            aside(f"Error: {error}", "red")

    async def _handle(self, line: str) -> None:
        chat = self._chat
        if not line.strip():
            aside("Ctrl-D or /exit leaves the chat.")
        elif line.startswith("!") and line[1:].strip():
            chat.unsent.append(await run_users_command(line[1:].strip(), Path(chat.spec.workspace), chat.settings))
        elif typed := _SLASH_COMMAND.fullmatch(line):
            command = commands_of(chat).get(typed[1])
            if command is None or (typed[2] and not command.argument):
                raise InputError("That is not a command: see /help. To send it as a message, put a space first.")
            await command.run(chat, typed[2] or "")
        else:
            await chat.send(line)

    async def _greet(self) -> None:
        """Opening the session also shows at once if it is in use or its store is damaged."""
        chat = self._chat
        async with chat.session.amend() as journal:
            history = [item for item in journal.history if not _is_undo_note(item)]
            with suppress(FabricaError, OSError):  # the next turn will warn of it
                await threads.in_thread(chat.snapshots.recover)
        aside(f"{'Continuing' if history else 'New'} session {chat.name}. /help lists the commands.")
        if chat.settings.provider == "chatgpt":
            _show_plan_in_use(chat.settings)
        if isinstance(chat.agent.instructions, CodingContext):
            chat.agent.instructions()  # it lists what it loads
        if history and isinstance(last := history[-1], AssistantMessage) and last.phase != "commentary":
            aside(f"\n{clip(last.text, _RECAP_CHARS)}")
        elif history:
            aside("Its last turn did not finish. /resume goes on with it.", "yellow")

    def _connect_early(self, _buffer: object) -> None:
        """Open the connection while the user types, so that the turn does not wait for a handshake."""
        if time.monotonic() - self._connected_at > _RECONNECT_SECONDS:
            self._connected_at = time.monotonic()
            self._connecting = asyncio.create_task(self._chat.model.connect())

    async def _learn_quota(self) -> None:
        with suppress(FabricaError):  # the first turn will report whatever is wrong
            quota = await self._chat.model.quota()
            self._chat.quota = self._chat.quota or quota
            self._editor.app.invalidate()


def _show_plan_in_use(settings: Settings) -> None:
    """OpenAI's terms ask for this."""
    from fabrica.models.chatgpt import terms
    from fabrica.models.chatgpt.login import ChatGPTLogin

    sign_in, _ = ChatGPTLogin(settings.chatgpt_issuer).read()
    aside(terms.plan_in_use(sign_in))


def _is_undo_note(item: object) -> bool:
    return isinstance(item, TextMessage) and item.text.startswith(NOTE_TAG)
