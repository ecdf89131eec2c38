"""`fabrica doctor`."""

import asyncio
import platform
import sys
from typing import Any

import click

from fabrica.app.checkup import check_up, setting_rows
from fabrica.cli.options import json_option, model_flags
from fabrica.cli.output import note, print_json, say
from fabrica.core.checks import Check
from fabrica.system.settings import Settings


@click.command("doctor")
@click.option("--live", is_flag=True, help="Also try text, a tool, typed output, an image, a search and the socket.")
@json_option
@model_flags
def command(live: bool, as_json: bool, **flags: object) -> None:
    """Check the login, the tools, the sandbox and the settings.

    Only --live sends requests. It spends a little quota, and prints a redacted report to paste into a bug report.

    \b
    fabrica doctor
    fabrica doctor --live --provider chatgpt
    """
    checks, settings = check_up(**flags)
    if live:
        checks = _live_report(checks, settings)
    rows = setting_rows(settings) if settings and not live else {}
    problem = _first_problem(checks)
    if as_json:
        outcome = {"status": "not_ready" if problem else "success", "error": problem and problem.detail}
        print_json({**outcome, "checks": checks, "settings": rows})
    else:
        for check in checks:
            say(str(check))
        _show_settings(rows)
    sys.exit(1 if problem else 0)


def _live_report(checks: list[Check], settings: Settings | None) -> list[Check]:
    from fabrica.app.live_checks import live_checks, redacted

    checks = [*checks, Check("system", "ok", f"{platform.system()} {platform.machine()}")]
    if settings is None or _first_problem(checks):
        checks.append(Check("live", "warning", "not tried: mend the problem above first"))
    else:
        note("Sending a few tiny requests. The report leaves out tokens, your email address and your own hosts.\n")
        checks += asyncio.run(live_checks(settings))
    return [redacted(check, settings) for check in checks]


def _first_problem(checks: list[Check]) -> Check | None:
    return next((check for check in checks if check.level == "problem"), None)


def _show_settings(rows: dict[str, dict[str, Any]]) -> None:
    if rows:
        say("\nSettings")
    width = max(map(len, rows), default=0)
    for key, row in rows.items():
        value = row["value"]
        if isinstance(value, tuple):
            value = ", ".join(value)
        if value in (None, ""):
            value = "-"
        first_line = str(value).partition("\n")[0]
        say(f"  {key:<{width}} {first_line:<32} ({row['source']})")
