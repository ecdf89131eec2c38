"""`fabrica sessions`."""

import asyncio
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from fabrica.app.sessions import stored_settings, stored_spec
from fabrica.app.wording import counted, credits_text, size_text
from fabrica.cli.agent_options import budget_options
from fabrica.cli.code_undo import prune, redo, undo
from fabrica.cli.ledger import credits_cell
from fabrica.cli.options import given_flags, json_option, model_options
from fabrica.cli.output import note, print_json, say, say_table
from fabrica.core.approval import ApprovalRequest
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.history import pending_calls
from fabrica.core.messages import TextMessage, ToolCallRequest
from fabrica.core.records import to_json
from fabrica.core.text import clip, revealed
from fabrica.sessions import Session, views
from fabrica.sessions.folders import size_of
from fabrica.sessions.session import find
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings

_SHOWN_DATA_CHARS = 500
_store_option = click.option(
    "--store", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A store other than your own."
)


@click.group("sessions")
def command() -> None:
    """Manage the conversations that `chat` and `run --session` keep."""


command.add_command(undo)
command.add_command(redo)
command.add_command(prune)


@command.command("list")
@_store_option
@json_option
def list_(store: Path | None, as_json: bool) -> None:
    """List the sessions, the latest first.

    \b
      fabrica sessions list
    """
    with Store(store) as opened:
        sizes = opened.sizes()
        sessions = []
        for header in opened.headers():
            size = sizes.get(header.name, 0) + size_of(opened.folder_of(header.name))
            sessions.append({**views.summary(opened, header), "bytes": size})
        shared = size_of(opened.shared_folder, with_linked=False)  # what a session links to is in its own size
    if as_json:
        return print_json({"sessions": sessions, "shared_bytes": shared})
    if not sessions:
        return note("There are no sessions. Start one with `fabrica chat` or `fabrica run --session NAME`.")
    rows = [("NAME", "STATUS", "UPDATED", "TOKENS", "CREDITS", "SIZE", "FIRST PROMPT")]
    for each in sessions:
        tokens = f"{each['usage']['total_tokens']:,}"
        credits = credits_cell(each["usage"].get("credits"))
        stored = size_text(each["bytes"])
        rows.append((each["name"], each["status"], _local(each["updated_at"]), tokens, credits, stored, each["title"]))
    say_table(rows)
    if shared:
        note(f"The snapshots that they share take another {size_text(shared)}. `fabrica sessions prune` frees that.")
    return None


@command.command()
@click.argument("name")
@click.argument("new_name", metavar="NEW")
@click.option(
    "--before", metavar="N", type=click.IntRange(min=1), help="End the copy just before the Nth message from you."
)
@_store_option
@json_option
def fork(name: str, new_name: str, before: int | None, store: Path | None, as_json: bool) -> None:
    """Copy a session, to try another way from there. The original stays as it is, and so do your files.

    \b
      fabrica sessions fork fix-tests other-way --before 3
    """
    from fabrica.app.conversation import is_own_message

    session = Session(name, store=store)
    number = None
    if before is not None:
        with Store(store) as opened:
            find(opened, name)
        prompts = [prompt for prompt in session.prompts() if not is_own_message(TextMessage(prompt.text))]
        if before > len(prompts):
            raise InputError(f"The session {name} has {counted(len(prompts), 'message')} from you, not {before}.")
        number = prompts[before - 1].number
    copy = session.fork(new_name, before=number)
    if as_json:
        print_json({"status": "success", "name": copy.name})
    note(f"Copied {name} to {copy.name}. To go on there, give --session {shlex.quote(copy.name)}.")


@command.command()
@click.argument("name")
@click.option("--full", is_flag=True, help="Do not shorten tool calls and results.")
@_store_option
@json_option
def show(name: str, full: bool, store: Path | None, as_json: bool) -> None:
    """Show a session's conversation.

    \b
      fabrica sessions show notes
    """
    document = Session(name, store=store).export()
    if as_json:
        return print_json(document)
    say(f"Session: {document['name']} ({document['status']})")
    say(f"Folder:  {document['folder']}")
    say(f"Updated: {_local(document['updated_at'])}")
    usage = document["usage"]
    estimate = f", about {credits_text(usage['credits'])}" if "credits" in usage else ""
    say(f"Usage:   {counted(usage['total_tokens'], 'token')}, {counted(usage['requests'], 'request')}{estimate}")
    for heading, text, is_data in views.passages(document):
        say(f"\n{heading}:\n{indent(clip(text, _SHOWN_DATA_CHARS) if is_data and not full else text, '  ')}")
    return None


@command.command()
@click.argument("name")
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "markdown"]),
    default="json",
    help="The form to print.  [default: json]",
)
@_store_option
@json_option
def export(name: str, form: str, store: Path | None, as_json: bool) -> None:
    """Print a whole session, with the originals of whatever was compacted.

    \b
      fabrica sessions export notes --format markdown > notes.md
    """
    document = Session(name, store=store).export()
    print_json(document) if as_json or form == "json" else say(views.markdown(document))


@command.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_store_option
@json_option
def delete(names: tuple[str, ...], store: Path | None, as_json: bool) -> None:
    """Delete sessions for good, with their snapshots.

    \b
      fabrica sessions delete notes scratch
    """
    deleted: list[str] = []
    failures: list[FabricaError] = []
    for name in dict.fromkeys(names):
        try:
            Session(name, store=store).delete()
        except FabricaError as error:
            failures.append(error)
            note(f"Error: {error}")
        else:
            deleted.append(name)
            note(f"Deleted {name}.")
    if as_json:
        status = failures[0].code if failures else "success"
        print_json({"status": status, "error": " ".join(map(str, failures)) or None, "deleted": deleted})
    if failures:
        sys.exit(1)


@command.command()
@click.argument("name")
@click.option("--no-approve", is_flag=True, help="Drop the run's --approve, and ask before each write or command.")
@_store_option
@json_option
@model_options
@budget_options
def resume(name: str, no_approve: bool, store: Path | None, as_json: bool, settings: Settings, **budgets: Any) -> None:
    """Go on with a run that stopped, crashed or paused, with the flags that it had and a fresh budget.

    A flag given here replaces the stored one. You are asked about each call that waits for approval.

    \b
      fabrica sessions resume refactor --max-steps 200
    """
    with Store(store) as opened:
        header = find(opened, name)
    options = header.setup.options
    if isinstance(options, Mapping) and "fabric_agent" in options:
        again = shlex.join(["fabrica", "fabric", "run", options["fabric_agent"], "--session", name])
        raise InputError(f"The session {name} holds a team's tasks. To go on, run the same command again: {again} ...")
    spec = stored_spec(header)
    if header.bookmark.pending and (spec is None or store):
        asyncio.run(_decide(Session(name, store=store), as_json))
        return
    if spec is None or store:
        raise InputError(
            f"The session {name} was last run from Python, and its tools are in that program. Resume it there with "
            f"`agent.run()`, or go on without them: fabrica run --session {shlex.quote(name)} PROMPT"
        )
    folder = header.setup.folder
    if not folder or not os.path.isdir(folder):
        raise InputError(
            f"The folder in which the session {name} ran is gone: {folder}. "
            f"To go on here: fabrica run --session {shlex.quote(name)} PROMPT"
        )
    spec = replace(spec, **{key: budgets[key] for key in given_flags(budgets)})
    if no_approve:
        spec = replace(spec, approve=(), add_dirs=(), allow_network=False)
        spec = replace(spec, mode="ask") if spec.mode == "auto" else spec
    elif spec.approve:
        note(f"Resuming with --approve {','.join(spec.approve)} in {spec.workspace}.")
    from fabrica.cli.run import answer

    with chdir(folder):  # where its skills, its project settings and its MCP servers were found
        answer(None, spec, stored_settings(header, settings), name, as_json=as_json)


async def _decide(session: Session, as_json: bool) -> None:
    """Only a program pauses a run, and its tools are in that program. So the decisions are kept for its next run."""
    async with session.amend() as journal:
        calls = pending_calls(journal.history, journal.bookmark)
        if not (sys.stdin and sys.stdin.isatty()):
            names = ", ".join(call.tool_name for call in calls)
            raise FabricaError(f"The session waits for approval of {names}. Run this in a terminal.", code="paused")
        decisions = {call.call_id: await _ask_about(call) for call in calls}
        await journal.mark(replace(journal.bookmark, decisions={**journal.bookmark.decisions, **decisions}))
    if as_json:
        print_json({"status": "success", "decisions": decisions})
    note("Saved. The session's tools are in your program: its next `agent.run()` carries this out and goes on.")


async def _ask_about(call: ToolCallRequest) -> bool | str:
    from fabrica.cli.terminal.live import LiveView
    from fabrica.cli.terminal.questions import Questions

    preview = revealed(to_json(call.arguments, indent=2))
    request = ApprovalRequest(call, "tool", revealed(f"Call {call.tool_name}"), preview)
    decision = await Questions(LiveView(enabled=False)).approve(request)
    return decision.verdict == "yes" or decision.reason or False


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"
