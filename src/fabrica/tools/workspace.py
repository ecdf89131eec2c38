"""The `read`, `write` and `shell` tool sets, confined to one folder, and the coding agent's choice among them."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fabrica.core.approval import Approver
from fabrica.core.errors import InputError
from fabrica.core.tools import RegisteredTool
from fabrica.system.exclusions import settings_for
from fabrica.system.settings import Settings
from fabrica.tools.approval import Ask, AskApprover, gated
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.patch_format import GRAMMAR
from fabrica.tools.files.patching import PatchTools
from fabrica.tools.files.reading import ReadTools
from fabrica.tools.files.writing import WriteTools
from fabrica.tools.functions import function_tool
from fabrica.tools.shell.commands import ShellTools
from fabrica.tools.shell.running import Commands

_SETS = ("read", "write", "shell")
_Folders = Sequence[str | os.PathLike[str]]


def workspace_tools(
    root: str | os.PathLike[str],
    *,
    read: bool = True,
    write: bool = False,
    shell: bool = False,
    ask: Ask | Approver | None = None,
    approved: Collection[str] = (),
    exclude: Sequence[str] = (),
    settings: Settings | None = None,
    add_dirs: _Folders = (),
    allow_network: bool = False,
    commands: Commands | None = None,
) -> tuple[RegisteredTool, ...]:
    """Tools that let an agent work on the files in one folder, and on nothing outside it.

        agent = Agent(tools=workspace_tools(".", write=True, approved=["write"]))

    Args:
        root: The workspace.
        read: Include `read_file`, `list_files` and `search_files`.
        write: Include `write_file` and `edit_file`.
        shell: Include `run_command`, which runs in a sandbox, and `write_stdin` for commands in the background.
        ask: `ask(question, preview)` is shown each diff or command line first. It may be async. It answers as an
            agent's `approve` does. With neither, the answer is no.
        approved: The sets that need no question: "write", "shell".
        exclude: Gitignore patterns of files to withhold, on top of the `exclude` setting.
        settings: Settings that are already loaded. By default they are read at the first call of a tool.
        add_dirs: More folders that the tools may use as they use `root`.
        allow_network: Give every command the network.
        commands: Internal. Without it, background commands last no longer than this process.
    """
    maker = _ToolMaker(root, ask, approved, exclude, settings, add_dirs)
    tools: list[RegisteredTool] = []
    if read:
        tools += maker.readers()
    if write:
        tools += maker.writers()
    if shell:
        # A plain callback may say yes to everything, trusting the sandbox. It is never asked to lift it.
        tools += maker.shell(allow_network, commands, may_ask=isinstance(ask, Approver))
    return tuple(tools)


def coding_tools(
    root: str | os.PathLike[str],
    *,
    ask: Ask | Approver | None = None,
    approved: Collection[str] = (),
    exclude: Sequence[str] = (),
    settings: Settings | None = None,
    add_dirs: _Folders = (),
    allow_network: bool = False,
    commands: Commands | None = None,
) -> tuple[RegisteredTool, ...]:
    """The `read` set, `apply_patch`, and a shell that can ask to go beyond the sandbox. See `workspace_tools`."""
    maker = _ToolMaker(root, ask, approved, exclude, settings, add_dirs)
    return (*maker.readers(), maker.patcher(), *maker.shell(allow_network, commands, may_ask=True))


class _ToolMaker:
    def __init__(
        self,
        root: str | os.PathLike[str],
        ask: Ask | Approver | None,
        approved: Collection[str],
        exclude: Sequence[str],
        settings: Settings | None,
        add_dirs: _Folders,
    ) -> None:
        if isinstance(approved, str) or not set(approved) <= set(_SETS):
            raise InputError(f'`approved` is a list of tool sets, such as ["write", "shell"], not {approved!r}.')
        if isinstance(exclude, str):
            raise InputError(f"`exclude` is a list of patterns, such as [{exclude!r}].")
        if isinstance(add_dirs, str | os.PathLike):
            raise InputError("`add_dirs` is a list of folders. Put the value in brackets.")
        self.root, *self.added = (os.path.abspath(os.path.expanduser(folder)) for folder in (root, *add_dirs))
        self.approver = AskApprover(ask) if callable(ask) else ask
        self.approved = tuple(approved)
        self.exclude = tuple(exclude)
        self.given_settings = settings

    @cached_property
    def settings(self) -> Settings:
        settings = settings_for(Path(os.path.realpath(self.root)), self.given_settings, self.exclude)
        for folder in self.added:
            settings = settings_for(Path(os.path.realpath(folder)), settings)
        return settings

    def workspace(self) -> Workspace:
        return Workspace(self.root, self.settings, self.added)

    def readers(self) -> list[RegisteredTool]:
        reader = ReadTools(self.workspace)
        listing = self._naming_added(function_tool(reader.list_files))
        tools = [function_tool(reader.read_file), listing, function_tool(reader.search_files)]
        return [replace(tool, read_only=True) for tool in tools]

    def writers(self) -> list[RegisteredTool]:
        writer = WriteTools(self.workspace)
        planners = [self._naming_added(function_tool(writer.write_file)), function_tool(writer.edit_file)]
        return [self._gated(planner) for planner in planners]

    def patcher(self) -> RegisteredTool:
        planner = function_tool(PatchTools(self.workspace).apply_patch)
        definition = replace(planner.definition, free_text=True, grammar=GRAMMAR)
        return self._gated(replace(planner, definition=definition))

    def shell(self, allow_network: bool, commands: Commands | None, *, may_ask: bool) -> list[RegisteredTool]:
        shell = ShellTools(self.workspace, allow_network, may_ask, commands)
        run = shell.run_command_or_ask if may_ask else shell.run_command
        description = shell.description(no_sandbox=bool(self.given_settings and self.given_settings.no_sandbox))
        runner = self._naming_added(function_tool(run, name="run_command", description=description))
        planners = [runner, function_tool(shell.write_stdin)]
        return [self._gated(replace(planner, reports_progress=True)) for planner in planners]

    def _gated(self, planner: RegisteredTool) -> RegisteredTool:
        return gated(planner, self.approver, self.approved)

    def _naming_added(self, tool: RegisteredTool) -> RegisteredTool:
        if not self.added:
            return tool
        description = f"{tool.definition.description} The workspace includes {', '.join(self.added)}."
        return replace(tool, definition=replace(tool.definition, description=description))
