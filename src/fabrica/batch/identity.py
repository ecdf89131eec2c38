"""Telling whether the agent has changed since a batch's last run, so that its answers are not mixed unasked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from fabrica.batch.checkpoint import SUBMISSION, Checkpoint, digest, one_line
from fabrica.core.errors import FabricaError
from fabrica.system.settings import Settings

_DIGESTS = "agent"  # facts in the checkpoint
_IS_WHOLE = "agent_is_whole"


@dataclass(frozen=True)
class Identity:
    """What shapes an answer. A setting at its default is empty, so a new default changes no batch's identity."""

    settings: Mapping[str, Any]
    unrecorded: Collection[str] = ()  # those that this kind of caller left out of a checkpoint in the first release
    output_type: object = None  # which the schema among the settings was made from

    @property
    def answer_fields(self) -> list[str]:
        schema = self.settings.get("output_schema") or {}
        properties = schema.get("properties")
        return list(properties) if isinstance(properties, Mapping) else []

    @property
    def digest(self) -> str:
        return digest("", one_line(sorted(self._digests().items())))

    def record(self, checkpoint: Checkpoint) -> None:
        checkpoint.set_fact(_DIGESTS, self._digests())
        checkpoint.set_fact(_IS_WHOLE, True)

    def require_same(self, checkpoint: Checkpoint) -> None:
        changed = ", ".join(self._changes(checkpoint))
        if not changed:
            return
        if checkpoint.fact(SUBMISSION):
            fix = "The batch is still on Temporal with the old one. Attach as you started it, or end it with --cancel."
        elif checkpoint.has_successes():
            fix = "Add --restart to run every row again, or --keep-finished to run only the rest."
        else:
            return
        raise FabricaError(f"The agent has changed since the last run ({changed}). {fix}", code="agent_changed")

    def _changes(self, checkpoint: Checkpoint) -> list[str]:
        before = checkpoint.fact(_DIGESTS) or {}
        now = self._digests()
        if not checkpoint.fact(_IS_WHOLE):
            now = {name: value for name, value in now.items() if name in before or name not in self.unrecorded}
        return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))

    def _digests(self) -> dict[str, str]:
        chosen = {name: value for name, value in self.settings.items() if value}
        if chosen.get("provider") == Settings.provider:  # the default, which has never been recorded
            del chosen["provider"]
        return {name: digest(name, one_line(value)) for name, value in chosen.items()}
