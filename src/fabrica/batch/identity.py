"""Telling whether the agent has changed since a batch's last run, so that its answers are not mixed unasked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fabrica.agent.facade import Agent
from fabrica.batch.checkpoint import SUBMISSION, Checkpoint, digest, one_line
from fabrica.core.errors import FabricaError
from fabrica.models.providers import load_model
from fabrica.system.settings import Settings

_DIGESTS = "agent"  # facts in the checkpoint
_IS_WHOLE = "agent_is_whole"
_DEFAULT_MODEL = "default_model"


@dataclass(frozen=True)
class Identity:
    """What shapes an answer. A setting at its default is empty, so a new setting changes no batch's identity."""

    settings: Mapping[str, Any]
    unrecorded: Collection[str] = ()  # those that this kind of caller left out of a checkpoint in the first release
    output_type: object = None  # which the schema among the settings was made from
    default_model: str | None = None  # the one that answers today, if the settings name none
    setup: object = None  # what else tells one candidate's answers from another's; a batch goes on if it changes

    @classmethod
    def of(cls, agent: Agent[Any]) -> Self:
        described = agent.describe()
        default_model = None if described["model"] else load_model().name
        return cls(described, described.keys() - {"instructions"}, agent.output_type, default_model)

    @property
    def answer_fields(self) -> list[str]:
        schema = self.settings.get("output_schema") or {}
        properties = schema.get("properties")
        return list(properties) if isinstance(properties, Mapping) else []

    @property
    def digest(self) -> str:
        """What an evaluation keeps this agent's answers under."""
        return digest(self.default_model or "", one_line([sorted(self._digests().items()), self.setup]))

    def record(self, checkpoint: Checkpoint) -> None:
        checkpoint.set_fact(_DIGESTS, self._digests())
        checkpoint.set_fact(_IS_WHOLE, True)
        checkpoint.set_fact(_DEFAULT_MODEL, self.default_model)

    def require_same(self, checkpoint: Checkpoint) -> None:
        changed = ", ".join(self._changes(checkpoint)) or self._new_default(checkpoint)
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

    def _new_default(self, checkpoint: Checkpoint) -> str | None:
        """An upgrade can change the default model. One that replaced it during the last run is no news."""
        before = checkpoint.fact(_DEFAULT_MODEL)
        now = self.default_model
        if before and now and before != now and not checkpoint.has_answer_of(now):
            return f"the default model was {before}, and is now {now}"
        return None

    def _digests(self) -> dict[str, str]:
        chosen = {name: value for name, value in self.settings.items() if value}
        if chosen.get("provider") == Settings.provider:  # the default, which has never been recorded
            del chosen["provider"]
        return {name: digest(name, one_line(value)) for name, value in chosen.items()}
