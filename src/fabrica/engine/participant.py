"""An agent as the loop sees it: ready to run, with its models loaded and its tools open."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from fabrica.core.approval import Approver
from fabrica.core.callbacks import Callback
from fabrica.core.ports import ModelSettings
from fabrica.core.toolbox import Toolbox
from fabrica.core.tools import WebSearch
from fabrica.engine.strategy import Strategy

HandoffPath = tuple[str, ...]  # the handoff tools that lead from the first agent to another


@dataclass(frozen=True)
class Participant:
    name: str
    strategy: Strategy
    toolbox: Toolbox
    effort: str | None = None
    settings: ModelSettings = field(default_factory=lambda: ModelSettings())
    web_search: WebSearch | None = None
    check: Callback | None = None
    approver: Approver | None = None
    handoffs: Mapping[str, HandoffPath] = field(default_factory=dict)  # by the name of the tool that hands over
    compact_at: int | None = None


Prepare = Callable[[HandoffPath], Awaitable[Participant]]  # prepares the agent at the end of a path
