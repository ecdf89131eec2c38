"""`fabrica run`."""

import asyncio
import sys
import threading

import click

from fabrica.bootstrap.wiring import AgentSpec, build_agent, session_for
from fabrica.cli.agent_options import agent_options
from fabrica.cli.options import json_option, model_options
from fabrica.cli.output import global_flag, note
from fabrica.cli.render import ask_on_terminal, finish, show_run
from fabrica.core.errors import InputError
from fabrica.core.messages import ImageMessage, Message, TextMessage
from fabrica.system.files import decode_text
from fabrica.system.settings import Settings

_MAX_STDIN_BYTES = 16 * 2**20


@click.command("run")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@click.option("--prompt", "-p", metavar="TEXT", help="The prompt, if it is not given as an argument.")
@click.option("--image", "images", multiple=True, metavar="FILE|URL", help="An image to look at. Repeatable.")
@click.option("--session", metavar="NAME", help="Keep the conversation under this name, or continue it.")
@json_option
@model_options
@agent_options
def command(
    words: tuple[str, ...],
    prompt: str | None,
    images: tuple[str, ...],
    session: str | None,
    as_json: bool,
    settings: Settings,
    spec: AgentSpec,
) -> None:
    """Answer one prompt. Text piped in is added to it.

    \b
      fabrica run "Name three uses for a brick"
      git diff | fabrica run "Review this change"
      fabrica run --tools read,git "Where is the retry logic?"
    """
    if words and prompt is not None:
        raise click.UsageError("Give the prompt as an argument or with --prompt, not both.")
    text = "\n\n".join(part for part in (prompt or " ".join(words), _piped_text()) if part.strip())
    if not text:
        raise click.UsageError('There is no prompt. Try: fabrica run "Say hello"')
    messages: list[Message] = [TextMessage(text), *map(ImageMessage, images)]
    agent = build_agent(
        spec,
        settings,
        ask=ask_on_terminal,
        session=None if session is None else session_for(session, spec, settings),
        verbose=global_flag("verbose_diagnostics"),
    )
    live = not as_json and spec.output_schema is None and sys.stdout.isatty()
    result = asyncio.run(show_run(agent.run_stream(messages), live=live))
    finish(result, as_json=as_json, shown=live, session=session)


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(3, note, ["Reading standard input until it closes. To skip it, add: < /dev/null"])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > _MAX_STDIN_BYTES:
        raise InputError(
            f"The piped input is over {_MAX_STDIN_BYTES >> 20} MiB, more than any model can read. Pipe less."
        )
    try:
        return decode_text(data, "The piped input")
    except InputError:
        if b"\0" in data:
            raise InputError("The piped input is binary, not text. For an image, use --image FILE.") from None
    note("Warning: the piped input is not all UTF-8. The other bytes were replaced.")
    return decode_text(data.decode(errors="replace").encode(), "The piped input")
