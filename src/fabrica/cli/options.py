"""Flags that several commands share."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from fabrica.cli.output import JSON_WANTED
from fabrica.system.settings import EFFORTS, PROVIDERS, VERBOSITIES, load_settings

Command = Callable[..., Any]


def _remember_json(ctx: click.Context, _parameter: click.Parameter, wanted: bool) -> bool:
    ctx.meta[JSON_WANTED] = wanted
    return wanted


json_option = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_remember_json, help="Print JSON."
)
skill_root_option = click.option(
    "--skill-root",
    "skill_roots",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder of skills, instead of the default ones. Repeatable.",
)


def stack(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator, in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


quota_options = stack(
    click.option(
        "--quota-reserve",
        type=click.FloatRange(0, 100, max_open=True),
        metavar="PERCENT",
        help="Stop when only this much of a subscription window is left.",
    ),
    click.option("--wait-for-quota", is_flag=True, help="Sleep until the quota resets, and go on."),
)


provider_flags = stack(
    click.option("--provider", type=click.Choice(PROVIDERS), help="Where the model runs.  [default: codex]"),
    click.option("--reasoning-effort", type=click.Choice(EFFORTS), help="How hard the model thinks."),
    click.option("--verbosity", type=click.Choice(VERBOSITIES), help="How much the model writes."),
    click.option("--base-url", metavar="URL", help="The endpoint, for the providers responses and chat."),
)
model_flags = stack(
    click.option("--model", "-m", metavar="NAME", help="The model. See `fabrica models`."), provider_flags
)


def model_options(command: Command) -> Command:
    """Add the flags that choose a model. The command gets them, merged with the other layers, as `settings`."""

    @wraps(command)
    def with_settings(*arguments: Any, **values: Any) -> Any:
        flags = {key: values.pop(key) for key in ("provider", "model", "reasoning_effort", "verbosity", "base_url")}
        return command(*arguments, settings=load_settings(**flags), **values)

    return model_flags(with_settings)


def given_flags(names: Iterable[str]) -> set[str]:
    """Those of the current command's parameters that the user typed."""
    source = click.get_current_context().get_parameter_source
    return {name for name in names if source(name) is click.core.ParameterSource.COMMANDLINE}
