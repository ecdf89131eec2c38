"""The `shell` tools: a command in the sandbox or, if the user says so for that one command, beyond it."""

import asyncio
import logging
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal
from weakref import WeakKeyDictionary

from pydantic import Field

from fabrica.core.approval import Kind
from fabrica.core.context import RunContext
from fabrica.core.details import CommandDetails
from fabrica.core.errors import ToolError
from fabrica.core.threads import in_thread
from fabrica.core.tools import ToolOutput
from fabrica.system.sandbox.enclosure import SandboxError
from fabrica.system.sandbox.runners import why_no_commands
from fabrica.tools.approval import Action
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.recording import watching
from fabrica.tools.shell.hints import hints
from fabrica.tools.shell.launch import Launch
from fabrica.tools.shell.read_only import is_read_only
from fabrica.tools.shell.running import MAX_RUNNING, Command, Commands

_MAX_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one variable
_MAX_TYPED_BYTES = 1000 if sys.platform == "darwin" else 4000  # a terminal drops the rest of a longer line
_FIRST_OUTPUT_SECONDS = 5
_TOO_MANY = f"{MAX_RUNNING} commands are running already. Stop one with write_stdin."
_CTRL_C = "\x03"
_TITLES: dict[Kind, str] = {
    "read": "Run this in {root}",
    "command": "Run this in {root}",
    "network": "Run this in {root}, with the network",
    "unsandboxed": "Run this in {root} outside the sandbox, where it can reach all your files and the network",
}
_Timeout = Annotated[float, Field(gt=0, le=3600, description="In seconds.")]
_Access = Literal["sandbox", "network", "unsandboxed"]


@dataclass(frozen=True, eq=False)
class ShellTools:
    """`may_ask` lets the model ask to go beyond the sandbox."""

    workspace: Callable[[], Workspace]
    allow_network: bool = False
    may_ask: bool = False
    given_commands: Commands | None = None
    _own_commands: Commands = field(default_factory=Commands, init=False)
    _by_run: WeakKeyDictionary[AsyncExitStack, Commands] = field(default_factory=WeakKeyDictionary, init=False)
    _told: set[str] = field(default_factory=set, init=False)  # why there is no sandbox

    @property
    def commands(self) -> Commands:
        """Unless they are given, a run below another has its own. So the rows of a batch do not share a /tmp."""
        context = RunContext.current()
        if self.given_commands or not (context and context.parent and context.resources):
            return self.given_commands or self._own_commands
        fresh = Commands()
        commands = self._by_run.setdefault(context.resources, fresh)
        if commands is fresh:
            context.resources.push_async_callback(commands.aclose)
        return commands

    def description(self, *, no_sandbox: bool) -> str:
        text = "Run a Bash command in the workspace, and get its output and exit code. "
        text += "For a server or a REPL, set `background`: it returns a session ID at once."
        if no_sandbox:
            return text
        if self.may_ask and sys.platform != "linux":
            return f"{text} The user may be asked each time, so run few."
        network = "" if self.allow_network else " with no network"
        text += (
            f"\n\nIt runs in a sandbox{network}. Only the workspace is writable, and .git is read-only. "
            "Your commands share a private /tmp, HOME and localhost, with the user's toolchains and caches."
        )
        if self.may_ask:
            text += ' If one needs more, set `access`, which asks the user: "network", or "unsandboxed" to commit.'
        return text

    def run_command(self, command: str, timeout: _Timeout = 120, background: bool = False) -> Action:
        return self.run_command_or_ask(command, timeout, background=background)

    def run_command_or_ask(
        self, command: str, timeout: _Timeout = 120, access: _Access = "sandbox", background: bool = False
    ) -> Action:
        if not command.strip() or "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(f"A command is 1 to {_MAX_COMMAND_BYTES:,} bytes of text.", code="invalid_arguments")
        if background and len(self.commands.running()) >= MAX_RUNNING:
            raise ToolError(_TOO_MANY, code="denied")
        workspace = self.workspace()
        kind = self._kind(workspace, command, access)
        launch = Launch(workspace, command, kind, network=kind == "network" or (self.allow_network and kind != "read"))
        run = partial(self._run, launch, timeout, background)
        title = _TITLES[kind].format(root=workspace.main.root)
        perform = partial(run, read_only=kind == "read")
        perform_read_only = partial(run, read_only=True) if launch.is_confined else None
        return Action(kind, title, lambda: command, perform, perform_read_only=perform_read_only)

    def _kind(self, workspace: Workspace, command: str, access: _Access) -> Kind:
        if workspace.settings.no_sandbox:
            return "command"
        problem = why_no_commands(workspace.settings, network=self.allow_network or access == "network")
        if problem and not self.may_ask:
            raise ToolError(f"Commands run only in a sandbox, and there is none: {problem}", code="denied")
        if problem and problem not in self._told:
            self._told.add(problem)
            logging.getLogger("fabrica").warning("Commands run outside the sandbox, if you approve each: %s", problem)
        if problem or access == "unsandboxed":
            return "unsandboxed"
        if access == "network" and not self.allow_network:
            return "network"
        return "read" if is_read_only(command) else "command"

    def write_stdin(
        self,
        session_id: int,
        chars: str = "",
        yield_time_ms: Annotated[int, Field(ge=0, le=300_000)] = 5000,
        stop: bool = False,
    ) -> Action:
        """Type `chars` into a running command, or `stop` it, or with neither wait for its end. Gives its new output."""
        command = self.commands.find(session_id)
        if stop or chars.strip() == _CTRL_C:
            perform = partial(self._stop, command)
        else:
            perform = partial(self._follow, command, chars, yield_time_ms / 1000)
        if stop or chars in ("", _CTRL_C):
            title = f"Check on session {session_id}"
            return Action("read", title, lambda: command.line, perform, perform_read_only=perform, is_granted=True)
        if len(chars.encode()) > _MAX_TYPED_BYTES:
            raise ToolError(f"Type at most {_MAX_TYPED_BYTES:,} bytes at a time.", code="invalid_arguments")
        # What is typed into a shell is a command, so it takes the same approval as that shell did.
        perform_read_only = None if command.can_write else perform
        title = f"Type this into `{command.line}`"
        return Action(command.kind, title, lambda: chars, perform, perform_read_only=perform_read_only)

    async def _run(self, launch: Launch, timeout: float, background: bool, *, read_only: bool) -> ToolOutput:
        try:
            command, run = await in_thread(launch.prepare, self.commands, read_only)
        except SandboxError as error:
            raise ToolError(str(error)) from None
        async with AsyncExitStack() as recording:
            if not read_only:
                roots = [folder.root for folder in launch.workspace.folders]
                await recording.enter_async_context(watching(roots, confined=launch.is_confined))
            self.commands.start(command, run, with_input=background)
            try:
                if background:
                    await command.wait(min(timeout, _FIRST_OUTPUT_SECONDS), command.output.has_paused, _reporter())
                else:
                    await command.wait(timeout, lambda: command.shell_exit_code is not None, _reporter())
            except asyncio.CancelledError:
                await in_thread(command.stop)
                raise
            is_waited_for = not background and command.shell_exit_code is None
            timed_out = is_waited_for and command.is_running
            is_one_too_many = not is_waited_for and command.is_running and len(self.commands.running()) >= MAX_RUNNING
            if is_one_too_many:
                command.note(f"What it left running was stopped. {_TOO_MANY}")
            if timed_out or is_one_too_many:
                await in_thread(command.stop)
            is_running = command.is_running and not command.is_stopped
            if is_running:
                self.commands.keep(command, _record_until_the_end(command, recording.pop_all()))
        if timed_out:
            text = await in_thread(command.output.read, _reporter())
            details = CommandDetails(None, timed_out=True, output=text)
            message = f"The command was stopped after {timeout:g} s.\n{text}".rstrip()
            raise ToolError(message, code="timeout", details=details)
        return await self._outcome(command, is_running)

    async def _follow(self, command: Command, chars: str, seconds: float) -> ToolOutput:
        if chars:
            command.output.expect_more()
            command.type(chars)
        await command.wait(seconds, lambda: bool(chars) and command.output.has_paused(), _reporter())
        return await self._outcome(command, command.is_running)

    async def _stop(self, command: Command) -> ToolOutput:
        await in_thread(command.stop)
        return await self._outcome(command, is_running=False)

    async def _outcome(self, command: Command, is_running: bool) -> ToolOutput:
        """The output since the last call, and how the command stands."""
        text = await in_thread(command.output.read, _reporter())
        if not is_running:
            self.commands.forget(command)
        complaints = command.complaints.decode(errors="replace").strip()
        if isinstance(command.result, Exception):
            raise ToolError(f"{command.result} {complaints}".strip())
        exit_code = command.take_exit_code(is_running)
        details = CommandDetails(exit_code, output=text, command_id=command.id if is_running else None)
        lines = [text, complaints]
        if command.sandbox:
            find = partial(hints, command.sandbox, command.line, text, has_failed=bool(exit_code), may_ask=self.may_ask)
            lines += [f"[sandbox: {hint}]" for hint in await in_thread(find)]
        if command.caps.exceeded:
            lines.append(f"[stopped: the command {command.caps.exceeded}]")
        elif exit_code is not None:
            lines.append(f"[exit code {exit_code}]")
        elif not is_running:
            lines.append("[stopped]")
        if is_running:
            lines.append(f"[Process running with session ID {command.id}]")
        message = "\n".join(filter(None, lines))
        if command.caps.exceeded:
            raise ToolError(message, code="command_failed", details=details)
        if exit_code:
            raise ToolError(f"The command failed.\n{message}", code="command_failed", details=details)
        return ToolOutput.text(message, details)


async def _record_until_the_end(command: Command, recording: AsyncExitStack) -> None:
    async with recording:
        await command.ended()


def _reporter() -> Callable[[str], None] | None:
    context = RunContext.current()
    return context.report_progress if context else None
