"""A worker: it runs rows with its own login and tools, under one limiter."""

import asyncio
import json
import logging
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fabrica.batch.attempt import Answerer, attempt
from fabrica.batch.batch import cancel_all, require_concurrency
from fabrica.batch.limiter import Limiter
from fabrica.batch.local import allow_sockets
from fabrica.batch.report import Outcome
from fabrica.batch.temporal.payloads import CAP, decode_row, encode_result
from fabrica.batch.temporal.server import Temporal
from fabrica.batch.temporal.workflow import ACTIVITY, LegWorkflow
from fabrica.core.budget import Budget
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError

GRACE = timedelta(seconds=30)  # for the rows in flight when the worker is told to stop
_HEARTBEAT = timedelta(seconds=2)
_HANDOVER_SECONDS = 3
_CACHED_JOBS = 32

AnswererFor = Callable[[Mapping[str, Any]], Answerer]  # raises `FabricaError` to refuse the job


async def serve(
    temporal: Temporal, answerer_for: AnswererFor, concurrency: int, on_ready: Callable[[], object] | None = None
) -> None:
    """Until cancelled."""
    require_concurrency(concurrency)
    allow_sockets(concurrency)
    client, limiter = await temporal.connect(), Limiter(concurrency)
    rows: WeakSet[asyncio.Task[Any]] = WeakSet()

    @lru_cache(_CACHED_JOBS)  # a job's rows share one agent, what it knows of the quota, and one cache key
    def admit(job: str) -> tuple[Answerer, str]:
        return answerer_for(json.loads(job)), str(uuid.uuid4())

    @activity.defn(name=ACTIVITY)
    async def run_row(job: dict[str, Any], prompt: str) -> dict[str, Any]:
        rows.add(_this_task())
        heartbeats = asyncio.create_task(_beat(limiter))
        try:
            options, opening = decode_row(job, prompt)
            budget = Budget(max_credits=options.pop(CAP, None))
            lane: RunContext[None] = RunContext(parent=RunContext.current(), budget=budget)
            answerer, cache_key = admit(json.dumps(options))
            with lane.as_parent():
                outcome = await attempt(answerer, opening, limiter, cache_key)
        except FabricaError as error:
            outcome = Outcome("worker_refused", error=f"The worker {client.identity} refused the batch. {error}")
        except asyncio.CancelledError:  # as a plain cancellation, the SDK would log it with a traceback
            raise ApplicationError("The row was interrupted.", category=ApplicationErrorCategory.BENIGN) from None
        finally:
            await cancel_all(heartbeats)
        logging.getLogger("fabrica").debug("Row %s: %s", activity.info().activity_id, outcome.error or outcome.status)
        return encode_result(outcome, limiter.quota)

    worker = Worker(
        client,
        task_queue=temporal.task_queue,
        workflows=[LegWorkflow],
        activities=[run_row],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=concurrency,
        max_cached_workflows=max(100, 2 * concurrency),
        max_heartbeat_throttle_interval=_HEARTBEAT,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
        graceful_shutdown_timeout=GRACE,
    )
    running = asyncio.create_task(worker.run())
    if on_ready:
        on_ready()
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await _shut_down(worker, rows)
        raise
    except RuntimeError as error:
        raise temporal.failure(error.__cause__ or error, "Check the server, and start the worker again.") from None


async def _shut_down(worker: Worker, rows: Iterable[asyncio.Task[Any]]) -> None:
    """Let the rows finish, unless cancelled again. Then the server is told, so that they move on at once."""
    stopping = asyncio.create_task(worker.shutdown())
    if _this_task().cancelling() < 2:  # two cancellations in quick succession arrive as one
        with suppress(asyncio.CancelledError):
            await asyncio.wait([stopping])
    for row in rows:
        row.cancel()
    await asyncio.wait([stopping], timeout=_HANDOVER_SECONDS)


def _this_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task
    return task


async def _beat(limiter: Limiter) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT.total_seconds())
        activity.heartbeat(limiter.paused_until)
