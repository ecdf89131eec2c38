"""From an approved command line to the process that runs it."""

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fabrica.core.approval import Kind
from fabrica.system.process import ProcessResult, child_environment, run_process
from fabrica.system.sandbox.caps import Caps
from fabrica.system.sandbox.enclosure import SYSTEM_PATH
from fabrica.system.sandbox.runners import runner
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.shell.output import CommandOutput, OutputFolder, masker_for
from fabrica.tools.shell.planted import Planted
from fabrica.tools.shell.running import Command, Commands, Span
from fabrica.tools.shell.sandbox import PLAIN_OUTPUT, sandbox_for
from fabrica.tools.shell.survey import Survey

_MIN_TASKS = 2**14
_OUTPUT_IN_SANDBOX = "/tmp/fabrica-output"
_LINE_VARIABLE = "FABRICA_COMMAND_LINE"  # not an argument, where `pkill -f` would find it and kill the shell around it
_PREAMBLE = f"line=${_LINE_VARIABLE}; unset {_LINE_VARIABLE}; exec 3>&2 4>&1 2>/dev/null\n"
# Each script runs the line. If processes remain, as after `server &`, it says "outlived" and stays as long as they do.
_IN_NAMESPACE = """
"$0" -c "$line" 2>&1 3>&- 4>&-; code=$?
for _ in 1 2 3; do kill -0 -1 || exit $code; sleep 0.1; done
echo "outlived $code" >&3
while kill -0 -1; do sleep 0.2; done
exit $code
"""
# With no namespace of their own, the processes that remain are known by a pipe that they inherit.
_ON_THE_HOST = """
{ "$0" -c "$line" 9>&1 >&4 2>&4 3>&- 4>&-; echo $?; } | {
    read -r code; read -r -t 1 _
    if [ $? -gt 128 ]; then echo "outlived $code" >&3; read -r _; fi
    exit "$code"
}
"""


@dataclass(frozen=True)
class Launch:
    workspace: Workspace
    line: str
    kind: Kind
    network: bool

    @property
    def is_confined(self) -> bool:
        return self.kind != "unsandboxed" and not self.workspace.settings.no_sandbox

    def prepare(self, commands: Commands, read_only: bool) -> tuple[Command, Callable[..., ProcessResult]]:
        """The command, and what runs it given the options of `run_process`."""
        settings = self.workspace.settings
        survey = Survey.of(self.workspace)
        kept = Path(commands.enclosure().storage("output", ""))
        is_aliased = bool(not settings.no_sandbox and runner().has_namespaces and not runner().problem())
        folder = OutputFolder(kept, _OUTPUT_IN_SANDBOX if is_aliased else str(kept))
        output = CommandOutput(masker_for(self.workspace, survey, is_confined=self.is_confined), folder)
        caps = Caps(settings.command_memory_mb, settings.command_processes)
        if not self.is_confined:
            env = child_environment(**PLAIN_OUTPUT, GIT_TERMINAL_PROMPT="0", **{_LINE_VARIABLE: self.line})
            run = partial(run_process, _in_bash(_ON_THE_HOST), cwd=self.workspace.main.root, env=env)
            return Command(self.line, self.kind, None, output, caps), run
        # Through a server that can write, a read-only command could change the workspace.
        is_cut_off = read_only and any(each.sandbox for each in commands.writers())
        network = self.network and not is_cut_off
        sandbox = sandbox_for(self.workspace, survey, commands, network=network, read_only=read_only)
        sandbox = replace(
            sandbox,
            env={**sandbox.env, _LINE_VARIABLE: self.line},
            aliases={_OUTPUT_IN_SANDBOX: kept},
            shares_loopback=not is_cut_off,
        )
        script = _process_limit(caps.processes) + _IN_NAMESPACE if runner().has_namespaces else _ON_THE_HOST
        command = Command(self.line, self.kind, sandbox, output, caps)
        run = partial(runner().run, sandbox, _in_bash(script))
        if not read_only:
            run = partial(_run_writer, run, command, commands.spans, Planted(self.workspace, survey))
        return command, run


def _run_writer(
    run: Callable[..., ProcessResult], command: Command, spans: list[Span], planted: Planted, **options: Any
) -> ProcessResult:
    """Run a command that can write to the workspace. However it ends, switch off what it has planted there."""
    span = Span(command.line)
    spans.append(span)
    try:
        return run(**options)
    finally:
        span.ended = time.time_ns()
        for sentence in planted.disable():
            command.note(f"[sandbox: {sentence}]")
            logging.getLogger("fabrica").warning("%s", sentence)


def _in_bash(script: str) -> list[str]:
    bash = shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"
    return [bash, "-c", _PREAMBLE + script, bash]


def _process_limit(processes: int) -> str:
    """The kernel's limit stops processes that multiply faster than `Caps` looks. It counts threads, so it is wider."""
    return f"ulimit -u {max(_MIN_TASKS, 8 * processes)}" if processes else ""
