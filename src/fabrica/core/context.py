"""What a run hands to the code that it calls, and down to the agents that this code starts."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from fabrica.core.approval import Approver
from fabrica.core.budget import Budget, no_rate
from fabrica.core.events import Event
from fabrica.core.history import History
from fabrica.core.inbox import Inbox
from fabrica.core.routing import ChildLimits
from fabrica.core.usage import Usage, UsageTally

if TYPE_CHECKING:
    from fabrica.core.ports import Model
    from fabrica.core.recording import Recorder

DepsT_co = TypeVar("DepsT_co", covariant=True)
_current: ContextVar["RunContext[Any] | None"] = ContextVar("current_run", default=None)


@dataclass(eq=False, repr=False)
class RunContext(Generic[DepsT_co]):
    """One run's dependencies, usage, budget and parent.

    A tool, an instructions function, a check or an approver gets it by having a parameter of this type. The model
    never sees that parameter.

        def my_orders(context: RunContext[Customer]) -> list[Order]:
            context.report_progress("Looking up orders")
            return context.deps.orders

    A workflow that starts many agents makes one too, and runs them inside `with context.as_parent()`. Their usage
    then adds up in it, and their models pass its `guard`.

    Attributes:
        deps: What the caller gave to `run(deps=...)`, or else the parent's.
        parent: The context of the run or workflow that started this one.
        budget: The run's limits on steps, tokens, time and credits.
        conversation_id: The cache key for new conversations directly below a workflow, if they share a prefix.
        approver: Has a say in each call of this run, and of the agents below it.
        inbox: The messages that wait for the run's next step.
        session: The name of the saved session that this run is kept in.
        project: The folder that the ledger files its requests under, or else the parent's.
    """

    deps: DepsT_co = cast(Any, None)  # noqa: RUF009
    parent: "RunContext[Any] | None" = field(default=None, kw_only=True)
    budget: Budget = field(default=Budget(), kw_only=True)
    guard: "Callable[[Model], Model] | None" = field(default=None, kw_only=True)  # wraps models here and below
    child_limits: Sequence[ChildLimits] = field(default=(), kw_only=True)
    conversation_id: str | None = field(default=None, kw_only=True)
    on_progress: Callable[[str], None] | None = field(default=None, kw_only=True)
    on_usage: Callable[[str, Usage, bool], None] | None = field(default=None, kw_only=True)  # model, usage, delegated
    approver: Approver | None = field(default=None, kw_only=True)
    inbox: Inbox = field(default_factory=Inbox, kw_only=True)
    session: str | None = field(default=None, kw_only=True)
    project: str | None = field(default=None, kw_only=True)
    on_child_event: Callable[[str, Event], None] | None = field(default=None, init=False)  # the agent, its event
    paused_child: History | None = field(default=None, init=False)  # the agent that this call is to resume
    resources: AsyncExitStack | None = field(default=None, init=False)  # closed when the run ends
    recorder: "Recorder | None" = field(default=None, init=False)  # of undo; a child's work is its parent's turn
    _tally: UsageTally = field(default_factory=UsageTally, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)  # children may run on other threads

    def __post_init__(self) -> None:
        if self.deps is None and self.parent:
            self.deps = self.parent.deps
        if self.project is None and self.parent:
            self.project = self.parent.project
        if self.parent:
            self.recorder = self.parent.recorder

    def report_progress(self, text: str) -> None:
        """Add a `progress` event to the run's stream, and to its parents'. The model does not see it. Thread-safe."""
        if self.on_progress:
            self.on_progress(text)
        if self.parent:
            self.parent.report_progress(text)

    def with_progress(self, on_progress: Callable[[str], None]) -> "RunContext[DepsT_co]":
        """The same run as one call sees it: all is shared, but its reports go to `on_progress`."""
        return self.view(on_progress=on_progress)

    def view(self, **changes: object) -> "RunContext[DepsT_co]":
        """The same run, with its usage shared, but with these attributes changed."""
        view: RunContext[DepsT_co] = object.__new__(RunContext)
        vars(view).update(vars(self), **changes)
        return view

    @staticmethod
    def current() -> "RunContext[Any] | None":
        """The context of the run whose tool is executing, or of the workflow around this code."""
        return _current.get()

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        """Agents that start inside the block are this context's children."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def usage(self) -> Usage:
        """What this run and all below it have spent so far."""
        return self._tally.total

    @property
    def usage_by_model(self) -> Mapping[str, Usage]:
        """The same, by the model's name."""
        return dict(self._tally.by_model)

    def spend(self, model: str, usage: Usage, *, delegated: bool = False) -> None:
        """Count one request, here and in every parent."""
        with self._lock:
            self._tally.add(model, usage)
            if self.on_usage:
                self.on_usage(model, usage, delegated)
        if self.parent:
            self.parent.spend(model, usage, delegated=True)

    def check_budget(self, steps: int) -> None:
        """Raise if this run, after `steps` requests, or one of its parents has no room for another."""
        self.budget.check_steps(steps)
        context: RunContext[Any] | None = self
        while context:
            context.budget.check_usage(context.usage)
            context = context.parent

    def nearest_session(self) -> str | None:
        """The saved session of this run, or else of the nearest run above it."""
        return self.session or (self.parent.nearest_session() if self.parent else None)

    def guarded(self, model: "Model") -> "Model":
        """`model` behind this context's guard and those of its parents. Raises if a cap on credits cannot hold."""
        if self.budget.max_credits is not None and model.find_rate() is None:
            raise no_rate(f"The model {model.name}")
        if self.guard:
            model = self.guard(model)
        return self.parent.guarded(model) if self.parent else model

    def limits_for_children(self) -> Sequence[ChildLimits]:
        """A workflow's context has no policy of its own, and passes on that of the run above it."""
        if self.child_limits or not self.parent:
            return self.child_limits
        return self.parent.limits_for_children()
