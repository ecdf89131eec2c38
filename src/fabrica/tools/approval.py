"""Tools that ask first, and then do exactly what was shown."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from fabrica.core import threads
from fabrica.core.approval import ApprovalRequest, Approver, CallPaused, Consent, Decision, Kind
from fabrica.core.approvers import Approval
from fabrica.core.errors import ToolError
from fabrica.core.messages import ToolCallRequest
from fabrica.core.records import fields_of
from fabrica.core.text import revealed
from fabrica.core.toolbox import GatedTool, Work, cannot_pause, running_call
from fabrica.core.tools import RegisteredTool

Ask = Callable[[str, str], Consent | Awaitable[Consent]]
_GRANTED_BY = {"edit": "write", "command": "shell", "read": "shell"}  # the tool set that `--approve` names


@dataclass(frozen=True)
class Action:
    """A checked call that has had no effect yet. A tool that asks first returns one."""

    kind: Kind
    title: str  # such as "Change a.py"
    preview: Callable[[], str]
    perform: Work
    perform_unseen: Work | None = None  # if nobody saw the preview, an edit may be made to what its files then hold
    perform_read_only: Work | None = None  # a command, with the workspace read-only
    is_granted: bool = False  # it needs nobody's yes

    def work_for(self, decision: Decision) -> Work:
        if decision.verdict == "allowed":
            return self.perform_unseen or self.perform
        if decision.verdict != "read_only":
            return self.perform
        if self.perform_read_only is None:
            raise ToolError("The workspace is read-only for now.", code="denied")
        return self.perform_read_only


@dataclass(frozen=True)
class AskApprover(Approver):
    """`ask=`: a function of a question and a preview."""

    ask: Ask

    async def decide(self, request: ApprovalRequest) -> Decision | None:
        if request.is_granted or request.kind == "tool":
            return None
        return Decision.of(await threads.call(self.ask, f"{request.title}?", request.preview))


def gated(planner: RegisteredTool, approver: Approver | None, approved: Collection[str]) -> GatedTool:
    """Make a tool of `planner`, which returns an `Action`. The sets in `approved` need nobody's yes."""

    async def admit(call: ToolCallRequest, approval: Approval) -> Work:
        action: Action = await threads.call(planner.handler, call.arguments)
        title = revealed(action.title).replace("\n", "\\n")
        preview = revealed(await threads.in_thread(action.preview))
        is_granted = action.is_granted or _GRANTED_BY.get(action.kind) in approved
        request = ApprovalRequest(call, action.kind, title, preview, is_granted=is_granted)
        return action.work_for(await approval.ask(request, approver))

    async def handler(arguments: Mapping[str, Any]) -> Any:
        running = running_call.get()
        is_this_tool = running and isinstance(running.tool, GatedTool) and running.tool.admit is admit
        if running and running.work and is_this_tool and running.call.arguments == arguments:
            return await threads.call(running.work)
        try:  # code that calls the handler itself does not get around the question
            work = await admit(ToolCallRequest("call", planner.definition.name, arguments), Approval())
        except CallPaused:
            raise cannot_pause() from None
        return await threads.call(work)

    return GatedTool(**{**fields_of(planner), "handler": handler, "reports_progress": True}, admit=admit)
