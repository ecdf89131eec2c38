"""What a batch has cost over all its runs, and whether its cap has room for another row."""

import sys
from collections.abc import Mapping

from fabrica.batch.checkpoint import CREDITS, Checkpoint
from fabrica.batch.report import Outcome
from fabrica.core.usage import Usage


class Spending:
    """The total is kept apart from the rows' records, since a row that failed or was cut short was paid for too."""

    def __init__(self, checkpoint: Checkpoint, cap: float | None) -> None:
        self.cap = cap
        self._checkpoint = checkpoint
        self._earlier: float = checkpoint.fact(CREDITS) or 0.0
        self.total = self._earlier

    @property
    def left(self) -> float | None:
        return None if self.cap is None else self.cap - self.total

    def update(self, usage_by_model: Mapping[str, Usage]) -> None:
        """Save the total, given all that this run has spent so far."""
        total = round(self._earlier + sum(usage.credits or 0 for usage in usage_by_model.values()), 9)
        if total > self.total:
            self.total = total
            self._checkpoint.set_fact(CREDITS, total)

    def has_room(self, running: int, ended: int) -> bool:
        """Whether another row may start, if each running row costs what this run's ended rows did on average.

        The first row runs alone, because nothing is known of its cost.
        """
        if self.left is None:
            return True
        if running and not ended:
            return False
        in_flight = running * (self.total - self._earlier) / max(ended, 1)
        return in_flight < self.left

    def affordable_rows(self, answers: int) -> int | None:
        """How many more rows the cap pays for, if the total has bought `answers`. None without a cap or an answer."""
        if self.left is None or not answers:
            return None
        return int(self.left * answers / self.total) if self.total else sys.maxsize

    def stop(self) -> Outcome | None:
        """Why the batch must stop, once the cap is reached."""
        if self.left is None or self.left > 0:
            return None
        error = (
            f"The job has used about {round(self.total, 4):,} credits over all its runs, and its cap is {self.cap:,g}. "
            "Raise --max-credits (`max_credits=`)."
        )
        return Outcome("max_credits", error=error)
