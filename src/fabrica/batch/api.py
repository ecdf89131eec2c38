"""Batches from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypedDict, Unpack

from fabrica.agent.facade import Agent
from fabrica.batch.attempt import Answerer
from fabrica.batch.batch import DEFAULT_CONCURRENCY, Executor, OnProgress, RunOptions, execute
from fabrica.batch.identity import Identity
from fabrica.batch.local import LocalExecutor
from fabrica.batch.report import BatchReport
from fabrica.batch.tables.attachments import Attachments
from fabrica.batch.tables.rows import Rows, Source
from fabrica.batch.tables.template import Template
from fabrica.batch.temporal.server import Temporal
from fabrica.core import threads
from fabrica.core.errors import FabricaError, InputError
from fabrica.system.settings import load_settings

_RUN_OPTIONS = {field.name for field in fields(RunOptions)}


class InputOptions(TypedDict, total=False):
    """The keyword arguments that say how to read the rows."""

    prompt: str | None
    skip_empty: bool
    sheet: str | None
    encoding: str | None
    attach: str | Sequence[str]
    workspace: str | os.PathLike[str]


class BatchOptions(InputOptions, total=False):
    """The keyword arguments of `run_batch`, which describes each."""

    concurrency: int
    restart: bool
    keep_finished: bool
    on_progress: OnProgress | None
    limit: int | None
    sample: int | None
    seed: int
    reuse_equal: bool
    max_credits: float | None


async def run_batch(
    agent: Agent[Any] | Temporal,
    rows: Source,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """Run one agent over many rows, and save each result as it arrives. Calling it again resumes.

    Args:
        agent: An `Agent` without a session, or the `Temporal` server whose workers answer.
        rows: The path of an input file, a frame of pandas, polars or PyArrow, or any iterable of prompts, dicts,
            messages or lists of messages.
        output: The file for the results: `.csv`, `.tsv`, `.xlsx`, `.parquet`, or else JSON Lines. Progress is kept
            beside it, in `OUTPUT.checkpoint`. Without it, read the report's `rows()` or `to_frame()`; progress is
            then kept in Fabrica's data folder, until every row has succeeded.
        prompt: A prompt with `{column}` placeholders. Without it, each row needs a `prompt` column.
        concurrency: The most rows that run at once.
        restart: Drop the earlier results, and run every row.
        keep_finished: Keep the finished rows although the agent has changed.
        on_progress: Called with a `BatchReport` four times a second.
        limit: Run only the first rows, to try a prompt. A later call without it reuses their results.
        skip_empty: Skip a row whose prompt's cells are all empty, instead of refusing the input.
        sheet: The sheet of a workbook. The default is the first that has the prompt's columns.
        encoding: The encoding of a text file that is not UTF-8, such as "cp1252".
        attach: Columns that hold the path of an image or a PDF to send with the prompt.
        workspace: The folder that those paths start from, and are confined to. The default is the current one.
        sample: Run only this many random rows. A later call without it reuses their results.
        seed: Chooses another sample.
        reuse_equal: Pay once for rows whose prompts and attachments are the same.
        max_credits: Stop when the job has cost this much over all its runs. The default is the agent's own cap.

    Returns:
        A `BatchReport`. It tells of failed rows and of a stop; only a batch that cannot start or save raises.

    Example:
        report = await run_batch(Agent("Translate into French."), ["Hello", "Goodbye"], "french.jsonl")
    """
    if unknown := options.keys() - BatchOptions.__optional_keys__:
        raise TypeError(f"run_batch() got an unexpected keyword argument {min(unknown)!r}")
    concurrency = options.get("concurrency", DEFAULT_CONCURRENCY)
    plan = RunOptions(**{key: value for key, value in options.items() if key in _RUN_OPTIONS})  # type: ignore[arg-type]
    if plan.sample and options.get("limit"):
        raise InputError("`limit` takes the first rows and `sample` takes random ones. Give only one.")
    executor: Executor
    if isinstance(agent, Temporal):
        agent.require_sdk()
        from fabrica.batch.temporal.client import TemporalExecutor

        executor = TemporalExecutor(agent, {}, concurrency)
        identity = Identity({})
    elif isinstance(agent, Agent):
        executor = LocalExecutor(lambda _row: agent.run, concurrency)
        identity = Identity.of(agent)
        plan = replace(plan, max_credits=plan.max_credits or agent.max_credits)
    else:
        raise InputError(f"The first argument is an Agent or a Temporal, not {type(agent).__name__}.")
    source = rows_of(rows, options, options.get("limit"))
    return await execute(executor, source, output, identity, plan, options.get("on_progress"))


def rows_of(source: Source, options: InputOptions, limit: int | None = None) -> Rows:
    attach = options.get("attach") or ()
    return Rows(
        source,
        Template(options.get("prompt"), [attach] if isinstance(attach, str) else attach),
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        limit=limit,
        skip_empty=options.get("skip_empty", False),
        attachments=Attachments(options.get("workspace", "."), load_settings()) if attach else None,
    )


def run_batch_sync(
    agent: Agent[Any] | Temporal,
    rows: Source,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """`run_batch` for sync code, with the same arguments. It works in a notebook too.

    It reads `rows` and calls `on_progress` on another thread, so fetch the rows of a database cursor first.

    Example:
        report = run_batch_sync(agent, "reviews.csv", "moods.jsonl", prompt="Positive or negative? {text}")
    """
    return threads.run_sync(run_batch(agent, rows, output, **options))


async def serve_batches(agent: Agent[Any], temporal: Temporal, *, concurrency: int = DEFAULT_CONCURRENCY) -> None:
    """Be a Temporal worker that answers every row with `agent`, until cancelled.

    Args:
        agent: Answers the rows of every batch on the task queue, with its own model and tools.
        temporal: The server and the task queue to serve.
        concurrency: The most rows that this worker runs at once.

    Example:
        await serve_batches(Agent("Answer briefly."), Temporal("localhost:7233", task_queue="brief"))
    """
    if agent.max_credits:
        raise InputError("A cap on credits comes with each batch. Give `max_credits` to `run_batch`.")
    temporal.require_sdk()
    from fabrica.batch.temporal.worker import serve

    def answerer(job: Mapping[str, Any]) -> Answerer:
        if job:
            raise FabricaError(f"It has an agent of its own, so it cannot take: {', '.join(job)}.")
        return agent.run

    await serve(temporal, answerer, concurrency)
