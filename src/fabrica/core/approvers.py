"""Who has a say in a call: the agent's `approve`, that of each agent above it, and the tool's own approver."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fabrica.core.approval import (
    ALLOWED,
    BEYOND_THE_SANDBOX,
    PAUSE,
    ApprovalRequest,
    Approver,
    CallPaused,
    Consent,
    Decision,
    decide,
    require_yes,
)
from fabrica.core.callbacks import Callback
from fabrica.core.context import RunContext
from fabrica.core.messages import ToolCallRequest

ApproveFunction = (
    Callable[[ToolCallRequest], Consent | Awaitable[Consent]]
    | Callable[[ToolCallRequest, RunContext[Any]], Consent | Awaitable[Consent]]
)


class FunctionApprover(Approver):
    """`approve=`, for one run. The function sees the call, but no preview."""

    def __init__(self, function: Callback, context: RunContext[Any]) -> None:
        self._function = function
        self._context = context

    async def decide(self, request: ApprovalRequest) -> Decision | None:
        consent = await self._consent(request.call)
        if consent is not True:
            return Decision.of(consent)
        # It may say yes to everything, trusting the sandbox. So its yes never lifts the sandbox.
        return None if request.kind in BEYOND_THE_SANDBOX else ALLOWED

    async def will_pause(self, call: ToolCallRequest) -> bool:
        return await self._consent(call) is PAUSE

    async def _consent(self, call: ToolCallRequest) -> object:
        context = self._context.view(approver=None)  # an agent that the function consults must not ask it in turn
        with context.as_parent():
            return await self._function.call(context, call)


@dataclass(frozen=True)
class Approval:
    """The approval of one call of the current run."""

    earlier: Consent | None = None  # a person's answer, after the run paused at this call
    was_paused: bool = False

    async def ask(self, request: ApprovalRequest, own: Approver | None = None) -> Decision:
        """How the call may run. `own` is the tool's approver. Raises as `decide` does."""
        approvers = _current_approvers()
        if own and own not in approvers:
            approvers.append(own)
        if self.earlier is not None:
            require_yes(Decision.of(self.earlier))
            return await _decide_after_a_yes(request, approvers)
        if self.was_paused:
            if not approvers:  # it never runs just because the agent that resumes it has no approver
                raise CallPaused
            request = replace(request, is_granted=False)
        return await decide(request, approvers)

    async def will_pause(self, call: ToolCallRequest) -> bool:
        if self.earlier is not None:
            return False
        approvers = _current_approvers()
        for approver in approvers:
            if await approver.will_pause(call):
                return True
        return self.was_paused and not approvers


async def _decide_after_a_yes(request: ApprovalRequest, approvers: list[Approver]) -> Decision:
    """Go on with a paused call that a person has allowed."""
    granted = replace(request, is_granted=True)
    for later in approvers[1:]:  # the pause may have come before its turn, and it can still say no
        if isinstance(later, FunctionApprover):
            with suppress(CallPaused):
                await decide(granted, [later])
    askers = [each for each in approvers if not isinstance(each, FunctionApprover)]
    if request.kind == "unsandboxed":
        # The person may have seen only the arguments, which do not say that no sandbox works here. So the question is
        # still put. If that pauses again, it is the question that they answered.
        with suppress(CallPaused):
            return await decide(request, askers)
    return await decide(granted, askers)


def _current_approvers() -> list[Approver]:
    """The nearest first."""
    approvers: list[Approver] = []
    context = RunContext.current()
    while context:
        if context.approver and context.approver not in approvers:
            approvers.append(context.approver)
        context = context.parent
    return approvers
