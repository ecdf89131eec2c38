"""`fabrica run`, and the parts of it that `code` and `sessions resume` share."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import click

from fabrica.app.conversation import Conversation, User, new_session_name
from fabrica.app.spec import AgentSpec
from fabrica.cli.agent_options import conversation_options
from fabrica.cli.options import json_option, model_options, stack
from fabrica.cli.output import global_flag
from fabrica.cli.piped import piped_text
from fabrica.cli.terminal.activity import shows_activity
from fabrica.cli.terminal.lines import aside
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.terminal.questions import Questions, can_ask
from fabrica.cli.terminal.render import finish, print_events, sessions_command, show_notices, show_updates
from fabrica.core.messages import FileMessage, ImageMessage, Message, TextMessage
from fabrica.core.results import RunResult
from fabrica.system.settings import Settings

prompt_options = stack(
    click.argument("words", metavar="[PROMPT]", nargs=-1),
    click.option("--prompt", "-p", metavar="TEXT", help="The prompt, if it is not given as an argument."),
    click.option("--image", "images", multiple=True, metavar="FILE|URL", help="An image to look at. Repeatable."),
    click.option("--file", "files", multiple=True, type=click.Path(), help="A PDF or a text file to read. Repeatable."),
    json_option,
    click.option("--events", "as_events", is_flag=True, help="Print each event as a line of JSON."),
)


@click.command("run")
@prompt_options
@model_options
@conversation_options
def command(
    as_json: bool, as_events: bool, session: str | None, settings: Settings, spec: AgentSpec, **prompt: Any
) -> None:
    """Answer one prompt. Text piped in is added to it.

    \b
      fabrica run "Name three uses for a brick"
      fabrica run --file report.pdf "List the three main risks"
      fabrica run --tools web "What changed in the latest Python?"
      git diff | fabrica run "Explain this change"
    """
    messages = opening_messages(**prompt)
    if not messages:
        raise click.UsageError('There is no prompt. Try: fabrica run "Say hello"')
    if session is None and spec.can_write:  # undo needs one
        session = new_session_name(spec)
    answer(messages, spec, settings, session, as_json=as_json, as_events=as_events)


def opening_messages(
    words: Sequence[str], prompt: str | None, images: Sequence[str], files: Sequence[str]
) -> list[Message]:
    """From the values of `prompt_options` and from piped input. Empty if there is no text."""
    if words and prompt is not None:
        raise click.UsageError("Give the prompt as an argument or with --prompt, not both.")
    text = "\n\n".join(part for part in (prompt or " ".join(words), piped_text()) if part.strip())
    if not text:
        return []
    return [TextMessage(text), *map(ImageMessage, images), *map(FileMessage, files)]


def answer(
    messages: Sequence[Message] | None,
    spec: AgentSpec,
    settings: Settings,
    session: str | None,
    *,
    as_json: bool,
    as_events: bool = False,
) -> None:
    """Run one turn, show it, and end with its exit status. With no messages, resume the session."""
    if as_json and as_events:
        raise click.UsageError("Give --json or --events, not both. The last event holds what --json prints.")
    view = LiveView(enabled=not (as_json or as_events) and spec.output_schema is None and sys.stdout.isatty())
    user = User(approve=Questions(view).approve if can_ask() else None)
    conversation = Conversation(spec, settings, session, user, verbose=global_flag("verbose_diagnostics"))

    async def turn() -> RunResult[Any] | None:
        is_unnamed = click.get_current_context().params.get("latest")
        if messages and session is not None and (is_unnamed or shows_activity()) and await conversation.load():
            aside(conversation.continuation())
        updates = conversation.turn(messages)
        async with aclosing(conversation):
            return await (print_events(updates, session) if as_events else show_updates(updates, view))

    try:
        result = asyncio.run(turn())
        assert result
        finish(result, as_json=as_json, shown=view.enabled or as_events, session=session)
    finally:
        show_notices(conversation.report(f"To take it back: {sessions_command('undo', session or '')}"))
        if sys.stderr.isatty():
            show_notices(conversation.bill.report())
