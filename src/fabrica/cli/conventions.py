"""What every command has in common: the reporting flags, grouped help, and how a usage error reads."""

import inspect
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from fabrica.core.text import printable

REPORTING_FLAGS = {
    "--print-usage": "Report the tokens and estimated credits, on stderr.",
    "--print-prices": "Report what they would cost on the API.",
    "--verbose-diagnostics": "Show paths and each request. Never credentials.",
}
# A flag means the same in every command, so one table says where it belongs. The rest come first, as "Options".
_HELP_SECTIONS = {
    "Conversation": "--mode --session --continue --resume",
    "The table": "--attach --sheet --encoding --skip-empty",
    "Trial rows": "--sample --limit --seed",
    "Scoring": "--expect --judge --judge-model --tolerance --min-accuracy",
    "Approval": (
        "--approve-script-type --approve-suffix --approve-byte-size --approve-content-digest --approve-tree-digest"
    ),
    "Model": "--provider --model --reasoning-effort --verbosity --base-url",
    "Instructions and skills": (
        "--instructions --instructions-file --output-schema --skill --resource --skill-root --load-skills-on-demand"
    ),
    "Tools": "--tools --allow-tool --approve --workspace --add-dir --mcp-config --mcp-tool --share-mcp",
    "Sandbox": "--allow-network --allow-read --allow-write --allow-env --require-sandbox --no-sandbox",
    "Budgets": (
        "--max-credits --max-steps --max-tokens --max-calls --max-files --max-output --timeout --git-timeout "
        "--quota-reserve --wait-for-quota"
    ),
    "Temporal": (
        "--temporal --namespace --task-queue --tls --tls-ca --tls-cert --tls-key --tls-server-name --detach --cancel"
    ),
    "Reporting": f"--trace --trace-content {' '.join(REPORTING_FLAGS)}",
}
_MAX_UNGROUPED_FLAGS = 12


class Group(click.Group):
    """Suggests the right name for a mistyped command."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        if not name.startswith("-") and not ctx.resilient_parsing and name not in self.list_commands(ctx):
            from difflib import get_close_matches

            close = get_close_matches(name.lower(), self.list_commands(ctx), n=1)
            ctx.fail(f"No such command {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)


class Command(click.Command):
    """Groups a long list of flags by subject, and ends it with the examples, so that they stay on the screen."""

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not self._is_long(ctx):
            super().format_help(ctx, formatter)
            return
        description, _, examples = inspect.cleandoc(self.help or "").partition("\n\n\b\n")
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(description)
        self.format_options(ctx, formatter)
        with formatter.section("Examples"):
            formatter.write_text(f"\b\n{textwrap.dedent(examples)}")  # after a backspace, Click does not wrap

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not self._is_long(ctx):
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_HELP_SECTIONS)}
        for option in self.get_params(ctx):
            if record := _help_record(option, ctx):
                sections[_section_of(option)].append(record)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _is_long(self, ctx: click.Context) -> bool:
        shown = [option for option in self.get_params(ctx) if _help_record(option, ctx)]
        return len(shown) > _MAX_UNGROUPED_FLAGS


def conventional(command: click.Command) -> click.Command:
    """A copy of a command, or of a group of them, that follows these conventions."""
    shared: dict[str, Any] = {
        name: getattr(command, name)
        for name in (
            "name",
            "callback",
            "context_settings",
            "help",
            "short_help",
            "epilog",
            "hidden",
            "no_args_is_help",
        )
    }
    if isinstance(command, click.Group):
        commands = {name: conventional(each) for name, each in command.commands.items()}
        without_command = command.invoke_without_command
        return Group(commands=commands, params=command.params, invoke_without_command=without_command, **shared)
    own = {flag for parameter in command.params for flag in parameter.opts}
    is_shown = "--provider" in own  # elsewhere there is little to report, and they are only accepted
    reporting = [reporting_flag(flag, hidden=not is_shown) for flag in REPORTING_FLAGS if flag not in own]
    return Command(params=[*command.params, *reporting], **shared)


def reporting_flag(flag: str, *, hidden: bool = False) -> click.Option:
    """It works before and after a command's name. `output.global_flag` reads it."""
    text = REPORTING_FLAGS[flag]
    return click.Option(
        [flag], is_flag=True, is_eager=True, expose_value=False, callback=_set, hidden=hidden, help=text
    )


@contextmanager
def plain_usage_errors() -> Iterator[None]:
    """A usage error quotes what was typed, such as a file's name, which may hold terminal escapes."""
    try:
        yield
    except click.UsageError as error:
        message = error.format_message()
        if printable(message) == message:
            raise
        raise click.UsageError(printable(message), error.ctx) from None


def _set(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given:
        ctx.meta[f"fabrica.{option.name}"] = True
        if option.name == "verbose_diagnostics" and ctx.parent:  # the logger has been set up without it
            import logging

            logging.getLogger("fabrica").setLevel(logging.DEBUG)


def _help_record(parameter: click.Parameter, ctx: click.Context) -> tuple[str, str] | None:
    return parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None


def _section_of(option: click.Parameter) -> str:
    return next((title for title, flags in _HELP_SECTIONS.items() if set(option.opts) & set(flags.split())), "Options")
