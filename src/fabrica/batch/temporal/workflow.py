"""What runs on Temporal.

A batch is dealt into as many lanes as rows may run at once. A lane is a chain of legs. A leg is a workflow that waits
for its turn, runs a few rows one after another, and passes the turn on. So no history grows with the batch, and the
batch needs no client once its legs are sent. A cap on credits is shared out among the lanes, and what is left of a
share goes on with the turn.

The names and the order of the steps here are a stored format: a change needs new names, or it breaks batches that are
under way.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from fabrica.batch.temporal.payloads import CAP, Leg, credits_in

WORKFLOW, ACTIVITY, TURN = "fabrica.leg.v1", "fabrica.row.v1", "turn"
# Temporal refuses a payload over 2 MiB and ends a history at 50 MiB or 51,200 events. These keep well inside.
MAX_LEG_ROWS = 32
MAX_LEG_BYTES = 1_800_000
MAX_HISTORY_BYTES = 40_000_000
MAX_ATTEMPTS = 5  # a row that kills its worker must not go on to kill them all for ever
HEARTBEAT_TIMEOUT = timedelta(seconds=15)
_LONGEST_RUN = timedelta(days=35)  # a row may sit out a quota window


@workflow.defn(name=WORKFLOW, sandboxed=False)
class LegWorkflow:
    def __init__(self) -> None:
        self._go: bool | None = None
        self._credits: float | None = None  # what the lane may still spend

    @workflow.signal(name=TURN)
    def turn(self, go: bool, credits: float | None = None) -> None:
        """True starts the leg. False stops it, and the rest of its lane, before the next row."""
        self._go = go and self._go is not False
        if credits is not None:
            self._credits = credits

    @workflow.run
    async def run(self, leg: Leg) -> None:
        await workflow.wait_condition(lambda: self._go is not None)
        job = leg["job"]
        if self._credits is None:
            self._credits = job.get(CAP)
        for key, prompt in leg["rows"]:
            if not self._go:
                break
            if self._credits is not None:
                job = {**job, CAP: self._credits}
            try:
                result = await workflow.execute_activity(
                    ACTIVITY,
                    args=[job, prompt],
                    activity_id=key,
                    start_to_close_timeout=_LONGEST_RUN,
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=RetryPolicy(maximum_attempts=MAX_ATTEMPTS),
                )
                self.turn(not result["stop"])
                if self._credits is not None:
                    cost = credits_in(result)
                    left = self._credits - cost
                    self.turn(left > cost, left)  # a row that is cut short is paid for in vain
            except ActivityError:  # the client reads it from the history, as it does the results
                if workflow.cancellation_reason() is not None:
                    raise
        if leg["next"]:
            turn = [self._go] if self._credits is None else [self._go, self._credits]
            with suppress(FailureError):  # someone has ended it
                await workflow.get_external_workflow_handle(leg["next"]).signal(TURN, args=turn)
