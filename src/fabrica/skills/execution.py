"""Running an approved script: a private copy of the verified bytes, in the sandbox."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fabrica.core.errors import FabricaError, InputError
from fabrica.core.records import Record
from fabrica.skills.files import read_start, walk
from fabrica.skills.interpreters import Choice, imports_from, python_command, shell_command
from fabrica.skills.policy import (
    Script,
    SelectedSkillScript,
    SkillScriptMetadata,
    SkillScriptPolicyEvaluationOptions,
    SkillScriptSandboxPolicy,
    approval_of,
    denied,
    inspect_script,
)
from fabrica.skills.skill import SkillError
from fabrica.skills.snapshot import tree_digest
from fabrica.system.process import ProcessResult, run_process
from fabrica.system.sandbox.bubblewrap import Sandbox, sandbox_problem
from fabrica.system.sandbox.enclosure import SandboxError
from fabrica.system.sandbox.places import installation

Isolation = Literal["bubblewrap", "process", "none"]  # "none": the script was not started
_WITHOUT_SANDBOX = "To run it with all your rights instead, add --no-sandbox (in Python, `require_sandbox=False`)."
_log = logging.getLogger("fabrica")


@dataclass(frozen=True, kw_only=True)
class SkillScriptExecutionOptions(SkillScriptPolicyEvaluationOptions):
    """The options of an evaluation, and how an approved script is run.

    Args:
        sandbox_policy: What the script may reach.
        python_interpreter: Runs `.py` scripts. By default it is Fabrica's own Python.
        shell_interpreter: Runs `.sh` scripts. By default it is bash, or sh if the first line asks for that.
        working_directory: Where the script runs and may write. By default it is a temporary copy of the skill.
    """

    sandbox_policy: SkillScriptSandboxPolicy = field(default_factory=SkillScriptSandboxPolicy)
    python_interpreter: Choice = None
    shell_interpreter: Choice = None
    working_directory: Path | None = None


@dataclass(frozen=True)
class SkillScriptExecutionCommand:
    """Asks an executor to run the selected script. The `arguments` reach it as they are, through no shell."""

    selection: SelectedSkillScript
    arguments: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str) or any("\0" in os.fspath(each) for each in self.arguments):
            raise InputError("`arguments` is a list of strings, with no NUL character in them.")


@dataclass(frozen=True)
class SkillScriptExecutionResult(Record):
    """How a script ended and what it printed. `isolation` says which confinement held."""

    status: str
    error: str | None = None
    isolation: Isolation = "none"
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_truncated: bool = False
    stderr_truncated: bool = False

    @property
    def succeeded(self) -> bool:
        return self.status == "success"


@dataclass(frozen=True)
class SkillScriptExecutor:
    """Runs scripts whose bytes match an approval."""

    options: SkillScriptExecutionOptions

    def execute(self, command: SkillScriptExecutionCommand) -> SkillScriptExecutionResult:
        """Run the script and wait for it. A refusal or a failure is a `status` of the result, not an exception."""
        try:
            script = inspect_script(command.selection, self.options)
        except FabricaError as error:  # what cannot be inspected cannot match an approval
            status = error.code if error.code == "unsupported_script_type" else "policy_denied"
            return SkillScriptExecutionResult(status, str(error))
        try:
            approval = approval_of(script, self.options)
            with tempfile.TemporaryDirectory(prefix="fabrica-", ignore_cleanup_errors=True) as private:
                copy = Path(private).resolve() / approval.skill_id
                _copy_approved(script, approval, copy)
                return self._run(script, copy, command.arguments)
        except FabricaError as error:
            known = isinstance(error, SkillError) or error.code == "sandbox_unavailable"
            return SkillScriptExecutionResult(error.code if known else "adapter_error", str(error))
        except OSError as error:
            cause = error if self.options.verbose_diagnostics else error.strerror
            return SkillScriptExecutionResult("adapter_error", f"The script could not be started: {cause}.")

    def _run(self, script: Script, copy: Path, arguments: Sequence[str]) -> SkillScriptExecutionResult:
        options, policy = self.options, self.options.sandbox_policy
        folder = _existing(options.working_directory) if options.working_directory else copy
        read, write = list(map(_existing, policy.allow_read)), list(map(_existing, policy.allow_write))
        if (problem := sandbox_problem()) and policy.require_sandbox:
            raise SandboxError(f"The script was not run: {problem} {_WITHOUT_SANDBOX}", code="sandbox_unavailable")

        env = _granted_environment(policy.allow_env)
        if script.metadata.script_type == "shell":
            interpreter = shell_command(options.shell_interpreter, script.content)
        else:
            interpreter = python_command(options.python_interpreter)
            if imports_from(copy, script.content):
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(copy), env.get("PYTHONPATH")]))
        command = [*interpreter, str(copy / script.metadata.script_id), *map(os.fspath, arguments)]

        copied = {path for path, _ in walk(copy)}
        if problem:
            result = run_process(
                command, cwd=folder, env=env, timeout=policy.timeout_seconds, max_output=policy.max_output_bytes
            )
        else:
            read += [copy, *installation(Path(interpreter[0]))]
            sandbox = Sandbox(folder, read, write, network=policy.allow_network, env=env, private=script.private)
            result = sandbox.run(command, timeout=policy.timeout_seconds, max_output=policy.max_output_bytes)
        with suppress(SkillError):  # the script may have closed its folder to us
            if new := next((path for path, _ in walk(copy) if path not in copied), None):
                _log.warning("The script wrote %r to its temporary folder, which is deleted. Give it a --cwd.", new)
        return _outcome(result, "process" if problem else "bubblewrap", policy)


def _copy_approved(script: Script, approval: SkillScriptMetadata, copy: Path) -> None:
    """The originals may change at any moment, so it is the copy that must match the approval."""
    if approval.tree_digest is None:
        (copy / approval.script_id).parent.mkdir(parents=True)
        (copy / approval.script_id).write_bytes(script.content)
        return
    copy.mkdir()
    with suppress(SkillError):
        if tree_digest(script.folder, script.private, copy) == approval.tree_digest and script.content == read_start(
            copy, approval.script_id, approval.script_id, approval.byte_size + 1
        ):
            return
    raise denied(approval, "the skill changed while it was being copied")


def _existing(path: Path) -> Path:
    if not (found := Path(os.path.expanduser(path))).exists():
        raise InputError(f"The script is given {found.name!r}, which does not exist. Create it, or give its folder.")
    return found.absolute()


def _granted_environment(grants: Sequence[str]) -> dict[str, str]:
    env = {}
    for name, equals, value in (grant.partition("=") for grant in grants):
        if equals or name in os.environ:
            env[name] = value if equals else os.environ[name]
        else:
            _log.warning("%s is not set, so the script does not get it.", name)
    return env


def _outcome(
    result: ProcessResult, isolation: Isolation, policy: SkillScriptSandboxPolicy
) -> SkillScriptExecutionResult:
    exit_code: int | None = result.returncode if result.returncode >= 0 else 128 - result.returncode  # as shells do
    status, error = "success", None
    if result.timed_out:
        status, exit_code = "timeout", None
        error = f"The script was stopped after {policy.timeout_seconds:g} s. If it needs longer, raise --timeout."
    elif exit_code:
        status, error = "non_zero_exit", f"The script exited with status {exit_code}."
    output = (result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace"))
    return SkillScriptExecutionResult(
        status, error, isolation, exit_code, *output, result.stdout_truncated, result.stderr_truncated
    )
