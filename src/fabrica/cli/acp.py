"""`fabrica acp`."""

import asyncio
import sys

import click

from fabrica.app.spec import AgentSpec
from fabrica.cli.agent_options import coding_options
from fabrica.cli.options import model_options
from fabrica.system.extras import require_extra
from fabrica.system.settings import Settings


@click.command("acp")
@click.option("--login", "signs_in", is_flag=True, help="Sign in and exit. An editor runs this when you ask it to.")
@model_options
@coding_options
def command(signs_in: bool, session: str | None, settings: Settings, spec: AgentSpec) -> None:
    """Serve the coding agent to an editor, over the Agent Client Protocol on stdin and stdout.

    Give this command to Zed, a JetBrains IDE or Neovim as a custom agent. The editor chooses the folder.

    \b
      fabrica acp
      fabrica acp --mode auto --max-credits 200
    """
    if signs_in:
        from fabrica.cli import login

        click.get_current_context().invoke(login.command)
        return
    if session is not None:
        raise click.UsageError("The editor chooses the session. Leave out --session and --continue.")
    require_extra("acp", "`fabrica acp`")
    if sys.stdin.isatty():
        raise click.UsageError("This command is for an editor to start. In a terminal, use `fabrica code`.")
    from fabrica.acp.server import serve

    asyncio.run(serve(spec, settings))
