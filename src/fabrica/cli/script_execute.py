"""`fabrica script-execute`"""

import sys
from pathlib import Path
from typing import Any

import click

from fabrica.cli.options import json_option
from fabrica.cli.output import fail, global_flag, note, print_json, say
from fabrica.cli.script_policy import script_options
from fabrica.core.errors import InputError
from fabrica.skills.execution import (
    SkillScriptExecutionCommand,
    SkillScriptExecutionOptions,
    SkillScriptExecutionResult,
    SkillScriptExecutor,
)
from fabrica.skills.policy import SelectedSkillScript, SkillScriptMetadata, SkillScriptSandboxPolicy

_APPROVED = ("script_type", "suffix", "byte_size", "content_digest", "tree_digest")
_PATH = click.Path(exists=True, path_type=Path)
_DEFAULTS = SkillScriptSandboxPolicy()


@click.command("script-execute")
@script_options
@click.option("--approve-script-type", metavar="TYPE", help="python or shell.")
@click.option("--approve-suffix", metavar="SUFFIX", help=".py or .sh.")
@click.option("--approve-byte-size", type=int, metavar="BYTES", help="The script's size.")
@click.option("--approve-content-digest", metavar="DIGEST", help="The script's sha256.")
@click.option("--approve-tree-digest", metavar="DIGEST", help="Also approve the skill's other files.")
@click.option("--interpreter", metavar="PROGRAM", help="Such as .venv/bin/python.  [default: our Python; bash or sh]")
@click.option(
    "--cwd",
    "--working-directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where the script runs and may write.  [default: a temporary copy of the skill]",
)
@click.option("--allow-network", is_flag=True, help="Let it use the network.")
@click.option("--allow-read", multiple=True, type=_PATH, help="Let it read a file or folder. Repeatable.")
@click.option("--allow-write", multiple=True, type=_PATH, help="Let it change a file or folder. Repeatable.")
@click.option("--allow-env", multiple=True, metavar="NAME[=VALUE]", help="Give it a variable. Repeatable.")
@click.option(
    "--require-sandbox/--no-sandbox",
    default=True,
    help="Where no sandbox works, refuse, or run it with all your rights.  [default: refuse]",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=float,
    metavar="SECONDS",
    default=_DEFAULTS.timeout_seconds,
    show_default=True,
    help="Kill the script and its children after this long.",
)
@click.option(
    "--max-output",
    "max_output_bytes",
    metavar="BYTES",
    default=_DEFAULTS.max_output_bytes,
    show_default=True,
    help="How much of stdout, and of stderr, is kept.",
)
@json_option
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1)
def command(
    skill_id: str,
    script_id: str,
    skill_roots: tuple[Path, ...],
    interpreter: str | None,
    cwd: Path | None,
    as_json: bool,
    arguments: tuple[str, ...],
    **flags: Any,
) -> None:
    """Run an approved script of a skill, in a sandbox. `fabrica script-policy` prints the approval flags.

    \b
      fabrica script-execute --skill-id python-testing --script-id scripts/check.py \\
        --approve-script-type python --approve-suffix .py --approve-byte-size 31 \\
        --approve-content-digest sha256:... -- --fast
    """
    approved = {key: flags.pop(f"approve_{key}") for key in _APPROVED}

    def approval(script: SkillScriptMetadata) -> SkillScriptMetadata | None:
        given = any(value is not None for value in approved.values())
        return SkillScriptMetadata(script.skill_id, script.script_id, **approved) if given else None

    try:
        policy = SkillScriptSandboxPolicy(**flags)
    except InputError as error:
        raise click.UsageError(str(error)) from None
    options = SkillScriptExecutionOptions(
        skill_roots=skill_roots,
        approval_lookup=approval,
        sandbox_policy=policy,
        python_interpreter=interpreter,
        shell_interpreter=interpreter,
        working_directory=cwd,
        verbose_diagnostics=global_flag("verbose_diagnostics"),
    )
    selection = SelectedSkillScript(skill_id, script_id)
    result = SkillScriptExecutor(options).execute(SkillScriptExecutionCommand(selection, arguments))
    if as_json:
        print_json(result)
    else:
        _render(result, policy, alone=approved["tree_digest"] is None)
    if result.error:
        fail(result.error)


def _render(result: SkillScriptExecutionResult, policy: SkillScriptSandboxPolicy, *, alone: bool) -> None:
    if result.stdout:
        say(result.stdout.removesuffix("\n"))
    if result.stderr:
        note(result.stderr.removesuffix("\n"))
    if result.stdout_truncated or result.stderr_truncated:
        note(f"Warning: The output was cut at {policy.max_output_bytes:,} bytes. Raise --max-output to keep more.")
    if result.status == "non_zero_exit" and sys.stderr.isatty():
        if alone:
            note("If it needs the skill's other files, add --approve-tree-digest.")
        if result.isolation == "bubblewrap":
            note("If it needs your files, the network or a variable, see --cwd and the --allow flags.")
    note(f"Status: {result.status} (isolation: {result.isolation})")
