"""Showing a run: its activity on stderr, its answer on stdout."""

import sys
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from typing import Any

from fabrica.cli.output import fail, global_flag, note, print_json, report_usage, say
from fabrica.core.events import Event, RetryEvent, ToolEvent, result_of
from fabrica.core.records import to_json
from fabrica.core.results import RunResult
from fabrica.core.text import revealed

_RESUMABLE = ("max_steps", "max_tokens", "timeout", "quota_reserve", "quota_exhausted")


async def show_run(events: AsyncGenerator[Event, None], *, live: bool) -> RunResult[Any]:
    """Consume a run. If `live`, its text is drawn on stdout as Markdown while it arrives."""
    chatty = sys.stderr.isatty() or global_flag("verbose_diagnostics")
    async with aclosing(events):
        with ExitStack() as drawing:
            view = None
            async for event in events:
                if event.event_type == "text_delta":
                    if live:
                        from fabrica.cli.markdown import LiveMarkdown

                        view = view or drawing.enter_context(LiveMarkdown())
                        view.add(event.text)
                    continue
                if view and isinstance(event, RetryEvent):
                    view.discard()
                drawing.close()
                view = None
                if isinstance(event, RetryEvent) and event.delay and (chatty or event.delay > 5):
                    note(f"{event.message} Trying again in {event.delay:,.1f} s.")
                elif isinstance(event, ToolEvent) and chatty:
                    _show_tool(event)
    result = result_of(event)
    assert result
    return result


def finish(result: RunResult[Any], *, as_json: bool, shown: bool = False, session: str | None = None) -> None:
    """Print the outcome, unless it was `shown` live, and end with status 1 if the run failed."""
    if as_json:
        print_json(
            {
                "status": result.status,
                "output_text": result.output_text if result.succeeded else None,
                "output": result.output if result.succeeded else None,
                "error": result.error,
                "steps": result.steps,
                "models": list(result.usage_by_model),
                "usage": result.usage,
            }
        )
    elif result.succeeded and not shown:
        say(result.output_text.removesuffix("\n"))
    report_usage(result.usage_by_model)
    if not result.succeeded:
        resumable = session is not None and result.status in _RESUMABLE
        fail(f"{result.error} To go on: fabrica sessions resume {session}" if resumable else str(result.error))


def ask_on_terminal(question: str, preview: str) -> bool:
    """Ask on the controlling terminal, so that it works with stdin piped. With no terminal the answer is no."""
    try:
        if not sys.stderr.isatty():
            raise OSError
        with open("/dev/tty", encoding="utf-8", errors="replace") as terminal:
            print(f"{revealed(preview).rstrip()}\n{revealed(question)} [y/N] ", end="", file=sys.stderr, flush=True)
            return terminal.readline().strip().lower() in ("y", "yes")
    except OSError:
        note(f"{question} No: there is no terminal to ask on. --approve grants it ahead of time.")
        return False


def _show_tool(event: ToolEvent) -> None:
    if event.result is None:
        note(f"> {event.tool_name} {to_json(event.arguments)}"[:160])
    elif not event.result.ok:
        note(f"  failed: {event.result.error}".partition("\n")[0][:160])
