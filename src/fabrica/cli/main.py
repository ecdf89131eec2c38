"""The `fabrica` command: its table of subcommands, its global flags, and how failures end."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from fabrica.cli.conventions import REPORTING_FLAGS, Group, conventional, plain_usage_errors, reporting_flag
from fabrica.cli.signals import unwinding_on_signals
from fabrica.core.version import __version__

# The module under `fabrica.cli` that defines each `command`, and its summary, so that `--help` imports none of them.
COMMANDS = {
    "Agents": {
        "run": ("run", "Answer one prompt."),
        "chat": ("chat.command", "Hold a conversation in the terminal."),
        "code": ("code", "Work on the project in this folder with a coding agent."),
        "acp": ("acp", "Serve the coding agent to an editor."),
        "sessions": ("sessions", "List, resume, fork and undo saved sessions."),
        "batch": ("batch.command", "Run one agent over every row of a file."),
        "eval": ("batch.evaluate", "Find the cheapest model that is good enough for a batch."),
        "worker": ("batch.worker", "Serve batches from a Temporal server."),
    },
    "Changes": {
        "review": ("review.command", "Review a change, and list its defects."),
        "commit-message": ("commit_message", "Propose a message for the staged change."),
        "commit": ("commit", "Propose a message, ask, and commit."),
        "git-hook": ("git_hook", "Install or remove the prepare-commit-msg hook."),
    },
    "Skills and tools": {
        "skills": ("skills", "List, show and check Agent Skills."),
        "script-policy": ("script_policy", "Inspect a skill's script without running it."),
        "script-execute": ("script_execute", "Run an approved script of a skill."),
        "mcp": ("mcp", "List the tools of MCP servers, and sign in to them."),
    },
    "Teams": {
        "fabric": ("fabric.command", "Run teams of agents from a manifest."),
        "router": ("router", "Hold Codex subagents to a routing policy."),
    },
    "Account": {
        "login": ("login", "Continue with ChatGPT: sign in to use your plan."),
        "logout": ("logout", "Sign out of ChatGPT."),
        "usage": ("usage", "Show the quota that is left, and where it went."),
        "models": ("models", "List the models that you can use."),
        "doctor": ("doctor", "Check the login, the tools and the settings."),
        "completion": ("completion", "Print a shell completion script."),
    },
}


class _Commands(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in COMMANDS.values():
            if cmd_name in section:
                module, _ = section[cmd_name]
                return conventional(import_module(f"fabrica.cli.{module}").command)
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(14), summary) for name, (_, summary) in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from fabrica.cli.output import ending_cleanly

        with plain_usage_errors(), ending_cleanly(ctx):
            return super().invoke(ctx)


@click.group(
    "fabrica",
    cls=_Commands,
    params=[reporting_flag(flag) for flag in REPORTING_FLAGS],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="To begin, run `fabrica login`, and then `fabrica code` in a project. Each command has its own --help.",
)
@click.version_option(__version__, message="fabrica %(version)s")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Put your ChatGPT (Codex) subscription to work."""
    from fabrica.system import ledger

    ctx.with_resource(ledger.running(str(ctx.invoked_subcommand)))


def main() -> None:
    # Start-up makes many objects and no garbage, and nothing needs collecting on the way out.
    gc.set_threshold(50_000)
    if sys.stdout is None:  # it was closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        with unwinding_on_signals():
            cli(prog_name="fabrica")
    finally:
        gc.freeze()
        try:
            sys.stdout.flush()
        except OSError:  # a closed pipe: keep the interpreter from complaining as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
