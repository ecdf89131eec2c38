"""Ask first, then do exactly what was shown."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from fabrica.core import threads
from fabrica.core.errors import ToolError
from fabrica.core.records import to_json
from fabrica.core.text import revealed
from fabrica.core.tools import RegisteredTool
from fabrica.tools.shell.prefixes import Prefix, prefix_of

Ask = Callable[[str, str], bool | Awaitable[bool]]
Kind = Literal["edit", "command", "network", "unsandboxed"]
_GRANTS = {"edit": "write", "command": "shell"}  # the tool set whose approval answers this kind of question
_WITH_NO_ONE_TO_ASK = {
    "edit": "The user can allow edits with --approve write.",
    "command": "The user can allow commands with --approve shell.",
    "network": "The user can allow the network with --allow-network and --approve shell.",
    "unsandboxed": "No --approve allows that: it takes the user's answer at a terminal.",
}


@dataclass(frozen=True)
class Question:
    """What the user is asked. Control characters are spelled out."""

    kind: Kind
    text: str
    preview: str  # the diff, or the command line
    always: str | None = None  # what the answer "always" would cover, if it is on offer


@dataclass(frozen=True)
class Answer:
    approved: bool
    always: bool = False
    reason: str = ""  # for the model, with a no


@dataclass(frozen=True)
class Action:
    """A checked call that has had no effect yet."""

    kind: Kind
    title: str  # such as "Change a.py"
    preview: Callable[[], str]
    perform: Callable[[], str | Awaitable[str]]
    # With no preview shown, an edit may be made to whatever its files hold by then.
    perform_unseen: Callable[[], str] | None = None


class Approvals:
    """Asks through `decide`, and remembers the "always" answers for as long as it lives. They are never stored."""

    def __init__(self, decide: Callable[[Question], Answer | Awaitable[Answer]]) -> None:
        self._decide = decide
        self._all_edits = False
        self._prefixes: list[Prefix] = []

    @classmethod
    def of(cls, ask: "Ask | Approvals") -> "Approvals":
        """A plain callback can say only yes or no."""
        if isinstance(ask, Approvals):
            return ask

        async def decide(question: Question) -> Answer:
            return Answer(await threads.call(ask, question.text, question.preview) is True)

        return cls(decide)

    def cover(self, action: Action) -> bool:
        if action.kind == "command":
            return any(prefix.covers(action.preview()) for prefix in self._prefixes)
        return action.kind == "edit" and self._all_edits

    async def ask(self, action: Action) -> Answer:
        preview = await threads.in_thread(action.preview)
        prefix = prefix_of(preview) if action.kind == "command" else None
        always = revealed(str(prefix)) if prefix else None
        if action.kind == "edit":
            always = "edits"
        question = Question(action.kind, f"{_one_line(action.title)}?", revealed(preview), always)
        answer: Answer = await threads.call(self._decide, question)
        if answer.approved and answer.always:
            self._all_edits |= action.kind == "edit"
            self._prefixes += [prefix] if prefix else []
        return answer


def gated(planner: RegisteredTool, approvals: Approvals | None, approved: Collection[str]) -> RegisteredTool:
    """`planner` returns an `Action`. This tool performs it once its set is `approved`, or the user has said yes."""
    accepted: dict[str, Callable[[], Any]] = {}

    async def consent(arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        action: Action = await threads.call(planner.handler, arguments)
        if _GRANTS.get(action.kind) in approved or (approvals and approvals.cover(action)):
            return action.perform_unseen or action.perform
        if approvals is None:
            raise ToolError(
                f"Not allowed, and there is no one to ask: {_one_line(action.title)}. "
                f"{_WITH_NO_ONE_TO_ASK[action.kind]}",
                code="denied",
            )
        answer = await approvals.ask(action)
        if answer.reason and not answer.approved:
            raise ToolError(f"The user denied this call: {answer.reason}", code="denied")
        return action.perform if answer.approved else None

    async def confirm(arguments: Mapping[str, Any]) -> bool:
        key = to_json(arguments)
        accepted.pop(key, None)
        if perform := await consent(arguments):
            accepted[key] = perform
        return perform is not None

    async def handler(arguments: Mapping[str, Any]) -> Any:
        # Code that calls the handler without `confirm` does not get around the question.
        perform = accepted.pop(to_json(arguments), None) or await consent(arguments)
        if perform is None:
            raise ToolError("The user denied this call.", code="denied")
        return await threads.call(perform)

    return replace(planner, handler=handler, confirm=confirm)


def _one_line(text: str) -> str:
    return revealed(text).replace("\n", "\\n")
