"""`fabrica mcp`"""

import asyncio
import os
import sys
import textwrap
import threading
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import click

from fabrica.app.wording import counted
from fabrica.cli.login import lead_user, no_browser_option, timeout_option
from fabrica.cli.options import json_option
from fabrica.cli.output import note, print_json, say, say_table
from fabrica.core.errors import AuthenticationError, ConfigurationError
from fabrica.core.text import shortened
from fabrica.models.chatgpt.callback import Callback
from fabrica.system.extras import require_extra
from fabrica.system.settings import load_settings
from fabrica.tools.mcp.config import McpConfig, read_config
from fabrica.tools.mcp.server import McpServer
from fabrica.tools.mcp.survey import ServerReport, estimated_tokens, survey

_SUMMARY_CHARS = 70
_config_option = click.option(
    "--mcp-config",
    type=click.Path(dir_okay=False),
    help="The file of MCP servers.  [default: the `mcp_config` setting]",
)


@click.group("mcp")
def command() -> None:
    """List the tools of MCP servers, and sign in to them.

    \b
      fabrica mcp list --mcp-config .vscode/mcp.json
    """


@command.command("list")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_config_option
@json_option
def list_servers(names: tuple[str, ...], mcp_config: str | None, as_json: bool) -> None:
    """Show each server's tools, their size, and what is wrong.

    It starts or connects to the servers, and asks no model. The exit status is 1 if one of them fails.

    \b
      fabrica mcp list --mcp-config ~/.codex/config.toml
      fabrica mcp list tracker --json
    """
    config = _config(mcp_config)
    reports = asyncio.run(survey(config, names or config.names))
    total = sum(report.tokens for report in reports)
    if as_json:
        print_json({"servers": [_as_json(report) for report in reports], "tokens": total})
    else:
        for report in reports:
            _show(report)
        if not reports:
            say(f"{config.path} has no servers.")
        if total:
            say(f"In all, about {total:,} tokens in every request. Offer fewer tools with --mcp-tool SERVER[/TOOL].")
    if any(report.status == "failed" for report in reports):
        sys.exit(1)


@command.command("login")
@click.argument("name")
@_config_option
@no_browser_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="Listen here.  [default: any]")
@timeout_option
@click.option("--client-id", metavar="ID", help="A client that you registered, if Fabrica cannot register itself.")
@click.option("--client-secret-env", metavar="VARIABLE", help="The variable that holds that client's secret.")
def login(
    name: str,
    mcp_config: str | None,
    no_browser: bool,
    port: int,
    timeout: float,
    client_id: str | None,
    client_secret_env: str | None,
) -> None:
    """Sign in to a hosted server with OAuth.

    \b
      fabrica mcp login tracker --mcp-config mcp.json
      fabrica mcp login tracker --client-id 1a2b3c --port 8765
    """
    secret = os.environ.get(client_secret_env or "")
    if client_secret_env and not (secret and client_id):
        raise click.UsageError("--client-secret-env needs --client-id, and the name of a variable that is set.")
    server = _hosted_server(name, mcp_config)
    if "authorization" in map(str.lower, server.headers):
        raise ConfigurationError(f"`{name}` has an Authorization header, which would be sent instead. Remove it first.")
    from fabrica.tools.mcp.oauth import SignIn

    with Callback(port) as callback:

        def authorize(link: str) -> dict[str, str]:
            callback.state = dict(parse_qsl(urlsplit(link).query))["state"]
            note(f"Sign in to `{name}` at this link:")
            say(link)
            threading.Thread(target=lead_user, args=(link, callback, no_browser), daemon=True).start()
            return _answer(callback, timeout)

        asyncio.run(SignIn(server, callback.redirect_uri, authorize, client_id, secret).run())
    say(f"Signed in to `{name}`.")


@command.command("logout")
@click.argument("name")
@_config_option
def logout(name: str, mcp_config: str | None) -> None:
    """Revoke and delete the tokens of a server.

    \b
      fabrica mcp logout tracker --mcp-config mcp.json
    """
    server = _hosted_server(name, mcp_config)
    from fabrica.tools.mcp.tokens import sign_out

    say(f"Signed out of `{name}`." if sign_out(str(server.url)) else f"You were not signed in to `{name}`.")


def _config(path: str | None) -> McpConfig:
    path = path or load_settings().mcp_config
    if not path:
        raise click.UsageError("Name the file of servers with --mcp-config FILE, or set `mcp_config` in your settings.")
    return read_config(path)


def _hosted_server(name: str, path: str | None) -> McpServer:
    server = _config(path).named([name])[name]
    if not server.url:
        raise ConfigurationError(f"`{name}` is a program, which has no sign-in. Give it its keys in `env`.")
    require_extra("mcp", "An MCP server")
    return server


def _answer(callback: Callback, seconds: float) -> dict[str, str]:
    try:
        return callback.wait(seconds)
    except AuthenticationError:  # its advice is for ChatGPT
        raise AuthenticationError(
            f"No answer came from the browser in {seconds:g} s. Try again, with --no-browser if the browser is on "
            "another computer."
        ) from None


def _show(report: ServerReport) -> None:
    offer = report.offer
    if report.status == "ok":
        say(f"{report.name}: {counted(len(offer.tools), 'tool')}, about {report.tokens:,} tokens")
    else:
        say(f"{report.name}: {report.status}")
    if report.error:
        say(textwrap.indent(report.error, "  "))
    rows = []
    for name, tool in offer.tools.items():
        summary = shortened(" ".join(tool.definition.description.split()), _SUMMARY_CHARS)
        rows.append((f"  {name}", f"{estimated_tokens(tool.definition):>5,}", summary))
    rows += [(f"  {name}", "    -", f"Not offered: {why}.") for name, why in (offer.problems | offer.left_out).items()]
    say_table(rows)
    say()


def _as_json(report: ServerReport) -> dict[str, Any]:
    offer = report.offer
    return {
        "name": report.name,
        "status": report.status,
        "error": report.error,
        "tokens": report.tokens,
        "tools": [
            {"name": name, "description": tool.definition.description, "tokens": estimated_tokens(tool.definition)}
            for name, tool in offer.tools.items()
        ],
        "not_offered": [{"name": name, "reason": why} for name, why in (offer.problems | offer.left_out).items()],
    }
