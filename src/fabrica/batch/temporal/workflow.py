"""What runs on Temporal, and what travels there.

A batch is dealt into as many lanes as rows may run at once. A lane is a chain of legs. A leg is a workflow that waits
for its turn, runs a few rows one after another, and passes the turn on. So no history grows with the batch, and the
batch needs no client once its legs are sent.

The names and payloads here are a stored format: a change needs new names, or it breaks batches that are under way.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from fabrica.batch.report import Outcome
from fabrica.core.usage import Quota, QuotaWindow, Usage

WORKFLOW, ACTIVITY, TURN = "fabrica.leg.v1", "fabrica.row.v1", "turn"
# Temporal refuses a payload over 2 MiB and ends a history at 50 MiB or 51,200 events. These keep well inside.
MAX_LEG_ROWS = 32
MAX_LEG_BYTES = 1_800_000
MAX_RESULT_BYTES = 1_000_000
MAX_HISTORY_BYTES = 40_000_000
MAX_ATTEMPTS = 5  # a row that kills its worker must not go on to kill them all for ever
HEARTBEAT_TIMEOUT = timedelta(seconds=15)
_LONGEST_RUN = timedelta(days=35)  # a row may sit out a quota window


@dataclass
class Leg:
    job: dict[str, Any]  # what the batch asks of the agent; never a credential, a path or a command
    rows: list[tuple[str, str]]  # key and prompt
    next: str | None = None  # the workflow that follows in this lane


@workflow.defn(name=WORKFLOW, sandboxed=False)
class LegWorkflow:
    def __init__(self) -> None:
        self._go: bool | None = None

    @workflow.signal(name=TURN)
    def turn(self, go: bool) -> None:
        """True starts the leg. False stops it, and the rest of its lane, before the next row."""
        self._go = go and self._go is not False

    @workflow.run
    async def run(self, leg: Leg) -> None:
        await workflow.wait_condition(lambda: self._go is not None)
        for key, prompt in leg.rows:
            if not self._go:
                break
            try:
                result = await workflow.execute_activity(
                    ACTIVITY,
                    args=[leg.job, prompt],
                    activity_id=key,
                    start_to_close_timeout=_LONGEST_RUN,
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=RetryPolicy(maximum_attempts=MAX_ATTEMPTS),
                )
                self.turn(not result["stop"])
            except ActivityError:  # the client reads it from the history, as it does the results
                if workflow.cancellation_reason() is not None:
                    raise
        if leg.next:
            with suppress(FailureError):  # someone has ended it
                await workflow.get_external_workflow_handle(leg.next).signal(TURN, self._go)


def payload_size(value: object) -> int:
    return len(json.dumps(value))


def encode_result(outcome: Outcome, quota: Quota | None) -> dict[str, Any]:
    result = {**asdict(outcome), "stop": outcome.stops_the_batch, "quota": quota and asdict(quota)}
    if outcome.output == outcome.output_text:
        del result["output"]
    if (size := payload_size(result)) > MAX_RESULT_BYTES:
        error = (
            f"The result is {size:,} bytes, and on Temporal the limit is {MAX_RESULT_BYTES:,}. Run this row locally."
        )
        return encode_result(Outcome("result_too_large", error=error, usage_by_model=outcome.usage_by_model), quota)
    return result


def decode_result(result: dict[str, Any]) -> tuple[Outcome, Quota | None]:
    usage = {model: Usage(**counts) for model, counts in result["usage_by_model"].items()}
    text, quota = result["output_text"], result["quota"]
    return (
        Outcome(result["status"], text, result.get("output", text), result["error"], usage),
        quota and Quota(**quota | {"windows": tuple(QuotaWindow(**window) for window in quota["windows"])}),
    )
