"""Running rows in this process."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from fabrica.batch.attempt import Answerer, Prompt, attempt
from fabrica.batch.batch import Batch, cancel_all, require_concurrency
from fabrica.batch.checkpoint import SUBMISSION, Pending
from fabrica.batch.limiter import Limiter
from fabrica.batch.report import CANCELLED, Outcome
from fabrica.core.budget import Budget
from fabrica.core.context import RunContext
from fabrica.core.errors import InputError
from fabrica.core.threads import in_thread

_SPARE_FILES = 256


class LocalExecutor(Limiter):
    def __init__(self, answerer_for: Callable[[Pending], Answerer], concurrency: int) -> None:
        require_concurrency(concurrency)
        super().__init__(concurrency)
        self._answerer_for = answerer_for
        self._cache_key = str(uuid.uuid4())

    async def run(self, batch: Batch) -> None:
        if submission := batch.checkpoint.fact(SUBMISSION):
            raise InputError(
                f"This batch is still on Temporal, and its rows would be paid for twice. Attach with "
                f"--temporal {submission['address']}; to end it there, add --cancel too."
            )
        allow_sockets(self.ceiling)
        batch.stop = batch.spending.stop()
        if batch.stop:
            return
        budget = Budget(max_credits=batch.spending.left)  # which each request of each row is checked against
        job: RunContext[None] = RunContext(parent=RunContext.current(), budget=budget)
        try:
            with job.as_parent():
                await self._run_rows(batch, job)
        finally:
            batch.spending.update(job.usage_by_model)  # with the rows that were interrupted

    async def _run_rows(self, batch: Batch, job: RunContext[None]) -> None:
        running: set[asyncio.Task[None]] = set()
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()

        def has_room(started: int) -> bool:
            return len(running) < self.limit and batch.spending.has_room(len(running), started - len(running))

        async def collect_one() -> None:
            task = await ended.get()
            running.remove(task)
            task.result()  # a checkpoint that cannot be written ends the batch

        try:
            for started, row in enumerate(batch.checkpoint.pending()):
                while running and (batch.stop or not ended.empty() or not has_room(started)):
                    await collect_one()
                batch.reconsider()
                batch.stop = batch.stop or batch.spending.stop()
                if batch.stop:
                    break
                task = asyncio.create_task(self._run_row(batch, job, row))
                running.add(task)
                task.add_done_callback(ended.put_nowait)
            while running:
                self.outage.is_last_row = len(running) == 1
                await collect_one()
        finally:
            await cancel_all(*running)

    async def _run_row(self, batch: Batch, job: RunContext[None], row: Pending) -> None:
        prompt: Prompt = row.prompt
        if row.attachments:
            try:
                prompt = await in_thread(batch.rows.attachments.messages, row.prompt, row.attachments)
            except InputError as error:  # a file has gone since the input was checked
                batch.record(row.key, Outcome(error.code, error=str(error)))
                return
        outcome = await attempt(self._answerer_for(row), prompt, self, self._cache_key)
        batch.spending.update(job.usage_by_model)
        if outcome.status == "max_credits" and (stop := batch.spending.stop()):  # the job's cap, not the row's own
            batch.halt(replace(stop, usage_by_model=outcome.usage_by_model))
        else:
            batch.record(row.key, outcome)


class Abandonment(Limiter):
    """For a server that is gone: forget the rows that were sent there, so that they can run elsewhere."""

    async def run(self, batch: Batch) -> None:
        if submission := batch.checkpoint.fact(SUBMISSION):
            logging.getLogger("fabrica").warning(
                "The rows on %s are forgotten. If that server still runs, so do they.", submission["address"]
            )
            batch.checkpoint.set_fact(SUBMISSION, None)
        batch.stop = CANCELLED


def allow_sockets(count: int) -> None:
    """Each run holds a socket, and the usual soft limit on open files is 256 or 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * count + _SPARE_FILES
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
