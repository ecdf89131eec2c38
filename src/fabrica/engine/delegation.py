"""What a run hands down to the agents that its tools start, and what comes back up."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from fabrica.core.errors import FabricaError
from fabrica.core.ports import Model
from fabrica.core.usage import Usage


class RoutingRules(Protocol):
    @property
    def max_children(self) -> int | None: ...

    @property
    def allow_nested(self) -> bool: ...

    def denial(self, model: str | None, effort: str | None) -> str | None: ...


@dataclass(frozen=True)
class Mandate:
    """One agent's routing policy, as it bears on a run some levels below that agent."""

    rules: RoutingRules
    depth: int = 0
    children: Iterator[int] = field(default_factory=lambda: count(1))  # shared by the whole tree

    def admit(self, routes: Iterable[tuple[str, str | None]]) -> "Mandate":
        """The mandate of a child that would use these models and efforts. Raises if it may not start."""
        reason = next(filter(None, (self.rules.denial(model, effort) for model, effort in routes)), None)
        if self.depth and not self.rules.allow_nested:
            reason = "The routing policy forbids a child to start children."
        if not reason and self.rules.max_children is not None and next(self.children) > self.rules.max_children:
            reason = f"The routing policy allows {self.rules.max_children} children in one run."
        if reason:
            raise FabricaError(reason, code="routing_denied")
        return Mandate(self.rules, self.depth + 1, self.children)


@dataclass
class Scope:
    parent: "Scope | None" = None
    mandates: tuple[Mandate, ...] = ()
    guard: Callable[[Model], Model] | None = None  # wraps this run's models and those of all below it
    max_tokens: int | None = None
    tokens: int = 0  # spent by this run and all below it
    unreported: list[tuple[str, Usage]] = field(default_factory=list)  # spent below, and not yet in an event

    def guarded(self, model: Model) -> Model:
        model = self.guard(model) if self.guard else model
        return self.parent.guarded(model) if self.parent else model

    def spend(self, model: str, usage: Usage, *, below: bool = False) -> None:
        self.tokens += usage.total_tokens
        if below:
            self.unreported.append((model, usage))
        if self.parent:
            self.parent.spend(model, usage, below=True)

    def check_parents(self) -> None:
        if parent := self.parent:
            if parent.max_tokens is not None and parent.tokens >= parent.max_tokens:
                raise FabricaError("The delegating run has used up its token budget.", code="max_tokens")
            parent.check_parents()


calling_scope: ContextVar[Scope | None] = ContextVar("calling_scope", default=None)  # set while a tool runs
