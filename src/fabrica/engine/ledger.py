"""What a run has spent, by model."""

from fabrica.core.events import UsageEvent
from fabrica.core.ports import ModelResponse
from fabrica.core.usage import Quota, Usage
from fabrica.engine.delegation import Scope


class Ledger:
    def __init__(self, scope: Scope) -> None:
        self.by_model: dict[str, Usage] = {}
        self.quota: Quota | None = None  # as last reported
        self._scope = scope
        self._total = Usage()
        self._unreported: list[tuple[str, Usage, bool]] = []

    def spend(self, response: ModelResponse) -> None:
        self._scope.spend(response.model, response.usage)
        self._unreported.append((response.model, response.usage, False))

    def report(self, step: int) -> list[UsageEvent]:
        """An event for each request since the last report: this run's own, and those of the agents below it."""
        while self._scope.unreported:
            self._unreported.append((*self._scope.unreported.pop(0), True))
        events = []
        for model, usage, delegated in self._unreported:
            self.by_model[model] = self.by_model[model] + usage if model in self.by_model else usage
            self._total += usage
            events.append(
                UsageEvent(
                    step=step, model=model, usage=usage, total=self._total, quota=self.quota, delegated=delegated
                )
            )
        self._unreported.clear()
        return events
