"""`fabrica usage`."""

import asyncio
from datetime import datetime

import click

from fabrica.app.account import quota_text
from fabrica.cli.ledger import show_ledger
from fabrica.cli.options import json_option
from fabrica.cli.output import print_json, say
from fabrica.core.usage import Quota
from fabrica.models.chatgpt import terms
from fabrica.models.chatgpt.login import ChatGPTLogin
from fabrica.models.codex.model import CodexModel
from fabrica.models.providers import uses_sign_in
from fabrica.system.settings import Settings, load_settings


@click.command("usage")
@json_option
@click.option("--provider", type=click.Choice(("codex", "chatgpt")), help="Which route to ask about.")
@click.option(
    "--by",
    type=click.Choice(("day", "project", "session", "model", "command"), case_sensitive=False),
    help="Show where the credits went, from this machine's ledger.",
)
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="The first day to count: 2026-12-01.")
def command(as_json: bool, provider: str | None, by: str | None, since: datetime | None) -> None:
    """Show how much of each subscription window is used, and when it resets. This spends no quota.

    The provider chatgpt cannot read quota, so there this links your usage page. --by adds up the requests that
    Fabrica has made on this machine, and needs no network.

    \b
    fabrica usage
    fabrica usage --provider codex --json
    fabrica usage --by project --since 2026-12-01
    """
    if by or since:
        if provider:
            raise click.UsageError("The ledger holds the requests to every provider. Leave out --provider.")
        show_ledger(by or "day", since.date() if since else None, as_json=as_json)
        return
    settings = load_settings(provider=provider)
    if uses_sign_in(settings):
        show_usage_page(settings, as_json=as_json)
        return
    quota = asyncio.run(CodexModel(settings=settings).quota())
    if as_json:
        windows = [{"label": window.label, **window.model_dump()} for window in quota.windows]
        print_json({**quota.model_dump(), "windows": windows})
    else:
        say(quota_text(quota))


def show_usage_page(settings: Settings, *, as_json: bool = False) -> None:
    """What stands in for the quota on the provider chatgpt."""
    sign_in, _ = ChatGPTLogin(settings.chatgpt_issuer).read()
    if as_json:
        print_json({**Quota().model_dump(), "url": terms.USAGE_PAGE})
    else:
        say(f"{terms.plan_in_use(sign_in)}\nThis route cannot read how much is left. {terms.MANAGE_USAGE}")
