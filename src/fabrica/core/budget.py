"""How much a run may spend."""

import asyncio
import math
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from fabrica.core.errors import ConfigurationError, FabricaError, InputError
from fabrica.core.usage import Usage

T = TypeVar("T")
DEFAULT_MAX_STEPS = 128


@dataclass(frozen=True)
class Budget:
    """The most steps, tokens, seconds and credits that a run may use. None means no limit."""

    max_steps: int = DEFAULT_MAX_STEPS
    max_tokens: int | None = None
    timeout: float | None = None
    max_credits: float | None = None

    def __post_init__(self) -> None:
        require_positive(max_steps=self.max_steps or 0, max_tokens=self.max_tokens)
        require_positive(timeout=self.timeout, max_credits=self.max_credits)

    def check_steps(self, steps: int) -> None:
        """Raise if there is no room for another request."""
        if steps >= self.max_steps:
            message = f"The run reached its step limit of {self.max_steps}. Raise --max-steps (`max_steps=`)."
            raise FabricaError(message, code="max_steps")

    def check_usage(self, usage: Usage) -> None:
        """Raise if the tokens or the credits are spent."""
        if self.max_tokens is not None and usage.total_tokens >= self.max_tokens:
            message = f"The run used {usage.total_tokens:,} tokens of {self.max_tokens:,}."
            raise FabricaError(f"{message} Raise --max-tokens (`max_tokens=`).", code="max_tokens")
        if self.max_credits is None or not usage.total_tokens:
            return
        if usage.credits is None:
            raise no_rate("The model that answered")
        if usage.credits >= self.max_credits:
            message = f"The run used about {round(usage.credits, 4):,} credits of {self.max_credits:,g}."
            raise FabricaError(f"{message} Raise --max-credits (`max_credits=`).", code="max_credits")

    def deadline(self) -> float | None:
        """For a run that starts now, on the event loop's clock."""
        return None if self.timeout is None else asyncio.get_running_loop().time() + self.timeout

    async def within(self, work: Awaitable[T], deadline: float | None) -> T:
        """Await `work`, and raise the budget's own error if the deadline comes first."""
        try:
            async with asyncio.timeout_at(deadline) as clock:
                return await work
        except TimeoutError:
            if clock.expired():
                raise self.out_of_time() from None
            raise

    def out_of_time(self) -> FabricaError:
        message = f"The run timed out after {self.timeout:g} s. Raise --timeout (`timeout=`)."
        return FabricaError(message, code="timeout")


def no_rate(model: str) -> ConfigurationError:
    return ConfigurationError(
        f"{model} has no rate in credits, so --max-credits (`max_credits=`) cannot hold. Give it one under [rates] in "
        "your config.toml, or use --max-tokens.",
        code="no_rate",
    )


def require_positive(**limits: float | None) -> None:
    for name, limit in limits.items():
        if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
            raise InputError(f"{name} must be a number above 0, not {limit!r}.")
