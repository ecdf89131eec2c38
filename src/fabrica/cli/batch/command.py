"""`fabrica batch`."""

import asyncio

import click

from fabrica.app.batch_job import WORKER_KEYS, BatchJob
from fabrica.app.spec import AgentSpec
from fabrica.app.wording import credits_text
from fabrica.batch.batch import RunOptions, execute
from fabrica.batch.preview import preview
from fabrica.batch.report import BatchReport
from fabrica.batch.tables.rows import Rows
from fabrica.batch.temporal.server import Temporal
from fabrica.cli.agent_options import agent_options
from fabrica.cli.batch.options import (
    Input,
    allow_tool_option,
    concurrency_option,
    input_options,
    refuse,
    require_approvals,
    share_mcp_option,
    temporal_options,
)
from fabrica.cli.batch.progress import cost, duration, projected_cost, showing_progress
from fabrica.cli.options import given_flags, json_option, model_options
from fabrica.cli.output import fail, note, print_json, report_usage, say
from fabrica.core.text import clip
from fabrica.models.providers import quota_refusal
from fabrica.system.settings import Settings

_OF_THE_WORKER = {*WORKER_KEYS, "provider", "base_url", "allow_tools", "trace_content", "share_mcp"}
_OF_THE_MANIFEST = ["instructions", "output_schema", "skills", "resources", "skills_on_demand", "tools", "max_steps"]
_NOT_FOR_A_TEAM = ["max_tokens", "trace", "trace_content", "attach", "mcp_tools", "share_mcp"]
_ON_TEMPORAL = "attach, or add --cancel to end the batch, which goes on meanwhile"
_PREVIEW_ROWS = 3
_PREVIEW_CHARS = 2000


@click.command("batch")
@click.option(
    "--output", "-o", metavar="FILE", help="Where the results go: .xlsx, .csv, .tsv, .parquet, or else JSON Lines."
)
@input_options
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Run only the first N rows, as a trial.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Run only N random rows, as a trial.")
@click.option("--reuse-equal", is_flag=True, help="Pay once for rows with the same prompt.")
@click.option("--dry-run", is_flag=True, help="Check the input, and show the first prompts and the row count.")
@concurrency_option
@click.option("--restart", is_flag=True, help="Drop the earlier results, and run every row.")
@click.option("--keep-finished", is_flag=True, help="Keep the finished rows although the agent has changed.")
@json_option
@model_options
@agent_options
@share_mcp_option
@click.option("--fabric-agent", metavar="[PACKAGE/]NAME", help="Run this fabric agent on each row.")
@allow_tool_option
@temporal_options
@click.option("--detach", is_flag=True, help="Send the batch to Temporal, and do not wait.")
@click.option("--cancel", is_flag=True, help="End the batch on Temporal, and collect what is finished.")
def command(
    given: Input,
    output: str | None,
    limit: int | None,
    sample: int | None,
    reuse_equal: bool,
    dry_run: bool,
    concurrency: int,
    restart: bool,
    keep_finished: bool,
    as_json: bool,
    settings: Settings,
    spec: AgentSpec,
    share_mcp: bool,
    fabric_agent: str | None,
    allow_tools: tuple[str, ...],
    temporal: Temporal | None,
    detach: bool,
    cancel: bool,
) -> None:
    """Run one agent over every row of a workbook, a CSV file or a JSON file. Run it again to resume.

    \b
      fabrica batch reviews.xlsx -p "Sum up in one line: {text}" --dry-run
      fabrica batch reviews.xlsx -p "Sum up in one line: {text}" -o results.xlsx --sample 20
      fabrica batch receipts.csv -p "What is the total?" --attach scan -o totals.csv
      fabrica batch prompts.jsonl -o results.jsonl --temporal localhost:7233
    """
    job = BatchJob(spec, settings, (fabric_agent,) if fabric_agent else (), allow_tools)
    if output is None and not dry_run:
        raise click.UsageError("Missing option '--output' / '-o'. To only look at the prompts, add --dry-run.")
    _check_flags(job, given, temporal, restart=restart, cancel=cancel)
    if sample:
        refuse(["limit"], "takes the first rows, and --sample takes random ones. Give only one.")
    else:
        refuse(["seed"], "needs --sample N.")
    options = RunOptions(restart, keep_finished, sample, given.seed, reuse_equal, spec.max_credits)
    rows = given.rows(job.template(given.prompt, given.attach), job, limit)
    if dry_run or output is None:
        _show_preview(rows, limit or _PREVIEW_ROWS, options, as_json=as_json)
        return
    if share_mcp:
        job = job.sharing_mcp()
    identity = None if cancel else job.identity()
    executor = job.executor(temporal, concurrency, detach=detach, cancel=cancel)
    with showing_progress(_ON_TEMPORAL if temporal else "resume") as show:
        report = asyncio.run(job.closing(execute(executor, rows, output, identity, options, show)))
    _summarise(report, output, as_json=as_json)
    if not cancel:
        _advise(report, given_flags(["limit", "sample"]), can_wait=not quota_refusal(settings))


def _check_flags(job: BatchJob, given: Input, temporal: Temporal | None, *, restart: bool, cancel: bool) -> None:
    if restart:
        refuse(["keep_finished"], "does not go with --restart, which drops the finished rows.")
    if cancel:
        refuse(["detach", "restart", "dry_run"], "does not go with --cancel.")
    if job.fabric_agents:
        refuse(_OF_THE_MANIFEST, "does not go with --fabric-agent, whose manifest decides that.")
        refuse(_NOT_FOR_A_TEAM, "does not go with --fabric-agent.")
    else:
        refuse(["allow_tools"], "needs --fabric-agent. For other agents, see --tools.")
    if temporal:
        read_here = {"workspace"} if given.attach else set()
        refuse(_OF_THE_WORKER - read_here, "does not travel to Temporal. Give it to `fabrica worker`.")
        refuse(["skills_on_demand"], "reads files that a worker lacks. Without it, the skills travel as text.")
    else:
        refuse(["detach"], "needs --temporal ADDRESS.")
        require_approvals(job.spec)


def _show_preview(rows: Rows, count: int, options: RunOptions, *, as_json: bool) -> None:
    first, total, skipped = asyncio.run(preview(rows, count, options))
    if as_json:
        prompts = [{"line": row.line, "prompt": row.prompt, "attachments": row.attachments} for row in first]
        print_json({"status": "dry_run", "total": total, "skipped": skipped, "prompts": prompts})
        return
    for row in first:
        attached = "".join(f"\n[attached: {path}]" for path in row.attachments)
        say(f"--- {rows.unit} {row.line} ---\n{clip(row.prompt, _PREVIEW_CHARS)}{attached}")
    left_out = f", {skipped:,} of them skipped" if skipped else ""
    say(f"\n{rows.name} has {total:,} row{'s' * (total > 1)}{left_out}. Nothing was sent or written.")


def _summarise(report: BatchReport, output: str, *, as_json: bool) -> None:
    if as_json:
        print_json({**report.model_dump(), "models": list(report.usage_by_model)})
    counts = [f"{report.succeeded:,} succeeded" + (f" ({report.reused:,} of them earlier)" if report.reused else "")]
    counts += [f"{count:,} {name}" for name in ("failed", "pending", "skipped") if (count := getattr(report, name))]
    note(f"{output}: {', '.join(counts)}. {cost(report.usage)} in {duration(report.seconds)}.")
    if report.total_credits and report.total_credits != report.usage.credits:
        note(f"The job has used {credits_text(report.total_credits)} over all its runs.")
    if rest := report.projection:
        note(f"Projection for the other {rest.rows:,}: about {projected_cost(rest)}, in {duration(rest.seconds)}.")
    report_usage(report.usage_by_model)


def _advise(report: BatchReport, trial_flags: set[str], *, can_wait: bool) -> None:
    if report.status == "detached":
        note("The batch is on Temporal. Run the same command without --detach to attach.")
    elif report.status != "success":
        again = "retry them" if report.status == "rows_failed" else "go on"
        waiting = ", or add --wait-for-quota" if can_wait and report.status.startswith("quota_") else ""
        fail(f"{report.error}\nRun the same command to {again}{waiting}.")
    elif trial_flags and report.skipped:
        note(f"Run the same command without --{min(trial_flags)} for the rest. These rows will not be paid for again.")
