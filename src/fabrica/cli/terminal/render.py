"""Showing a run: its activity on stderr, its answer on stdout."""

import shlex
import sys
from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from fabrica.app.updates import Diff, Notice, Table, Updates, Working
from fabrica.app.wording import abridged
from fabrica.cli.output import fail, note, print_json, report_usage, say, say_table
from fabrica.cli.terminal.activity import Activity, shows_activity
from fabrica.cli.terminal.lines import aside, diff_lines, wrapped
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.terminal.screen import styled
from fabrica.core.events import Event, TextDeltaEvent, result_of
from fabrica.core.messages import Message, ToolCallResult
from fabrica.core.records import fields_of
from fabrica.core.results import RunResult
from fabrica.core.text import revealed


async def show_updates(updates: Updates, view: LiveView, *, streams_text: bool = True) -> RunResult[Any] | None:
    """Draw the updates, and return the result of the run among them."""
    result = None
    has_streamed = False
    activity = Activity(view)
    with view:
        async with aclosing(updates):
            async for update in updates:
                if isinstance(update, TextDeltaEvent):
                    has_streamed = True
                    view.add_text(update.text if streams_text else "", after_gap=activity.needs_gap)
                elif isinstance(update, Working):
                    view.wait(update.label)
                elif isinstance(update, Notice | Table | Diff):
                    view.pause()
                    show_notices([update])
                else:
                    activity.show(update)
                    result = result_of(update)
        if streams_text and result and not has_streamed:  # a session that had already finished
            view.add_text(result.output_text)
    return result


async def print_events(updates: Updates, session: str | None) -> RunResult[Any] | None:
    """Print each of a run's events as a line of JSON. The last one's `result` is what `--json` would print."""
    result = None
    async with aclosing(updates):
        async for update in updates:
            if isinstance(update, Event):
                fields = fields_of(update)
                if result := result_of(update):
                    fields["result"] = _document(result, session)
                print_json(fields, indent=None)
    return result


def show_notices(notices: Iterable[Notice | Table | Diff]) -> None:
    for notice in notices:
        if isinstance(notice, Table):
            say_table(notice.rows)
        elif isinstance(notice, Diff):
            for line, style in diff_lines(revealed(notice.patch.replace("\r\n", "\n"))):
                print(styled(line, style), flush=True)
        elif notice.tone == "answer":
            say(wrapped(notice.text, sys.stdout))
        elif notice.tone == "heading":
            aside(f"\n{notice.text}", "bold", wrap=False)
            for item in abridged(notice.items):
                aside(f"  {item}", wrap=False)
        else:
            aside(notice.text, "yellow" if notice.tone == "warning" else "dim", wrap=notice.tone != "copyable")


def show_sources(result: RunResult[Any]) -> None:
    """The web pages that the answer cites."""
    sources = _sources(result)
    if sources:
        aside("\nSources:")
    for number, source in enumerate(sources, 1):
        aside(f"{number}. {' '.join(source['title'].split())} {source['url']}".replace("  ", " "), wrap=False)


def finish(result: RunResult[Any], *, as_json: bool, shown: bool = False, session: str | None = None) -> None:
    """Print the outcome, unless it was `shown` live, and end with status 1 if the run failed."""
    if as_json:
        print_json(_document(result, session))
    elif result.succeeded:
        if not shown:
            say(result.output_text.removesuffix("\n"))
        show_sources(result)
    if not shows_activity():
        for call in _denied_calls(result):
            note(f"Denied {call.tool_name}: {_reason(call)}")
    report_usage(result.usage_by_model)
    if result.succeeded:
        return
    if session is None or not result.steps:  # before its first step, a run may have stored nothing
        fail(str(result.error))
    fail(f"{result.error} To go on: {sessions_command('resume', session)}")


def sessions_command(action: str, session: str) -> str:
    return f"fabrica sessions {action} {'-- ' * session.startswith('-')}{shlex.quote(session)}"


def _document(result: RunResult[Any], session: str | None) -> dict[str, Any]:
    denied = [{"tool_name": each.tool_name, "message": _reason(each)} for each in _denied_calls(result)]
    return {
        "status": result.status,
        "output_text": result.output_text if result.succeeded else None,
        "output": result.output if result.succeeded else None,
        "error": result.error,
        "steps": result.steps,
        "models": list(result.usage_by_model),
        "usage": result.usage,
        "citations": _sources(result),
        "denied": denied,
        "session": session,
    }


def _sources(result: RunResult[Any]) -> list[dict[str, str]]:
    titles = {citation.url: citation.title for citation in result.citations}
    return [{"url": url, "title": title} for url, title in titles.items()]


def _denied_calls(result: RunResult[Any]) -> list[ToolCallResult]:
    """Those since the last prompt: a session's history also holds earlier runs."""
    denied: list[ToolCallResult] = []
    for item in result.history:
        if isinstance(item, Message) and item.role == "user":
            denied = []
        elif isinstance(item, ToolCallResult) and item.status == "denied":
            denied.append(item)
    return denied


def _reason(result: ToolCallResult) -> str:
    return result.result_text.removeprefix("Error: ")
