"""A batch from start to end: check it, have an executor run what is pending, and keep the output current."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from fabrica.batch.checkpoint import SUBMISSION, Checkpoint, checkpoint_path, open_checkpoint
from fabrica.batch.export import Export
from fabrica.batch.identity import Identity
from fabrica.batch.intake import Changes, Intake
from fabrica.batch.report import Answers, BatchReport, Outcome
from fabrica.batch.spending import Spending
from fabrica.batch.tables.output import Output
from fabrica.batch.tables.rows import Rows
from fabrica.batch.unnamed import adopt_evaluated, job_path, open_unnamed_checkpoint, was_evaluated
from fabrica.core.budget import require_positive
from fabrica.core.errors import InputError
from fabrica.core.usage import Quota, UsageTally
from fabrica.core.version import __version__

DEFAULT_CONCURRENCY = 8
MAX_CONCURRENCY = 1000
_PROGRESS_SECONDS = 0.25
_EXPORT_SECONDS = 30.0
_EXPORT_SHARE = 0.02  # of the time, at most, goes into rewriting a large output
# Later in a batch these are a passing outage or one bad row. Before any success, this many are a wrong address,
# command or option.
_FALSE_STARTS = {
    "network_error": 20,
    "mcp_failed": 20,
    "server_error": 20,
    "request_rejected": 5,
    "invalid_response": 5,
}
_NEVER_THE_ROW = ("network_error", "mcp_failed")
_RELEASE = "release"  # facts in the checkpoint
_WAS_RESTARTED = "was_restarted"

OnProgress = Callable[[BatchReport], object]


@dataclass(frozen=True)
class RunOptions:
    """How one run of a batch goes. `run_batch` describes each field."""

    restart: bool = False
    keep_finished: bool = False
    sample: int | None = None
    seed: int = 0
    reuse_equal: bool = False
    max_credits: float | None = None

    def __post_init__(self) -> None:
        if self.restart and self.keep_finished:
            raise InputError("`restart` drops the finished rows and `keep_finished` keeps them. Give only one.")
        if self.sample is not None and (not isinstance(self.sample, int) or self.sample < 1):
            raise InputError(f"The sample is a whole number of rows, at least 1, and not {self.sample!r}.")
        require_positive(max_credits=self.max_credits)


class Executor(Protocol):
    """Where rows run."""

    @property
    def limit(self) -> int: ...

    @property
    def quota(self) -> Quota | None: ...

    @property
    def paused_until(self) -> float | None: ...

    async def run(self, batch: "Batch") -> None:
        """Give `batch.record` an outcome for each pending row, until `batch.stop` is set."""


class Batch:
    def __init__(self, checkpoint: Checkpoint, rows: Rows, executor: Executor, max_credits: float | None) -> None:
        self.checkpoint = checkpoint
        self.rows = rows
        self.spending = Spending(checkpoint, max_credits)
        self.stop: Outcome | None = None
        self.total, self._succeeded, self._failed, self._skipped = checkpoint.counts()
        self._executor = executor
        self._reused = self._succeeded
        self._started = time.monotonic()
        self._usage = UsageTally()
        self._false_starts: Counter[str] = Counter()

    @property
    def pending(self) -> int:
        return self.total - self._succeeded - self._failed - self._skipped

    async def run(self, on_progress: OnProgress | None, export: Export | None = None) -> None:
        """Run the pending rows. Meanwhile report progress, put results on the disk, and keep the output current."""
        tasks = [asyncio.create_task(self._executor.run(self))]
        if export:
            tasks.append(asyncio.create_task(self._keep_current(export)))
        ended: set[asyncio.Task[None]] = set()
        try:
            while not ended:
                if on_progress:
                    on_progress(self.report())
                ended, _ = await asyncio.wait(tasks, timeout=_PROGRESS_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if not ended:  # closing the checkpoint syncs it too
                    self.checkpoint.sync()
            for task in ended:
                task.result()
        finally:
            await cancel_all(*tasks)

    async def _keep_current(self, export: Export) -> None:
        pause = _EXPORT_SECONDS
        exported = None
        while True:
            await asyncio.sleep(pause)
            if self.pending != exported:
                exported = self.pending
                started = time.monotonic()
                await export.write()
                pause = max(_EXPORT_SECONDS, (time.monotonic() - started) / _EXPORT_SHARE)

    def record(self, key: str, outcome: Outcome) -> None:
        """An outcome that stops the batch leaves its row pending."""
        if outcome.stops_the_batch:
            self.halt(outcome)
            return
        if not self.checkpoint.save(key, outcome):
            return  # Temporal's history was read a second time
        self.count_usage(outcome)
        if self._skipped and self.checkpoint.is_skipped(key):  # it went to Temporal without this run's limit
            self._skipped -= 1
        rows = 1 + self.checkpoint.copy_result(key)
        if outcome.status == "success":
            self._succeeded += rows
        else:
            self._failed += rows
            self._count_false_start(key, outcome)

    def halt(self, outcome: Outcome) -> None:
        """Stop for a cause that is not the row's."""
        self.count_usage(outcome)
        if not (self.stop and self.stop.stops_the_batch):  # it outranks a false start, which may be withdrawn
            self.stop = outcome

    def count_usage(self, outcome: Outcome) -> None:
        self._usage.add_all(outcome.usage_by_model)
        self.spending.update(self._usage.by_model)

    def reconsider(self) -> None:
        """Refusals come back sooner than answers. If a row in flight has succeeded since, they were no false start."""
        if self.stop and self.stop.status in _FALSE_STARTS and self._succeeded > self._reused:
            self.stop = None

    def _count_false_start(self, key: str, outcome: Outcome) -> None:
        if self.stop or self._succeeded > self._reused or outcome.status not in _FALSE_STARTS:
            return
        if outcome.status not in _NEVER_THE_ROW and self.checkpoint.has_failed_before(key):
            return  # or a few bad rows at the top would stop every run
        self._false_starts[outcome.status] += 1
        if self._false_starts[outcome.status] == _FALSE_STARTS[outcome.status]:
            error = f"The batch has stopped, since its first rows all failed. {outcome.error}"
            self.stop = Outcome(outcome.status, error=error)

    def report(self, status: str = "running", error: str | None = None) -> BatchReport:
        return BatchReport(
            status=status,
            error=error,
            total=self.total,
            succeeded=self._succeeded,
            failed=self._failed,
            pending=self.pending,
            reused=self._reused,
            seconds=round(time.monotonic() - self._started, 3),
            usage=self._usage.total,
            usage_by_model=dict(self._usage.by_model),
            quota=self._executor.quota,
            concurrency=self._executor.limit,
            paused_until=self._executor.paused_until,
            skipped=self._skipped,
            total_credits=self.spending.total or None,
        )

    def final_report(self) -> BatchReport:
        if self.stop and self.pending:
            return self.report(self.stop.status, self.stop.error)
        if failure := self.checkpoint.first_failure():
            error = f"{self._failed:,} of {self.total:,} rows failed. The first, id {failure[0]}: {failure[1]}"
            return self.report("rows_failed", error)
        return self.report("success")


async def execute(
    executor: Executor,
    rows: Rows,
    output_name: str | os.PathLike[str] | None,
    agent: Identity | None,
    options: RunOptions,
    on_progress: OnProgress | None = None,
) -> BatchReport:
    """Results that another `agent` made are not reused unasked. It is None for an executor that cancels the batch."""
    output = None if output_name is None else Output(output_name, rows.path, rows.frame)
    if output:
        opening = open_checkpoint(output.path)
    else:
        opening = open_unnamed_checkpoint(job_path("batches", [agent and agent.settings, rows.fingerprint()]))
    with opening as checkpoint:
        if output:
            output.sweep()
        if agent is None:
            await _begin_cancelling(checkpoint, rows, output)
        else:
            await _begin_round(checkpoint, rows, output, agent, options)
        batch = Batch(checkpoint, rows, executor, options.max_credits)
        export = Export(checkpoint, rows, output, agent.answer_fields if agent else ())
        try:
            await batch.run(on_progress, export if output else None)
        finally:
            results = await export.write()
        report = replace(batch.final_report(), _answers=Answers(results, rows.frame, agent and agent.output_type))
        if report.skipped or report.pending:
            report = replace(report, projection=checkpoint.project_rest(executor.limit))
        elif not output and report.status == "success":
            checkpoint.is_loaded = False  # so it is removed as it is closed
    if on_progress:
        on_progress(report)
    return report


def require_concurrency(concurrency: int) -> None:
    if not isinstance(concurrency, int) or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InputError(f"The concurrency is a whole number from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}.")


async def cancel_all(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _begin_cancelling(checkpoint: Checkpoint, rows: Rows, output: Output | None) -> None:
    assert output
    if not checkpoint.is_loaded:  # silence would pass for the end of a batch that runs on
        raise InputError(f"There is no batch to cancel at {output.name}. Give the --output that it began with.")
    await Intake(checkpoint, rows, keep_cells=output.is_table, max_shape=output.max_shape).load()


async def _begin_round(
    checkpoint: Checkpoint, rows: Rows, output: Output | None, agent: Identity, options: RunOptions
) -> None:
    restart = options.restart
    if output and not checkpoint.is_loaded and not restart and output.path.exists() and output.path.stat().st_size:
        raise InputError(
            f"{output.name} exists, and there is no {checkpoint_path(output.path).name} to resume it from. "
            "Choose another --output, or add --restart to replace it and keep a copy."
        )
    on_temporal = checkpoint.fact(SUBMISSION)
    if restart and on_temporal:
        raise InputError("This batch is still on Temporal. End it there with --cancel before you restart it.")
    if on_temporal or not (restart or options.keep_finished):
        agent.require_same(checkpoint)
    may_adopt = not (on_temporal or restart or checkpoint.fact(_WAS_RESTARTED)) and was_evaluated(rows)
    changes = await Intake(
        checkpoint,
        rows,
        keep_cells=output.is_table if output else rows.frame is None,
        keep_contents=options.reuse_equal or may_adopt,
        max_shape=output.max_shape if output else None,
    ).load()
    if restart:
        checkpoint.restart()
        checkpoint.set_fact(_WAS_RESTARTED, True)
    else:
        _warn_of_changes(changes, is_upgraded=checkpoint.fact(_RELEASE) != __version__)
    if not on_temporal:  # else the last round is not over
        checkpoint.forget_failures()
    if may_adopt:
        adopt_evaluated(checkpoint, rows, agent.digest)
    if options.sample:
        checkpoint.keep_sample(options.sample, options.seed)
    if options.reuse_equal:
        checkpoint.reuse_equal()
    agent.record(checkpoint)
    checkpoint.set_fact(_RELEASE, __version__)


def _warn_of_changes(changes: Changes, *, is_upgraded: bool) -> None:
    if not (changes.gone or (changes.same and changes.new)):
        return
    message = "The input has changed since the last run."
    if is_upgraded and changes.gone:
        message = (
            "The input has changed since the last run, or this version of Fabrica reads it differently, as it does "
            "merged cells and unusual column names. Such rows count as edited, and are paid for again."
        )
    counts = f"Rows the same: {changes.same:,}; new or edited: {changes.new:,}; gone or edited: {changes.gone:,}."
    logging.getLogger("fabrica").warning("%s %s", message, counts)
