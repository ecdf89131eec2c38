"""`fabrica code`."""

from dataclasses import replace
from typing import Any

import click

from fabrica.app.conversation import new_session_name
from fabrica.app.spec import AgentSpec
from fabrica.cli.agent_options import coding_options
from fabrica.cli.chat.command import converse, has_terminal, resume_option
from fabrica.cli.options import model_options
from fabrica.cli.run import answer, opening_messages, prompt_options
from fabrica.core.messages import FileMessage, ImageMessage, Message
from fabrica.system.settings import Settings


@click.command("code")
@prompt_options
@resume_option
@model_options
@coding_options
def command(
    as_json: bool, as_events: bool, picks: bool, session: str | None, settings: Settings, spec: AgentSpec, **prompt: Any
) -> None:
    """Work on the project in this folder with an agent that reads, edits and runs commands.

    It asks before each change, and /undo takes back what a turn did to your files. With no terminal, or with --json
    or --events, it does one turn and exits.

    \b
      fabrica code
      fabrica code --approve write,shell "Make the failing test pass"
      fabrica code --mode plan "How would you add retries?"
      fabrica code --continue
      pytest 2>&1 | fabrica code --approve write "Fix this"
    """
    if spec.skills_on_demand:  # here every skill at hand is
        spec = replace(spec, skills=(), skills_on_demand=False)
    messages = opening_messages(**prompt)
    if has_terminal() and not (as_json or as_events):
        attachments: list[Message] = [*map(ImageMessage, prompt["images"]), *map(FileMessage, prompt["files"])]
        converse(session, spec, settings, prompt["prompt"] or " ".join(prompt["words"]), attachments, picks=picks)
    elif picks:
        raise click.UsageError("--resume needs a terminal. Use --continue, or --session NAME.")
    elif messages:
        answer(
            messages,
            spec,
            settings,
            new_session_name(spec) if session is None else session,
            as_json=as_json,
            as_events=as_events,
        )
    else:
        raise click.UsageError('With no terminal, give a prompt. Try: fabrica code "Explain this project"')
