"""The `shell` tool: a command in the sandbox or, if the user says so for that one command, beyond it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fabrica.core.approval import Kind
from fabrica.core.context import RunContext
from fabrica.core.errors import ToolError
from fabrica.core.threads import in_thread
from fabrica.system.process import ProcessResult, child_environment, run_process_async
from fabrica.system.sandbox.bubblewrap import SandboxError, sandbox_problem
from fabrica.system.sandbox.caps import Caps
from fabrica.tools.approval import Action
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.shell.output import CommandOutput
from fabrica.tools.shell.sandbox import PLAIN_OUTPUT, Survey, sandbox_for
from fabrica.tools.shell.withheld import withheld_values

_MAX_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument
_MIN_TASKS = 2**14
_TITLES: dict[Kind, str] = {
    "command": "Run this in {root}",
    "network": "Run this in {root}, with the network",
    "unsandboxed": "Run this in {root} outside the sandbox, where it can reach all your files and the network",
}
_Timeout = Annotated[float, Field(gt=0, le=3600, description="In seconds.")]


@dataclass(frozen=True)
class ShellTools:
    workspace: Callable[[], Workspace]
    allow_network: bool = False

    def description(self, *, may_ask: bool) -> str:
        if may_ask and sys.platform != "linux":
            return "Run a Bash command in the workspace, with no input. The user is asked each time, so run few."
        network = "" if self.allow_network else "no network and "
        text = (
            "Run a Bash command in the workspace, and get its output and exit code.\n\n"
            f"It runs in a sandbox with {network}no input. Only the workspace and an empty /tmp are writable, and .git "
            "is read-only. Each call starts afresh, and its background processes end with it."
        )
        if may_ask:
            text += (
                ' If one command needs more, set `access`, which asks the user: "network", or "unsandboxed" to commit.'
            )
        return text

    def run_command(self, command: str, timeout: _Timeout = 120) -> Action:
        if problem := sandbox_problem():
            raise ToolError(f"Commands run only in a sandbox, and there is none: {problem}", code="denied")
        return self._action("command", command, timeout)

    def run_command_or_ask(
        self, command: str, timeout: _Timeout = 120, access: Literal["sandbox", "network", "unsandboxed"] = "sandbox"
    ) -> Action:
        if access == "unsandboxed" or sandbox_problem():
            return self._action("unsandboxed", command, timeout)
        if access == "network" and not self.allow_network:
            return self._action("network", command, timeout)
        return self._action("command", command, timeout)

    def _action(self, kind: Kind, command: str, timeout: float) -> Action:
        if not command.strip() or "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(f"A command is 1 to {_MAX_COMMAND_BYTES:,} bytes of text.", code="invalid_arguments")
        workspace = self.workspace()
        title = _TITLES[kind].format(root=workspace.main.root)
        return Action(kind, title, lambda: command, partial(self._run, workspace, kind, command, timeout))

    async def _run(self, workspace: Workspace, kind: Kind, command: str, timeout: float) -> str:
        survey = await in_thread(Survey.of, workspace)
        context = RunContext.current()
        withheld = await in_thread(withheld_values, workspace, survey, command)
        output = CommandOutput(withheld, context.report_progress if context else None)
        caps = Caps(workspace.settings.command_memory_mb, workspace.settings.command_processes)

        def watch(process_id: int) -> bool:
            output.report()
            return caps.hold(process_id)

        options = {"timeout": timeout, "on_stdout": output.take, "watch": watch}
        if kind == "unsandboxed":
            env = child_environment(**PLAIN_OUTPUT, GIT_TERMINAL_PROMPT="0")
            result = await run_process_async(_in_bash(command), cwd=workspace.main.root, env=env, **options)
        else:
            network = self.allow_network or kind == "network"
            result = await _run_sandboxed(workspace, survey, _in_bash(command, caps.processes), network, options)
        output.report(is_last=True)
        return _outcome(result, await in_thread(output.text), timeout, caps)


async def _run_sandboxed(
    workspace: Workspace, survey: Survey, command: list[str], network: bool, options: dict[str, Any]
) -> ProcessResult:
    try:
        with tempfile.TemporaryDirectory(prefix="fabrica-") as scratch:
            sandbox = await in_thread(partial(sandbox_for, workspace, survey, Path(scratch), network=network))
            return await sandbox.run_async(command, **options)
    except SandboxError as error:
        raise ToolError(str(error)) from None


def _in_bash(command: str, processes: int = 0) -> list[str]:
    """The kernel's limit stops processes that multiply faster than `Caps` looks. It counts threads, so it is wider."""
    bash = shutil.which("bash", path=os.defpath) or "/bin/sh"
    limit = f"ulimit -u {max(_MIN_TASKS, 8 * processes)} 2>/dev/null; " if processes else ""
    return [bash, "-c", f'{limit}exec "$0" -c "$1" 2>&1', bash, command]


def _outcome(result: ProcessResult, text: str, timeout: float, caps: Caps) -> str:
    if result.timed_out:
        raise ToolError(f"The command was stopped after {timeout:g} s.\n{text}".rstrip(), code="timeout")
    if caps.exceeded:
        raise ToolError(f"{text}\n[stopped: the command {caps.exceeded}]".lstrip("\n"), code="command_failed")
    if result.stderr:  # the command's own goes to stdout, so this is the sandbox's
        text = f"{text}\n{result.stderr.decode(errors='replace').strip()}".lstrip("\n")
    exit_code = result.returncode if result.returncode >= 0 else 128 - result.returncode  # as shells do
    text = f"{text}\n[exit code {exit_code}]".lstrip("\n")
    if exit_code:
        raise ToolError(f"The command failed.\n{text}", code="command_failed")
    return text
