"""One conversation, for every front end. It yields updates and returns values, and never touches a terminal."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fabrica.agent.facade import Tool
from fabrica.app.account import plan_notice
from fabrica.app.agents import build_agent, mcp_toolset, session_for
from fabrica.app.bill import Bill
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Notice, Updates, Working
from fabrica.core import threads
from fabrica.core.approval import Person
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import UsageEvent, result_of
from fabrica.core.inbox import Inbox, topic_of
from fabrica.core.messages import AssistantMessage, Item, Message, TextMessage, unanswered_calls
from fabrica.core.text import clip
from fabrica.core.tools import RegisteredTool
from fabrica.core.usage import Quota
from fabrica.engine.sizes import estimated_tokens
from fabrica.models.providers import load_model
from fabrica.system.settings import Settings
from fabrica.tools.permissions import MODE_NOTES, Mode, Permissions
from fabrica.tools.shell.running import Commands, stop_all

if TYPE_CHECKING:
    from fabrica.app.mentions import Mentions
    from fabrica.coding.undo.history import UndoHistory
    from fabrica.sessions import Session
    from fabrica.tools.mcp import McpServer
    from fabrica.tools.mcp.toolset import McpTools

_COMMAND_LINE = re.compile(r"(/[a-z][a-z0-9_-]*)(?:\s+(.*?))?\s*", re.DOTALL)  # not a path such as /etc/hosts
_NEXT_MODE: dict[Mode, Mode] = {"ask": "plan", "plan": "auto", "auto": "ask"}
_RECAP_CHARS = 400
_OWN_MESSAGE = re.compile(r"<(attached|user_command|undo|review|commit)\b.*</\1>", re.DOTALL)

# The seconds for which one slow MCP server may hold up the others. Only a chat can take its tools later.
_CHAT_PATIENCE = 3.0
_TURN_PATIENCE = 10.0


@dataclass(frozen=True)
class User:
    """How a front end reaches its user. What it leaves out is refused, or not offered to the model."""

    approve: Person | None = None
    answer: Callable[[str, Sequence[str]], str | Awaitable[str]] | None = None  # the model's question, and options
    confirm: Callable[[str, str], Awaitable[bool]] | None = None  # our own question, and what it is about
    choose: Callable[[str, Sequence[str]], Awaitable[int | None]] | None = None  # the index of an option
    lend_terminal: Callable[[], AbstractAsyncContextManager[None]] = nullcontext  # to a program, such as a git hook


@dataclass(frozen=True)
class Command:
    """What a line that starts with a slash does. `run` gets the rest of the line."""

    run: "Callable[[Conversation, str], Updates]"
    effect: str
    argument: str = ""  # as the help shows it; without one, the command takes none
    is_instant: bool = False  # it asks nothing and starts no turn, so it can run beside one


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
        self.opening_settings = settings  # before any command changed them
        self.user = user
        self.commands = dict(commands or {})
        self.model = load_model(None, settings)
        self.bill = Bill(spec.max_credits)
        self.quota: Quota | None = None
        self._verbose = verbose
        self.draft = ""  # for the user's prompt: a message that never reached the session, or one that was rewound
        self._resources = AsyncExitStack()
        self._mcp_tools: Sequence[RegisteredTool] | None = None
        self._turn_before: int | None = None  # undo's mark from before the turn that is not reported yet
        self.unsent: list[Message] = []  # goes with the next message
        self.processes = Commands()
        self.servers: McpTools | None = None
        self.permissions = self._new_permissions()
        self._start_session(name)
        self._build_agent()

    def _start_session(self, name: str | None) -> None:
        self.name = name
        self.context_tokens = 0  # as the backend last counted
        self.is_mid_turn = False  # the latest turn has begun and has not finished
        self._inbox = Inbox()
        self._is_steerable = False
        self._is_loaded = False

    def _new_permissions(self) -> Permissions:
        return Permissions(self.user.approve, mode=self.spec.mode, project=Path(self.spec.workspace).resolve())

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def open(self, more_servers: "Mapping[str, McpServer] | None" = None) -> None:
        """Start the MCP servers, so that they keep their state. Without this, each turn starts its own."""
        self.servers = mcp_toolset(self.spec, _CHAT_PATIENCE, more_servers)
        if self.servers:
            self._mcp_tools = await self._resources.enter_async_context(self.servers.open())
            self._build_agent()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop the background commands and the MCP servers."""
        async with self._resources:
            await self.processes.aclose()

    @property
    def session(self) -> "Session":
        assert self.name is not None
        return session_for(self.name, self.spec, self.settings)

    @property
    def undo_history(self) -> "UndoHistory":
        from fabrica.coding.undo.history import UndoHistory

        return UndoHistory(self.session, Path(self.spec.workspace), self.settings)

    @cached_property
    def mentions(self) -> "Mentions":
        from fabrica.app.mentions import Mentions

        return Mentions(self.spec.workspace, self.settings, self.spec.add_dirs)

    @property
    def mode(self) -> Mode:
        return self.permissions.mode

    def set_mode(self, mode: Mode) -> None:
        """It holds from the next call on, also in the middle of a turn. The model is told in a new message."""
        self.spec = replace(self.spec, mode=mode)
        self.permissions.mode = mode
        self.processes.is_read_only = mode == "plan"
        self._inbox.note("mode", MODE_NOTES[mode])

    async def enforce_mode(self) -> Updates:
        """In plan mode, stop every command that can write. A running sandbox cannot be made read-only."""
        commands = self.processes.writers() if self.mode == "plan" else []
        for command in commands:
            command.note("The user has switched to plan mode.")
        await threads.in_thread(stop_all, commands)
        for command in commands:
            yield Notice(f"Plan mode stopped `{command.line}`, which could change files.", "warning")

    def next_mode(self) -> None:
        if self.spec.has_modes:
            self.set_mode(_NEXT_MODE[self.mode])

    async def switch_session(self, name: str, *, is_fork: bool = False) -> None:
        """Go on in another session, new or stored. Background commands end.

        Only a fork of this session keeps the agent, whose instructions are cached, and each "always" not kept.
        """
        await self.processes.aclose()
        self.unsent = [message for message in self.unsent if not is_own_message(message)]
        self._start_session(name)
        if is_fork:
            self.agent.session = self.session  # type: ignore[attr-defined]
        else:
            self.permissions = self._new_permissions()
            self._build_agent()

    def change_setting(self, key: str, value: str) -> None:
        """Change the model or its effort, as if the flag had been given."""
        sources = {**self.settings.sources, key: f"--{key.replace('_', '-')}"}
        self.use_settings(replace(self.settings, **{key: value}, sources=sources))  # type: ignore[arg-type]

    def use_settings(self, settings: Settings) -> None:
        self.model = load_model(None, settings)
        self.settings = settings
        # A new agent would read its instructions again, and might miss the cache.
        self.agent.model = self.model  # type: ignore[attr-defined]

    async def load(self) -> Sequence[Item]:
        """The session's history. Opening it shows at once if it is in use or damaged."""
        async with self.session.amend() as journal:
            history = list(journal.history)
            with suppress(FabricaError, OSError):  # the next turn will warn of it
                await threads.in_thread(self.undo_history.catch_up)  # after a crash, before the user edits more
        self._is_loaded = True
        self.context_tokens = self.context_tokens or estimated_tokens(history)
        if any(topic_of(item) == "mode" for item in history):  # what the model was told last may no longer hold
            self.set_mode(self.mode)
        if said := [item for item in history if not is_own_message(item)]:
            self.is_mid_turn = not isinstance(said[-1], AssistantMessage) or said[-1].phase == "commentary"
        return history

    async def greeting(self) -> list[Notice]:
        """Which session this is, and where it had got to."""
        history = await self.load()
        start = self.continuation() if history else f"New session {self.name}."
        notices = [Notice(f"{start} /help lists the commands.")]
        if plan := plan_notice(self.model):
            notices.append(Notice(plan))
        answers = [item.text for item in history if isinstance(item, AssistantMessage)]
        if self.is_mid_turn:
            notices.append(Notice("Its last turn did not finish. /resume goes on with it.", "warning"))
        elif answers:
            notices.append(Notice(f"\n{clip(answers[-1], _RECAP_CHARS)}"))
        return notices

    def continuation(self) -> str:
        """Names the loaded session and its size, which the next request pays for."""
        return f"Continuing session {self.name}, of about {self.context_tokens:,} tokens."

    def send(self, line: str) -> Updates:
        """Act on what the user typed: a command, or a message with its `@path` attachments."""
        typed = _COMMAND_LINE.fullmatch(line)
        if not typed:
            return self.send_message(line)
        command = self.commands.get(typed[1])
        if command is None or (typed[2] and not command.argument):
            raise InputError("That is not a command: see /help. To send it as a message, put a space first.")
        return command.run(self, typed[2] or "")

    def is_instant(self, line: str) -> bool:
        """Whether `line` is a command that can be sent while a turn runs."""
        typed = _COMMAND_LINE.fullmatch(line)
        return bool(typed and typed[1] in self.commands and self.commands[typed[1]].is_instant)

    def can_steer(self, line: str) -> bool:
        return self._is_steerable and not _COMMAND_LINE.fullmatch(line)

    def steer(self, text: str) -> list[Notice]:
        """Give the running turn a message, which the model gets at its next step."""
        messages, notices = self._with_attachments(text)
        for message in messages:
            self._inbox.send(message)
        return notices

    def waiting_messages(self) -> list[str]:
        """What `steer` was given, and the model has not got yet."""
        return [text for message in self._inbox.messages if (text := typed_text(message))]

    def take_undelivered(self) -> list[str]:
        """The same, taken back after a turn has ended."""
        return [text for message in self._inbox.take() if (text := typed_text(message))]

    async def turn(self, messages: Sequence[Message] | None = None) -> Updates:
        """Run the agent. With no messages, it goes on from where the session stopped."""
        self._is_steerable = True
        yield Working()
        await self._prepare_turn()
        prompt = [*self.unsent, *messages] if messages else None
        session = None if self.name is None else self.session
        entries_before = self._count_entries()
        try:
            async with aclosing(self.agent.run_stream(prompt, session=session, inbox=self._inbox)) as events:
                async for event in events:
                    if isinstance(event, UsageEvent):
                        self._count(event)
                    elif result := result_of(event):
                        self.is_mid_turn = not result.succeeded
                    yield event
        finally:
            if prompt and (session is None or self._count_entries() > entries_before):
                self.unsent = []
                self.draft = ""

    def report(self, undo_hint: str = "/diff shows it, /undo takes it back.") -> list[Notice]:
        """What the latest turn changed, once. Call it after each `send` or `turn`, however that ended."""
        self._is_steerable = False
        turn_before = self._turn_before
        self._turn_before = None
        if turn_before is None:
            return []
        from fabrica.app.changes import turn_summary

        with suppress(FabricaError):  # the turn has warned of snapshots that cannot be used
            return turn_summary(self.undo_history.summary(turn_before), undo_hint)
        return []

    def note(self, topic: str, text: str) -> None:
        """Give the model a standing rule with the next request."""
        self._inbox.note(topic, text)

    async def tell(self, tag: str, text: str) -> None:
        """Put what a command did into the conversation, without a request."""
        message = TextMessage(f"<{tag}>\n{text}\n</{tag}>")
        is_new = not self.session.length()  # then it is opened as for a run, which stores its folder and its agent
        async with self.session.open() if is_new else self.session.amend() as journal:
            if unanswered_calls(journal.history):  # nothing may come between a call and its result
                self.unsent.append(message)
            else:
                await journal.append([message])
            if is_new:
                await journal.end("success")

    async def _prepare_turn(self) -> None:
        if len(self._mcp_tools or ()) > self._mcp_tools_offered:  # a slow server has started
            self._build_agent()
        self.agent.max_credits = self.bill.credits_left()
        if self.spec.has_modes and self.name is not None and not self._is_loaded:
            await self.load()
        if self.mode != "ask":  # which needs no words, unless it follows another
            self.set_mode(self.mode)
        if self.spec.can_write and self.name is not None:
            with suppress(FabricaError):  # the turn itself warns of snapshots that cannot be used
                self._turn_before = self.undo_history.mark()
        self.is_mid_turn = True

    async def send_message(self, text: str) -> Updates:
        self.draft = text  # until the session has it
        messages, notices = self._with_attachments(text)
        for notice in notices:
            yield notice
        async with aclosing(self.turn(messages)) as updates:
            async for update in updates:
                yield update

    def _with_attachments(self, text: str) -> tuple[list[Message], list[Notice]]:
        messages: list[Message] = [TextMessage(text)]
        notices = []
        for path, exists in self.mentions.find(text).items():
            if exists:
                messages.append(self.mentions.attachment(path))
                notices.append(Notice(f"  └ attached {path}"))
            else:
                notices.append(Notice(f"  └ there is no file {path}, so it goes as a word", "warning"))
        return messages, notices

    def _count_entries(self) -> int:
        with suppress(FabricaError):  # the run reports a store that cannot be used
            return 0 if self.name is None else self.session.length()
        return 0

    def _count(self, event: UsageEvent) -> None:
        self.bill.add({event.model: event.usage})
        self.quota = event.quota or self.quota
        if not event.delegated:
            self.context_tokens = event.usage.total_tokens

    def _build_agent(self) -> None:
        mcp_tools: Sequence[Tool] | None = self._mcp_tools
        self._mcp_tools_offered = len(self._mcp_tools or ())
        if mcp_tools is None and (servers := mcp_toolset(self.spec, _TURN_PATIENCE)):
            mcp_tools = [servers]
        self.agent = build_agent(
            self.spec,
            self.settings,
            permissions=self.permissions,
            ask_user=self.user.answer,
            session=None if self.name is None else self.session,
            model=self.model,
            mcp_tools=mcp_tools,
            verbose=self._verbose,
            commands=self.processes,
        )


def is_own_message(item: Item) -> bool:
    """Whether Fabrica wrote this message itself, as it does for an attachment or a note."""
    return isinstance(item, TextMessage) and (item.role != "user" or bool(_OWN_MESSAGE.fullmatch(item.text)))


def typed_text(item: Item) -> str | None:
    """The text of a message that the user wrote."""
    return item.text if isinstance(item, TextMessage) and not is_own_message(item) else None


def new_session_name(spec: AgentSpec) -> str:
    return f"{'code' if spec.coding else 'chat'}-{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"
