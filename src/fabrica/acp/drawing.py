"""A conversation's updates, and its stored items, as the protocol's session updates. Editors render Markdown."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from acp import schema

from fabrica.app.conversation import typed_text
from fabrica.app.updates import Diff, Notice, Table, Update
from fabrica.core.approval import ApprovalRequest
from fabrica.core.details import EditDetails
from fabrica.core.events import (
    ProgressEvent,
    ReasoningEvent,
    RetryEvent,
    TextDeltaEvent,
    ToolEvent,
    ToolExecutionResult,
)
from fabrica.core.messages import AssistantMessage, Item, ToolCallRequest, ToolCallResult
from fabrica.core.text import clip, printable

_MAX_SHOWN_CHARS = 20_000  # of one call's output
_KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read",
    "load_skill": "read",
    "list_files": "search",
    "search_files": "search",
    "apply_patch": "edit",
    "run_command": "execute",
    "write_stdin": "execute",
    "web_search": "fetch",
}
_FILE_HEADER = re.compile(r"^--- (a/.*|/dev/null)\n\+\+\+ (b/.*|/dev/null)$(?=\n@@ |\n\(binary|\n*\Z|\n\n)", re.M)


class Drawing:
    def __init__(self, workspace: str, add_dirs: Sequence[str]) -> None:
        self._workspace = workspace
        self._add_dirs = tuple(os.path.realpath(folder) + os.sep for folder in add_dirs)
        self._running: dict[str, str] = {}  # what each open call has printed

    def draw(self, update: Update) -> Any:
        """None for what an editor does not show."""
        match update:
            case TextDeltaEvent():
                return _said(update.text)
            case ReasoningEvent(focus="commentary"):
                return _said(f"{update.reasoning}\n\n")
            case ReasoningEvent():
                thought = _text(f"{update.reasoning}\n\n")
                return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=thought)
            case ToolEvent(result=ToolExecutionResult() as result):
                return self._finished(update.call_id, result)
            case ToolEvent():
                self._running[update.call_id] = ""
                return self._started(update.call_id, update.tool_name, update.arguments)
            case ProgressEvent(call_id=str(call_id)) if call_id in self._running:
                self._running[call_id] = f"{self._running[call_id]}{update.text}\n"[-_MAX_SHOWN_CHARS:]
                return call_updated(call_id, "in_progress", [fenced(self._running[call_id])])
            case RetryEvent():
                return _said(f"\n\n{update.message} Trying again in {update.delay:.0f} s.\n\n")
            case Notice():
                lines = [update.text.strip(), *(f"- {item}" for item in update.items)]
                return _said("\n\n" + "  \n".join(lines) + "\n\n")
            case Table():
                return _said("\n\n" + _fence("\n".join("  ".join(row) for row in update.rows)))
            case Diff():
                return _said("\n\n" + _fence(update.patch, "diff"))
        return None

    def replay(self, item: Item) -> Any:
        if text := typed_text(item):
            return schema.UserMessageChunk(session_update="user_message_chunk", content=_text(text))
        if isinstance(item, AssistantMessage):
            return _said(f"{item.text}\n\n")
        if isinstance(item, ToolCallRequest):
            return self._started(item.call_id, item.tool_name, item.arguments)
        if isinstance(item, ToolCallResult):
            status: schema.ToolCallStatus = "completed" if item.status == "success" else "failed"
            return call_updated(item.call_id, status, [fenced(clip(item.result_text, _MAX_SHOWN_CHARS))])
        return None

    def question(self, request: ApprovalRequest) -> schema.ToolCallUpdate:
        """The whole preview, since the user approves exactly that."""
        content = self._diffs(request.preview) if request.kind in ("edit", "protected") else []
        return schema.ToolCallUpdate(
            tool_call_id=request.call.call_id,
            title=request.title,
            kind=_KINDS.get(request.call.tool_name, "other"),
            content=content or [fenced(request.preview)],
        )

    def unfinished_calls(self) -> list[schema.ToolCallProgress]:
        """End the calls that a stopped turn left open."""
        updates = [call_updated(call_id, "failed") for call_id in self._running]
        self._running = {}
        return updates

    def _started(self, call_id: str, tool: str, arguments: Mapping[str, Any]) -> schema.ToolCallStart:
        subject = next((arguments[key] for key in ("command", "pattern", "path", "query") if key in arguments), "")
        title = str(subject) if "command" in arguments else f"{tool} {subject}"
        call = call_started(call_id, title.strip(), _KINDS.get(tool, "other"))
        if isinstance(path := arguments.get("path"), str):
            call.locations = [schema.ToolCallLocation(path=os.path.join(self._workspace, path))]
        return call

    def _finished(self, call_id: str, result: ToolExecutionResult) -> schema.ToolCallProgress:
        self._running.pop(call_id, None)
        text = result.output.as_text() if result.output else result.error or ""
        content = self._diffs(result.details.diff) if isinstance(result.details, EditDetails) else []
        content = content or [fenced(clip(text, _MAX_SHOWN_CHARS))]
        return call_updated(call_id, "completed" if result.ok else "failed", content)

    def _diffs(self, patch: str) -> list[Any]:
        """For each file of a unified diff, its changed stretches before and after."""
        parts = _FILE_HEADER.split(patch)[1:]
        diffs = []
        for old_name, new_name, hunks in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            name = (old_name if new_name == "/dev/null" else new_name)[2:]
            path = f"/{name}" if f"/{name}".startswith(self._add_dirs) else os.path.join(self._workspace, name)
            before = None if old_name == "/dev/null" else _side(hunks, "-")
            diffs.append(
                schema.FileEditToolCallContent(type="diff", path=path, old_text=before, new_text=_side(hunks, "+"))
            )
        return diffs


def call_started(call_id: str, title: str, kind: schema.ToolKind = "other") -> schema.ToolCallStart:
    return schema.ToolCallStart(
        session_update="tool_call", tool_call_id=call_id, title=printable(title), kind=kind, status="in_progress"
    )


def call_updated(
    call_id: str, status: schema.ToolCallStatus, content: list[Any] | None = None
) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(
        session_update="tool_call_update", tool_call_id=call_id, status=status, content=content
    )


def fenced(text: str) -> schema.ContentToolCallContent:
    """A call's text, shown as it is."""
    return schema.ContentToolCallContent(type="content", content=_text(_fence(text)))


def _side(hunks: str, sign: str) -> str:
    lines = []
    for line in hunks.split("\n"):
        if line.startswith((" ", sign)):
            lines.append(f"{line[1:]}\n")
        elif line.startswith("@@") and lines:
            lines.append("…\n")
    return "".join(lines)


def _fence(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _said(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=_text(text))


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=printable(text))
