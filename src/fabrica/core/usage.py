"""Tokens and credits spent, and how much of the subscription is left."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fabrica.core.records import Record, fields_of

_CREDIT_DIGITS = 9  # rounding makes a sum the same in any order


@dataclass(frozen=True, slots=True)
class Usage(Record):
    """The tokens and requests that were spent. Two of them can be added with `+`.

    `credits` estimates what they cost on a ChatGPT subscription. It is None if any of the tokens went to a model
    with no rate, and it plays no part in `==`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # part of the input
    reasoning_tokens: int = 0  # part of the output
    requests: int = 0
    credits: float | None = field(default=None, compare=False)
    dropped_reasoning: int = 0  # reasoning items that the server left out, because the history before them had changed

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.requests + other.requests,
            _credits_of_both(self, other),
            self.dropped_reasoning + other.dropped_reasoning,
        )

    def _dumped_fields(self) -> dict[str, Any]:
        return {**fields_of(self), "total_tokens": self.total_tokens}


def _credits_of_both(first: Usage, second: Usage) -> float | None:
    """A sum that left some tokens out would look cheaper than it was, so it has no figure."""
    if first.credits is None:
        return None if first.total_tokens else second.credits
    if second.credits is None:
        return None if second.total_tokens else first.credits
    return round(first.credits + second.credits, _CREDIT_DIGITS)


@dataclass(frozen=True, slots=True)
class Rate(Record):
    """What a model costs, in credits for a million tokens of fresh input, of cached input and of output.

    Example:
        model = ScriptedModel("Hello", rate=Rate(input=50, cached=2.5, output=250))
    """

    input: float
    cached: float
    output: float

    def credits(self, usage: Usage) -> float:
        """What the tokens of `usage` cost at this rate."""
        cached = min(usage.cached_tokens, usage.input_tokens)
        fresh = usage.input_tokens - cached
        millionths = fresh * self.input + cached * self.cached + usage.output_tokens * self.output
        return round(millionths / 1_000_000, _CREDIT_DIGITS)


class UsageTally:
    """Usage, added up by model."""

    def __init__(self) -> None:
        self.by_model: dict[str, Usage] = {}
        self.total = Usage()

    def add(self, model: str, usage: Usage) -> None:
        self.by_model[model] = self.by_model[model] + usage if model in self.by_model else usage
        self.total += usage

    def add_all(self, usage_by_model: Mapping[str, Usage]) -> Self:
        for model, usage in usage_by_model.items():
            self.add(model, usage)
        return self


@dataclass(frozen=True, slots=True)
class QuotaWindow(Record):
    """One of a subscription's limits: how much of it is used, and when it starts afresh."""

    used_percent: float
    window_minutes: int
    resets_at: float | None = None  # Unix seconds
    name: str | None = None  # set when the limit is for one family of models

    @property
    def label(self) -> str:
        """Named by its length, because plans differ in which window comes first."""
        minutes = self.window_minutes
        if minutes == 7 * 1440:
            length = "weekly"
        elif minutes % 1440 == 0:
            length = f"{minutes // 1440}-day"
        else:
            length = f"{minutes // 60}-hour" if minutes % 60 == 0 else f"{minutes}-minute"
        return f"{self.name} {length}" if self.name else length


@dataclass(frozen=True, slots=True)
class Quota(Record):
    """The state of a subscription. It holds nothing that identifies the account."""

    windows: tuple[QuotaWindow, ...] = ()
    plan: str | None = None
    credits: str | None = None
