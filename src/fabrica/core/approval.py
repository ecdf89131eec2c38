"""The one approval path: a request goes to each approver in turn, and any of them can stop the call."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Final, Literal

from fabrica.core.errors import ToolError
from fabrica.core.history import History
from fabrica.core.messages import ToolCallRequest


class Pause(Enum):
    PAUSE = "pause"


PAUSE: Final = Pause.PAUSE  # `approve` returns it to end the run as `paused`, until a person decides
Consent = bool | str | Pause  # True allows a call; a string denies it with a reason

Kind = Literal[
    "tool",  # any tool that says no more about itself
    "read",  # it changes nothing
    "edit",
    "command",  # inside the sandbox
    "network",
    "unsandboxed",
    "protected",  # an edit of a file that will run outside the sandbox, such as a Git hook
]
BEYOND_THE_SANDBOX = ("network", "unsandboxed", "protected")
_HOW_TO_ALLOW = {
    "read": "The user can allow commands with --approve shell.",
    "edit": "The user can allow edits with --approve write.",
    "command": "The user can allow commands with --approve shell.",
    "network": "The user can allow the network with --allow-network and --approve shell.",
}


@dataclass(frozen=True)
class ApprovalRequest:
    """A call that is about to run. Control characters in its texts are spelled out."""

    call: ToolCallRequest
    kind: Kind
    title: str  # such as "Change a.py"
    preview: str = ""  # the diff, or the command line
    always: str | None = None  # what the answer "always" would cover, if it is on offer
    is_granted: bool = False  # it needs nobody's yes, though an approver may still stop it


@dataclass(frozen=True)
class Decision:
    """An approver's answer.

    A person says "yes", "always", "no" or "pause". A rule says "allowed" or "read_only", which runs the call with
    the workspace read-only.
    """

    verdict: Literal["yes", "always", "no", "pause", "allowed", "read_only"]
    reason: str = ""  # for the model, with a no
    keep: bool = False  # with "always": keep it for the project, and not only for this conversation

    @classmethod
    def of(cls, consent: object) -> "Decision":
        """From what a caller's function returned. Only True is a yes."""
        if consent is PAUSE:
            return cls("pause")
        if consent is True:
            return cls("yes")
        return cls("no", consent if isinstance(consent, str) else "")


ALLOWED = Decision("allowed")
READ_ONLY = Decision("read_only")
Person = Callable[[ApprovalRequest], Decision | Awaitable[Decision]]  # asks at a terminal, or in an editor


class Approver(ABC):
    """An adapter of the approval path, such as `approve=`, `ask=` or a conversation's permissions."""

    @abstractmethod
    async def decide(self, request: ApprovalRequest) -> Decision | None:
        """None leaves the request to the other approvers."""

    async def will_pause(self, call: ToolCallRequest) -> bool:
        """Whether a later call will pause the run too, if that can be told without asking a person."""
        return False


class CallPaused(Exception):
    """The call waits for a person. If it is a child agent's call that waits, `child` is that agent's history."""

    def __init__(self, child: History | None = None) -> None:
        self.child = child


async def decide(request: ApprovalRequest, approvers: Sequence[Approver]) -> Decision:
    """Ask each approver, and return how the call may run. Raises `ToolError` at a no, and `CallPaused` at a pause."""
    outcome = ALLOWED if request.is_granted else None
    for approver in approvers:
        decision = await approver.decide(request)
        if decision is None:
            continue
        require_yes(decision)
        if outcome in (None, ALLOWED) or decision == READ_ONLY:
            outcome = decision
    if outcome is None:
        advice = _HOW_TO_ALLOW.get(request.kind, "No --approve allows that: it takes the user's answer at a terminal.")
        raise ToolError(f"Not allowed, and there is no one to ask: {request.title}. {advice}", code="denied")
    return outcome


def require_yes(decision: Decision) -> None:
    if decision.verdict == "pause":
        raise CallPaused
    if decision.verdict == "no":
        reason = f": {decision.reason}" if decision.reason else "."
        raise ToolError(f"The user denied this call{reason}", code="denied")
