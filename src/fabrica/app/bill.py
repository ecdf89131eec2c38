"""What a conversation has spent, and what it may still spend."""

from collections.abc import Mapping

from fabrica.app.updates import Notice
from fabrica.app.wording import cached_share, counted, credits_text
from fabrica.core.errors import FabricaError
from fabrica.core.usage import Usage, UsageTally


class Bill:
    """It covers every turn and command of a conversation, across its sessions, and so does `max_credits`."""

    def __init__(self, max_credits: float | None) -> None:
        self.usage = UsageTally()
        self._max_credits = max_credits
        self._unreported = Usage()
        self._has_shown_credits = False

    def add(self, usage_by_model: Mapping[str, Usage]) -> None:
        self.usage.add_all(usage_by_model)
        self._unreported = sum(usage_by_model.values(), self._unreported)

    def report(self) -> list[Notice]:
        """What has been spent since the last call, if anything."""
        usage = self._unreported
        self._unreported = Usage()
        if not usage.total_tokens:
            return []
        cost = f"{usage.total_tokens:,} tokens"
        if usage.credits is not None:
            cost = credits_text(usage.credits) + ("" if self._has_shown_credits else " (an estimate)")
            self._has_shown_credits = True
        return [Notice(f"\n{cost} · {cached_share(usage)} cached · {counted(usage.requests, 'request')}")]

    def credits_left(self) -> float | None:
        """None if there is no cap. Raises if it is spent."""
        cap = self._max_credits
        if cap is None:
            return None
        left = cap - (self.usage.total.credits or 0)
        if left <= 0:
            message = f"This conversation has spent its {credits_text(cap)}. Come back with a higher --max-credits."
            raise FabricaError(message, code="max_credits")
        return left
