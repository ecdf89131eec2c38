"""What a run does on its way to the answer, shown on stderr: tool calls, commands, edits and notices."""

import sys

from fabrica.app.conversation import typed_text
from fabrica.app.wording import counted
from fabrica.cli.output import global_flag
from fabrica.cli.terminal.lines import aside, diff_lines, fitted, show_users_line
from fabrica.cli.terminal.live import LiveView
from fabrica.core.details import CommandDetails, EditDetails
from fabrica.core.events import (
    ChildEvent,
    Event,
    ProgressEvent,
    ReasoningEvent,
    RetryEvent,
    SteeringEvent,
    ToolEvent,
    ToolExecutionResult,
)
from fabrica.core.notices import retry_notice
from fabrica.core.records import to_json
from fabrica.core.text import revealed, shortened

_READ_TOOL = "read_file"
_COMMAND_TOOL = "run_command"
_COMMAND_TOOLS = (_COMMAND_TOOL, "write_stdin")  # their results repeat their progress
_EDIT_TOOLS = ("apply_patch", "write_file", "edit_file")
_SHOWN_AT_START = (_COMMAND_TOOL, *_EDIT_TOOLS)
_QUESTION_TOOL = "ask_user"  # the question shows itself
_LAST_LINES = {True: 4, False: 12}  # of a command's output, by whether it succeeded
_MAX_LINE_CHARS = 300  # wider than the screen: an error's cause tends to come at the end of its line
_MAX_DIFF_LINES = 200
_MAX_COMMAND_LINES = 10


def shows_activity() -> bool:
    """Off a terminal only long waits are shown, unless diagnostics are on."""
    return sys.stderr.isatty() or global_flag("verbose_diagnostics")


class Activity:
    def __init__(self, view: LiveView) -> None:
        self._verbose = shows_activity()
        self.needs_gap = view.is_in_chat  # between what is above and the next text of the answer
        self._view = view
        self._last_call_id: str | None = None  # of the call that is printed, if its result is not

    def show(self, event: Event) -> None:
        while isinstance(event, ChildEvent):
            event = event.event
        if isinstance(event, ProgressEvent) and self._view.enabled:
            self._view.add_progress(event.text)
            return
        self._view.pause(void=isinstance(event, RetryEvent))
        if notice := retry_notice(event, verbose=self._verbose):
            aside(notice, "yellow")
        elif self._verbose:
            self._print(event)
        if isinstance(event, ToolEvent) and event.phase == "start":
            self._view.wait("Running" if event.tool_name in _SHOWN_AT_START else fitted(f"Running {event.tool_name}"))
        else:
            self._view.wait(retry_in=event.delay if isinstance(event, RetryEvent) else 0)

    def _print(self, event: Event) -> None:
        if isinstance(event, ToolEvent) and event.tool_name != _QUESTION_TOOL:
            self.needs_gap = True
            # Reads run together, so each is printed when it ends, with its result.
            if event.call_id != self._last_call_id and (event.result or event.tool_name in _SHOWN_AT_START):
                self._last_call_id = event.call_id
                self._print_call(event)
            if event.result:
                self._last_call_id = None
                self._print_result(event.tool_name, event.result)
        elif isinstance(event, SteeringEvent) and (text := typed_text(event.message)):
            show_users_line(text)
        elif isinstance(event, ProgressEvent) and event.tool_name not in _COMMAND_TOOLS:
            aside(fitted(f"  │ {event.text}"))
        elif isinstance(event, ReasoningEvent) and event.focus == "commentary":
            aside(event.reasoning)
        elif isinstance(event, ReasoningEvent) and event.next_state != "response":
            aside(fitted(event.focus or event.reasoning))

    def _print_call(self, event: ToolEvent) -> None:
        arguments = event.arguments
        self._view.last_shown = ""
        if event.tool_name == _COMMAND_TOOL and isinstance(arguments.get("command"), str):
            lines = revealed(arguments["command"]).strip().split("\n")
            self._view.last_shown = "\n".join(lines[:_MAX_COMMAND_LINES])
            aside(f"$ {self._view.last_shown}{' …' * (len(lines) > _MAX_COMMAND_LINES)}", "cyan", wrap=False)
            return
        if event.tool_name in _EDIT_TOOLS:  # the diff says the rest
            arguments = {name: value for name, value in arguments.items() if name == "path"}
        listed = " ".join(f"{name}={to_json(value)}" for name, value in arguments.items())
        aside(fitted(f"• {event.tool_name} {listed}"), "cyan")

    def _print_result(self, tool_name: str, result: ToolExecutionResult) -> None:
        details = result.details
        text = result.output.as_text() if result.output else result.error or ""
        first, *rest = lines = _lines_of(text)
        if isinstance(details, CommandDetails):
            _print_last_lines(_lines_of(details.output) if details.output.strip() else [], _LAST_LINES[result.ok])
            aside(f"  └ {_ending(details)}, {result.latency_ms / 1000:.1f} s", "green" if result.ok else "red")
        elif not result.ok:
            aside(f"  └ failed: {shortened(first, _MAX_LINE_CHARS)}", "red")
        elif isinstance(details, EditDetails):
            if not self._view.has_just_shown(revealed(details.diff)):
                _print_diff(revealed(details.diff))
            aside("  └ applied", "green")
        elif tool_name == _READ_TOOL and rest:
            numbered = [line for line in lines if line[:1].isdigit()]  # not the note on how to go on
            aside(f"  └ {counted(len(numbered), 'line')}")
        elif result.output:  # a search that the provider ran has none
            aside(fitted(f"  └ {first or 'done'}", f" (+{counted(len(rest), 'line')})" if rest else ""))


def _ending(details: CommandDetails) -> str:
    if details.timed_out:
        return "timed out"
    if details.exit_code is not None:
        return f"exit code {details.exit_code}"
    return "stopped" if details.command_id is None else f"goes on in the background as {details.command_id}"


def _lines_of(text: str) -> list[str]:
    return text.rstrip().lstrip("\n").split("\n")  # indentation counts, as in `git status -s`


def _print_last_lines(lines: list[str], count: int) -> None:
    if len(lines) > count + 1:
        lines = [f"… {counted(len(lines) - count, 'earlier line')}", *lines[-count:]]
    for line in lines:
        aside(f"  │ {shortened(line, _MAX_LINE_CHARS)}", wrap=False)


def _print_diff(diff: str) -> None:
    lines = list(diff_lines(diff))
    for line, style in lines[:_MAX_DIFF_LINES]:
        aside(shortened(line, _MAX_LINE_CHARS), style, wrap=False)
    if len(lines) > _MAX_DIFF_LINES:
        aside(f"… {counted(len(lines) - _MAX_DIFF_LINES, 'more line')}")
