"""One conversation, for every front end. It yields updates and returns values, and never touches a terminal."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fabrica.app.agents import build_agent, mcp_toolset, session_for
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Notice, Updates, Working
from fabrica.core import threads
from fabrica.core.approval import Person
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import UsageEvent, result_of
from fabrica.core.messages import AssistantMessage, Item, Message, TextMessage
from fabrica.core.tools import RegisteredTool
from fabrica.core.usage import Quota, UsageTally
from fabrica.models.providers import load_model
from fabrica.system.settings import Settings
from fabrica.tools.permissions import Permissions

if TYPE_CHECKING:
    from fabrica.app.mentions import Mentions
    from fabrica.coding.undo.snapshots import Snapshots
    from fabrica.sessions import Session

_COMMAND_LINE = re.compile(r"(/[a-z][a-z0-9_-]*)(?:\s+(.*?))?\s*", re.DOTALL)  # not a path such as /etc/hosts
_OWN_MESSAGE = re.compile(r"<(attached|user_command|undo)\b")


@dataclass(frozen=True)
class User:
    """How a front end reaches its user. What it leaves out is refused, or not offered to the model."""

    approve: Person | None = None
    answer: Callable[[str, Sequence[str]], str | Awaitable[str]] | None = None  # the model's question, and options
    confirm: Callable[[str, str], bool] | None = None  # our own question, and what it is about


@dataclass(frozen=True)
class Command:
    """What a line that starts with a slash does. `run` gets the rest of the line."""

    run: "Callable[[Conversation, str], Updates]"
    effect: str
    argument: str = ""  # as the help shows it; without one, the command takes none


class Conversation:
    """A session, its agent, its open tools, its commands and its undo.

        async with Conversation(spec, settings, "fix", User(approve), commands_for(spec)) as conversation:
            async for update in conversation.send("Make the failing test pass."):
                draw(update)

    To stop a turn, cancel the task that reads its updates. With no `name`, nothing is stored.
    """

    def __init__(
        self,
        spec: AgentSpec,
        settings: Settings,
        name: str | None,
        user: User,
        commands: Mapping[str, Command] | None = None,
        *,
        verbose: bool = False,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.user = user
        self.commands = dict(commands or {})
        self.model = load_model(None, settings)
        self.usage = UsageTally()
        self.quota: Quota | None = None
        self._verbose = verbose
        self._resources = AsyncExitStack()
        self._mcp_tools: Sequence[RegisteredTool] | None = None
        self._turn_before: int | None = None  # the latest turn with file changes, when the unreported one began
        self.switch_session(name)

    async def __aenter__(self) -> Self:
        """Start the MCP servers, so that they keep their state. Outside the block, each turn starts its own."""
        if servers := mcp_toolset(self.spec):
            self._mcp_tools = await self._resources.enter_async_context(servers.open())
            self._build_agent()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    @property
    def session(self) -> "Session":
        assert self.name is not None
        return session_for(self.name, self.spec, self.settings)

    @property
    def snapshots(self) -> "Snapshots":
        from fabrica.coding.undo.snapshots import Snapshots

        return Snapshots(self.session.folder, Path(self.spec.workspace), self.settings)

    @cached_property
    def mentions(self) -> "Mentions":
        from fabrica.app.mentions import Mentions

        return Mentions(self.spec.workspace, self.settings)

    def switch_session(self, name: str | None) -> None:
        """Go on in another session, new or stored. What was approved for always ends with the old one."""
        self.name = name
        self.context_tokens = 0  # as the backend last counted
        self.unsent: list[Message] = []  # goes with the next message
        self.is_mid_turn = False  # the latest turn has begun and has not finished
        self.permissions = Permissions(self.user.approve)
        self._build_agent()

    def change_setting(self, key: str, value: str) -> None:
        """Change the model or its effort, as if the flag had been given."""
        sources = {**self.settings.sources, key: f"--{key.replace('_', '-')}"}
        settings = replace(self.settings, **{key: value}, sources=sources)  # type: ignore[arg-type]
        self.model = load_model(None, settings)
        self.settings = settings
        self._build_agent()

    async def load(self) -> Sequence[Item]:
        """The session's history. Opening it shows at once if it is in use or damaged, and mends undo after a crash."""
        async with self.session.amend() as journal:
            history = [item for item in journal.history if not is_own_message(item)]
            with suppress(FabricaError, OSError):  # the next turn will warn of it
                await threads.in_thread(self.snapshots.recover)
        if history:
            last = history[-1]
            self.is_mid_turn = not isinstance(last, AssistantMessage) or last.phase == "commentary"
        return history

    def send(self, line: str) -> Updates:
        """Act on what the user typed: a command, or a message with its `@path` attachments."""
        typed = _COMMAND_LINE.fullmatch(line)
        if not typed:
            return self._send_message(line)
        command = self.commands.get(typed[1])
        if command is None or (typed[2] and not command.argument):
            raise InputError("That is not a command: see /help. To send it as a message, put a space first.")
        return command.run(self, typed[2] or "")

    async def turn(self, messages: Sequence[Message] | None = None) -> Updates:
        """Run the agent. With no messages, it goes on from where the session stopped."""
        if messages:
            messages = [*self.unsent, *messages]
            self.unsent = []
        self.is_mid_turn = True
        if self.spec.coding:
            with suppress(FabricaError):  # the turn itself warns of snapshots that cannot be used
                self._turn_before = self.snapshots.last_turn()
        yield Working()
        async with aclosing(self.agent.run_stream(messages or None)) as events:
            async for event in events:
                if isinstance(event, UsageEvent):
                    self._count(event)
                elif result := result_of(event):
                    self.is_mid_turn = not result.succeeded
                yield event

    def report(self, undo_hint: str = "/diff shows it, /undo takes it back.") -> list[Notice]:
        """What the latest turn changed, once. Call it after each `send` or `turn`, however that ended."""
        turn_before = self._turn_before
        self._turn_before = None
        if turn_before is None:
            return []
        from fabrica.app.changes import turn_summary

        return turn_summary(self.snapshots, turn_before, undo_hint)

    async def _send_message(self, text: str) -> Updates:
        paths = self.mentions.paths_in(text)
        attachments = [await self.mentions.attachment(path) for path in paths]
        for path in paths:
            yield Notice(f"  └ attached {path}")
        async with aclosing(self.turn([TextMessage(text), *attachments])) as updates:
            async for update in updates:
                yield update

    def _count(self, event: UsageEvent) -> None:
        self.usage.add(event.model, event.usage)
        self.quota = event.quota or self.quota
        if not event.delegated:
            self.context_tokens = event.usage.total_tokens

    def _build_agent(self) -> None:
        self.agent = build_agent(
            self.spec,
            self.settings,
            permissions=self.permissions,
            ask_user=self.user.answer,
            session=None if self.name is None else self.session,
            model=self.model,
            mcp_tools=self._mcp_tools,
            verbose=self._verbose,
        )


def is_own_message(item: Item) -> bool:
    """Whether Fabrica wrote this message in the user's name, as it does for an attachment."""
    return isinstance(item, TextMessage) and bool(_OWN_MESSAGE.match(item.text))


def new_session_name(spec: AgentSpec) -> str:
    return f"{'code' if spec.coding else 'chat'}-{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"
