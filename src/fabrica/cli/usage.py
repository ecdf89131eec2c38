"""`fabrica usage`."""

import asyncio

import click

from fabrica.cli.options import json_option
from fabrica.cli.output import print_json, say
from fabrica.core.usage import Quota
from fabrica.models.codex.model import CodexModel
from fabrica.models.failures import reset_time

_BAR_WIDTH = 16  # so that a line fits in 80 columns


@click.command("usage")
@json_option
def command(as_json: bool) -> None:
    """Show how much of each subscription window is used, and when it resets. This spends no quota."""
    quota = asyncio.run(CodexModel().quota())
    if as_json:
        windows = [{"label": window.label, **window.model_dump()} for window in quota.windows]
        print_json({**quota.model_dump(), "windows": windows})
    else:
        show_quota(quota)


def show_quota(quota: Quota) -> None:
    say(f"Plan: {quota.plan or 'unknown'}" + (f"    Credits: {quota.credits}" if quota.credits else ""))
    width = max((len(window.label) for window in quota.windows), default=0)
    for window in quota.windows:
        filled = min(_BAR_WIDTH, round(window.used_percent / 100 * _BAR_WIDTH))
        bar = "█" * filled + "░" * (_BAR_WIDTH - filled)
        say(f"{window.label:<{width}} {bar} {window.used_percent:3.0f}% used, resets {reset_time(window.resets_at)}")
    if not quota.windows:
        say("The backend reports no usage windows for this account.")
