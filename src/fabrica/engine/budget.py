"""How much a run may spend."""

import math
from dataclasses import dataclass

from fabrica.core.errors import FabricaError, InputError


@dataclass(frozen=True)
class Budget:
    max_steps: int
    max_tokens: int | None = None
    timeout: float | None = None  # seconds

    def __post_init__(self) -> None:
        require_positive(max_steps=self.max_steps, max_tokens=self.max_tokens, timeout=self.timeout)

    def check(self, steps: int, tokens: int) -> None:
        """Raise if there is no room for another request."""
        if steps >= self.max_steps:
            message = f"The run reached its limit of {self.max_steps} steps. Raise --max-steps (`max_steps=`)."
            raise FabricaError(message, code="max_steps")
        if self.max_tokens is not None and tokens >= self.max_tokens:
            message = f"The run used {tokens:,} tokens of {self.max_tokens:,}. Raise --max-tokens (`max_tokens=`)."
            raise FabricaError(message, code="max_tokens")

    def out_of_time(self) -> FabricaError:
        return FabricaError(
            f"The run timed out after {self.timeout:g} s. Raise --timeout (`timeout=`).", code="timeout"
        )


def require_positive(**limits: float | None) -> None:
    for name, limit in limits.items():
        if limit is not None and not 0 < limit < math.inf:
            raise InputError(f"{name} must be a number above 0, not {limit!r}.")
