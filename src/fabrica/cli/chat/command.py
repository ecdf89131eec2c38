"""`fabrica chat`."""

import asyncio
import sys
from collections.abc import Sequence

import click

from fabrica.app.conversation import new_session_name
from fabrica.app.spec import AgentSpec
from fabrica.cli.agent_options import conversation_options
from fabrica.cli.options import model_options
from fabrica.core.messages import Message
from fabrica.system.settings import Settings

resume_option = click.option(
    "--resume", "picks", is_flag=True, help="Pick one of this folder's sessions to go on with."
)


@click.command("chat")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@resume_option
@model_options
@conversation_options
def command(words: tuple[str, ...], picks: bool, session: str | None, settings: Settings, spec: AgentSpec) -> None:
    """Hold a conversation in the terminal. It is kept as a session. Budgets other than credits apply to each turn.

    \b
      fabrica chat
      fabrica chat --tools read,web
      fabrica chat --continue
    """
    if not has_terminal():
        raise click.UsageError("The chat needs a terminal. In a script or a pipe, use: fabrica run --session NAME")
    converse(session, spec, settings, " ".join(words), picks=picks)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def converse(
    session: str | None,
    spec: AgentSpec,
    settings: Settings,
    opening: str,
    attachments: Sequence[Message] = (),
    *,
    picks: bool,
) -> None:
    from fabrica.cli.chat.chat import Chat

    name = new_session_name(spec) if session is None else session
    lines = ["/sessions", opening] if picks else [opening]
    asyncio.run(Chat(spec, settings, name).run(lines, attachments))
