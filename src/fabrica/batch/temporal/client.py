"""Sending a batch to Temporal, and reading its results from the histories, which needs no worker."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Literal

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from fabrica.batch.batch import Batch, cancel_all, require_concurrency
from fabrica.batch.checkpoint import SUBMISSION, Pending
from fabrica.batch.report import CANCELLED, Outcome
from fabrica.batch.temporal import workflow
from fabrica.batch.temporal.payloads import (
    CAP,
    MAX_RESULT_BYTES,
    MESSAGES_VERSION,
    Leg,
    Submission,
    decode_result,
    payload_size,
)
from fabrica.batch.temporal.server import Temporal
from fabrica.batch.temporal.workflow import TURN, WORKFLOW
from fabrica.core.errors import InputError
from fabrica.core.history import history_to_json
from fabrica.core.usage import Quota

_PARALLEL_CALLS = 16
_LOOK_SECONDS = 5.0  # of silence, before asking the server why
_ROW_OVERHEAD_BYTES = 64
_TRANSIENT = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.RESOURCE_EXHAUSTED)
_LOST = Outcome("worker_lost", error=f"{workflow.MAX_ATTEMPTS} workers in turn were lost while they ran this row.")
_FORGOTTEN = Outcome("temporal_error", error="Temporal has lost a part of the batch.")
_log = logging.getLogger("fabrica")

Mode = Literal["attach", "detach", "cancel"]


class TemporalExecutor:
    _client: Client
    _batch: Batch
    _submission: Submission

    def __init__(
        self,
        temporal: Temporal,
        job: Mapping[str, Any],
        concurrency: int,
        mode: Mode = "attach",
    ) -> None:
        require_concurrency(concurrency)
        self._temporal, self._job, self._mode = temporal, dict(job), mode
        self._concurrency = self.limit = concurrency
        self.quota: Quota | None = None
        self.paused_until: float | None = None
        self._heard_at = time.monotonic()
        self._warned: set[str] = set()

    async def run(self, batch: Batch) -> None:
        self._batch = batch
        try:
            await self._run(batch.checkpoint.fact(SUBMISSION))
        except RPCError as error:
            raise self._temporal.failure(error, "Nothing is lost: run this again.") from None

    async def _run(self, earlier: dict[str, Any] | None) -> None:
        batch, temporal = self._batch, self._temporal
        if earlier and (earlier["address"], earlier["namespace"]) != (temporal.address, temporal.namespace):
            raise InputError(
                f"This batch is on another server. Use: --temporal {earlier['address']} "
                f"--namespace {earlier['namespace']}"
            )
        if not earlier and not batch.pending:
            return
        self._client = await temporal.connect()
        if earlier:
            self._submission = Submission.decode(earlier)
            if self._mode == "cancel" or not self._submission.read:  # or the sending was cut short
                await self._terminate()
            else:
                await self._see_through(wait=self._mode == "attach" or not await self._is_running())
            if batch.stop and batch.stop.stops_the_batch:  # that may be long ago, so try again
                batch.stop = None
        if self._mode == "cancel":
            batch.stop = CANCELLED
        batch.stop = batch.stop or batch.spending.stop()
        while batch.pending and not batch.stop:
            before = (batch.pending, batch.spending.total)
            await self._send()
            await self._see_through(wait=self._mode == "attach")
            if batch.spending.cap is None or before == (batch.pending, batch.spending.total):
                batch.stop = batch.stop or _FORGOTTEN  # only counts if rows are left

    def _size_of_round(self) -> tuple[int, int]:
        """How many rows to send, and in how many lanes.

        Under a cap, each lane's share should pay for a row. An attached client sends what the lanes leave in further
        rounds, so it begins with one row, of which it learns the cost, and never sends far more than the cap allows.
        """
        rows = self._batch.pending
        lanes = self._concurrency
        affordable = self._batch.spending.affordable_rows(self._batch.report().succeeded)
        if affordable is not None:
            lanes = min(lanes, max(1, affordable))
        if self._mode == "attach" and self._batch.spending.cap is not None:
            rows = min(rows, 1 + 2 * (affordable or 0))
        return rows, min(lanes, rows)

    async def _send(self) -> None:
        """Nothing runs until every leg is there, and the checkpoint knows each leg before the server does."""
        if self._batch.checkpoint.has_attachments():
            self._job["version"] = MESSAGES_VERSION
        rows, lanes = self._size_of_round()
        if (left := self._batch.spending.left) is not None:
            self._job[CAP] = left / lanes
        self._submission = Submission(
            self._temporal.address, self._temporal.namespace, os.urandom(6).hex(), [0] * lanes
        )
        for lane, _, _ in self._legs(rows):  # which also finds a row that is too large, before anything is sent
            self._submission.legs[lane] += 1
        self._remember()
        await _in_parallel(self._start(*each) for each in self._legs(rows))
        self._submission.read = [0] * lanes
        self._remember()

    def _legs(self, rows: int) -> Iterator[tuple[int, int, Leg]]:
        """Deal that many pending rows round the lanes, and cut a lane wherever a leg is full."""
        lanes, job_bytes = len(self._submission.legs), payload_size(self._job)
        room = workflow.MAX_LEG_BYTES - job_bytes
        if room < workflow.MAX_LEG_BYTES // 10:
            raise InputError(f"The instructions and skills are {job_bytes:,} bytes, too much for Temporal. Cut them.")
        fitting = (workflow.MAX_HISTORY_BYTES - 2 * workflow.MAX_LEG_BYTES) // (job_bytes + MAX_RESULT_BYTES)
        legs = [Leg(job=self._job, rows=[], next=None) for _ in range(lanes)]
        numbers, sizes = [0] * lanes, [0] * lanes
        for at, row in enumerate(islice(self._batch.checkpoint.pending(), rows)):
            lane = at % lanes
            prompt = self._prompt(row)
            size = payload_size(prompt) + _ROW_OVERHEAD_BYTES
            if size > room:
                problem = f"the prompt is {size:,} bytes, and on Temporal the limit is {room:,}. Run it locally."
                raise self._batch.rows.error(row.line, problem)
            if len(legs[lane]["rows"]) == min(workflow.MAX_LEG_ROWS, fitting) or sizes[lane] + size > room:
                legs[lane]["next"] = self._submission.leg_id(lane, numbers[lane] + 1)
                yield lane, numbers[lane], legs[lane]
                legs[lane], numbers[lane], sizes[lane] = Leg(job=self._job, rows=[], next=None), numbers[lane] + 1, 0
            legs[lane]["rows"].append((row.key, prompt))
            sizes[lane] += size
        yield from zip(range(lanes), numbers, legs, strict=True)

    def _prompt(self, row: Pending) -> str:
        if "version" not in self._job:
            return row.prompt
        return history_to_json(self._batch.rows.attachments.messages(row.prompt, row.attachments))

    async def _start(self, lane: int, number: int, leg: Leg) -> None:
        leg_id = self._submission.leg_id(lane, number)
        await self._client.start_workflow(WORKFLOW, leg, id=leg_id, task_queue=self._temporal.task_queue)

    async def _is_running(self) -> bool:
        """A lane's last leg is the last to end."""
        for lane, legs in enumerate(self._submission.legs):
            with _if_there():
                if (await self._handle(lane, legs - 1).describe()).status is WorkflowExecutionStatus.RUNNING:
                    return True
        return False

    async def _see_through(self, *, wait: bool) -> None:
        lanes = range(len(self._submission.legs))
        self.limit = len(lanes)
        await _in_parallel(self._signal(lane, 0, go=True) for lane in lanes if not self._submission.read[lane])
        if not wait:
            self._batch.stop = Outcome("detached")
            return
        async with _beside(self._explain_silence()):
            await _in_parallel((self._follow(lane) for lane in lanes), len(lanes))
        self._batch.checkpoint.set_fact(SUBMISSION, None)

    async def _follow(self, lane: int) -> None:
        for number in self._submission.unread(lane):
            if not await _patiently(partial(self._read, lane, number)):
                await self._signal(lane, number + 1, go=False)  # the turn was not passed on
            self._submission.read[lane] = number + 1
            self._remember()

    async def _read(self, lane: int, number: int) -> bool:
        """Record a leg's results as they come. Return False if it was ended from outside."""
        keys: dict[int, str] = {}
        with _if_there():
            async for event in self._handle(lane, number).fetch_history_events(wait_new_event=True):
                if event.HasField("activity_task_scheduled_event_attributes"):
                    keys[event.event_id] = event.activity_task_scheduled_event_attributes.activity_id
                elif found := await self._outcome(event):
                    await self._record(keys[found[0]], found[1])
            if event.HasField("workflow_execution_completed_event_attributes"):
                return True
            if not self._batch.stop:
                self._batch.stop = CANCELLED
                await self._stop_lanes()
            return False
        if self._submission.read:
            self._warn("Temporal no longer has some rows: its retention has passed, or it has lost its database.")
        return True

    async def _outcome(self, event: HistoryEvent) -> tuple[int, Outcome] | None:
        """The event that scheduled a row, and how the row ended."""
        kind = event.WhichOneof("attributes") or ""
        details = getattr(event, kind, None) if kind.startswith("activity_task") else None
        if details is None:
            return None
        if "completed" in kind:
            (result,) = await self._client.data_converter.decode(details.result.payloads)
            outcome, quota = decode_result(result)
            self.quota = quota or self.quota
            return details.scheduled_event_id, outcome
        return (details.scheduled_event_id, _LOST) if "failed" in kind or "timed_out" in kind else None

    async def _record(self, key: str, outcome: Outcome) -> None:
        was_running = not self._batch.stop
        if outcome.status == "max_credits":  # its lane's share is spent, and the row stays pending
            self._batch.count_usage(outcome)
        else:
            self._batch.record(key, outcome)
        self._batch.stop = self._batch.stop or self._batch.spending.stop()
        self._heard_at, self.paused_until = time.monotonic(), None
        if was_running and self._batch.stop:
            await self._stop_lanes()

    async def _stop_lanes(self) -> None:
        """Sooner than each lane would find out by itself. The leg after the current one may just have begun."""
        await _in_parallel(self._signal(lane, number, go=False) for lane, number in self._unread(first=2))

    async def _terminate(self) -> None:
        async def end(lane: int, number: int) -> None:
            with _if_there():
                await self._handle(lane, number).terminate(reason="Cancelled by fabrica batch")

        await _in_parallel(end(*leg) for leg in self._unread())
        if self._submission.read:
            await _in_parallel(self._read(*leg) for leg in self._unread())
        self._batch.checkpoint.set_fact(SUBMISSION, None)

    async def _explain_silence(self) -> None:
        """Tell a queue with no worker from a worker that waits for its quota."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            leg = next(self._unread(first=1), None)
            if not leg or time.monotonic() - self._heard_at < _LOOK_SECONDS:
                continue
            try:
                state = (await self._handle(*leg).describe()).raw_description
            except RPCError:  # the lanes deal with it
                continue
            if state.workflow_execution_info.history_length <= 3:
                queue = state.workflow_execution_info.task_queue
                self._warn(f"No worker has taken the batch yet. Start `fabrica worker` on the task queue {queue!r}.")
            for row in state.pending_activities:
                beats = await self._client.data_converter.decode(row.heartbeat_details.payloads)
                self.paused_until = beats[0] if beats else None

    async def _signal(self, lane: int, number: int, *, go: bool) -> None:
        with _if_there():
            await self._handle(lane, number).signal(TURN, go)

    def _unread(self, first: int | None = None) -> Iterator[tuple[int, int]]:
        for lane in range(len(self._submission.legs)):
            yield from ((lane, number) for number in self._submission.unread(lane)[:first])

    def _handle(self, lane: int, number: int) -> WorkflowHandle[Any, Any]:
        return self._client.get_workflow_handle(self._submission.leg_id(lane, number))

    def _remember(self) -> None:
        self._batch.checkpoint.set_fact(SUBMISSION, self._submission.encode())

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)


async def _patiently(call: Callable[[], Awaitable[bool]]) -> bool:
    """A night's batch outlasts a restart of the server."""
    while True:
        try:
            return await call()
        except RPCError as error:
            if error.status not in _TRANSIENT:
                raise
        await asyncio.sleep(_LOOK_SECONDS)


@contextmanager
def _if_there() -> Iterator[None]:
    """A workflow that has ended takes no signal, and one past its retention is gone."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        await cancel_all(task)


async def _in_parallel(calls: Iterable[Awaitable[object]], at_once: int = _PARALLEL_CALLS) -> None:
    """`calls` is consumed only as fast as they finish. The first failure ends them all."""
    queue = iter(calls)

    async def take_turns() -> None:
        for call in queue:
            await call

    tasks = [asyncio.create_task(take_turns()) for _ in range(at_once)]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_all(*tasks)
