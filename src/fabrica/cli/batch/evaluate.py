"""`fabrica eval`."""

import asyncio
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fabrica.app.batch_job import BatchJob
from fabrica.app.spec import AgentSpec
from fabrica.app.wording import counted
from fabrica.batch.evaluation.report import CandidateReport, Evaluation, by_cost
from fabrica.batch.evaluation.run import DEFAULT_SAMPLE, DEFAULT_TOLERANCE, MAX_SAMPLE, Evaluator, Plan, split_effort
from fabrica.cli.agent_options import agent_options
from fabrica.cli.batch.options import Input, concurrency_option, input_options, refuse, require_approvals
from fabrica.cli.batch.progress import cost, duration, projected_cost, showing_progress
from fabrica.cli.ledger import credits_cell
from fabrica.cli.options import given_flags, json_option, provider_flags
from fabrica.cli.output import fail, note, print_json, report_usage, say, say_table
from fabrica.core.usage import UsageTally
from fabrica.system.settings import Settings, load_settings

_NOT_FOR_THE_BATCH = {
    *("models", "expect", "judge", "judge_model", "sample", "seed", "tolerance", "min_accuracy"),
    *("source", "output", "restart", "as_json", "max_credits"),
}


def _share(_ctx: click.Context, _parameter: click.Parameter, text: str) -> float:
    """`0.9`, `90` and `90%` are the same."""
    number = click.FLOAT(text.removesuffix("%"))
    if not 0 <= number <= 100:
        raise click.BadParameter("Give a percentage, such as 90.")
    return float(number / 100 if number > 1 or text.endswith("%") else number)


@click.command("eval")
@input_options
@click.option(
    "--model", "-m", "models", multiple=True, required=True, metavar="NAME[:EFFORT]", help="A candidate. Repeatable."
)
@click.option(
    "--expect", multiple=True, metavar="[FIELD=]COLUMN", help="The right answers. With a schema, repeatable by field."
)
@click.option("--judge", metavar="CRITERION", help="Have a model grade each answer by this criterion.")
@click.option("--judge-model", metavar="NAME[:EFFORT]", help="The judge.  [default: the first candidate]")
@click.option(
    "--sample",
    type=click.IntRange(1, MAX_SAMPLE),
    default=DEFAULT_SAMPLE,
    metavar="N",
    help=f"How many random rows to try.  [default: {DEFAULT_SAMPLE}]",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100, max_open=True),
    default=DEFAULT_TOLERANCE,
    metavar="POINTS",
    help=f"How far below the best is still good enough.  [default: {DEFAULT_TOLERANCE:g}]",
)
@click.option(
    "--min-accuracy", default="0", callback=_share, metavar="PERCENT", help="Fail unless a candidate reaches this."
)
@click.option("--output", "-o", metavar="FILE", help="Write the answers side by side, disagreements first.")
@concurrency_option
@click.option("--restart", is_flag=True, help="Drop the earlier answers, and ask again.")
@json_option
@provider_flags
@agent_options
def command(
    given: Input,
    models: tuple[str, ...],
    judge: str | None,
    judge_model: str | None,
    as_json: bool,
    spec: AgentSpec,
    **flags: Any,
) -> None:
    """Find the cheapest model that is good enough, on a random sample of your rows. Run it again to resume.

    \b
      fabrica eval reviews.csv -p "Positive or negative? {text}" -m gpt-6.2-sol -m gpt-6-luna:low --expect mood
      fabrica eval tickets.xlsx -p "Sum up: {text}" -m gpt-6.2-sol -m gpt-6-luna --judge "Names the fault"
    """
    if judge is None:
        refuse(["judge_model"], "needs --judge CRITERION.")
    require_approvals(spec)
    settings = load_settings(
        **{key: flags.pop(key) for key in ("provider", "reasoning_effort", "verbosity", "base_url", "no_sandbox")}
    )
    job = BatchJob(spec, settings)
    candidates = [job.candidate(name) for name in models]
    grader = None if judge is None else job.judge(judge, judge_model or models[0])
    rows = given.rows(job.template(given.prompt, given.attach), job)
    with showing_progress() as show:
        plan = Plan(seed=given.seed, max_credits=spec.max_credits, on_progress=show, **flags)
        evaluation = asyncio.run(Evaluator(candidates, grader, rows, plan).run())
    note(f"This run used {cost(UsageTally().add_all(evaluation.usage_by_model).total)}.")
    report_usage(evaluation.usage_by_model)
    choice = evaluation.recommended or _best(evaluation)
    batch = _batch_command(choice, given.source, settings) if choice and evaluation.status == "success" else None
    if as_json:
        print_json({**evaluation.model_dump(), "command": batch})
    elif evaluation.candidates:
        _show(evaluation, plan, batch)
    if evaluation.status in ("below_min_accuracy", "rows_failed", "judge_failed"):
        fail(str(evaluation.error))
    elif evaluation.status != "success":
        fail(f"{evaluation.error}\nRun the same command to go on.")


def _best(evaluation: Evaluation) -> str | None:
    """The cheapest of those with the highest score, if any answer was right."""
    scoring = [candidate for candidate in by_cost(evaluation.candidates) if candidate.score]
    return max(scoring, key=lambda candidate: candidate.score).name if scoring else None


def _show(evaluation: Evaluation, plan: Plan, batch: str | None) -> None:
    candidates = evaluation.candidates
    reference = f" with {candidates[0].name}" if evaluation.metric == "agreement" else ""
    say(
        f"{evaluation.metric.capitalize()}{reference} on {evaluation.scored:,} of {counted(evaluation.total, 'row')}:\n"
    )
    header = ["Candidate", evaluation.metric.capitalize(), "95% interval", "Failed", "Credits/1,000", "Latency"]
    rows = [_table_row(candidate) for candidate in candidates]
    if evaluation.metric == "agreement":  # it agrees with itself, and that is no estimate
        rows[0][1:3] = ["reference", "-"]
    say_table([[*header, "Whole file"], *rows])
    say()
    for candidate in candidates:
        if len(candidate.fields) > 1:
            scores = ", ".join(f"{name} {score:.1%}" for name, score in candidate.fields.items())
            say(f"{candidate.name} by field: {scores}.")
        if candidate.failed:
            say(f"{candidate.name} failed on {counted(candidate.failed, 'row')}, counted as wrong: {candidate.error}")
    if evaluation.ungraded:
        say(f"The judge failed on {counted(evaluation.ungraded, 'row')}, which the figures leave out.")
    for line in _advice(evaluation, plan):
        say(line)
    if batch:
        say("To run the whole file:" if evaluation.recommended else "To run the whole file with the best so far:")
        say(f"  {batch}")


def _table_row(candidate: CandidateReport) -> list[str]:
    low, high = candidate.interval
    whole = "-"
    if projection := candidate.projection:
        whole = f"{projected_cost(projection)}, {duration(projection.seconds)}"
    scores = [f"{candidate.score:.1%}", f"{low:.1%} to {high:.1%}", f"{candidate.failed:,}"]
    return [candidate.name, *scores, credits_cell(candidate.credits_per_1000), f"{candidate.latency:.1f} s", whole]


def _advice(evaluation: Evaluation, plan: Plan) -> Iterator[str]:
    within = f"within {plan.tolerance:g} point{'' if plan.tolerance == 1 else 's'} of the best"
    ranked = by_cost(evaluation.candidates)
    undecided = [each for each in ranked if each.verdict == "undecided" and each.score >= plan.min_accuracy]
    for candidate in ranked:
        if candidate.name == evaluation.recommended:
            kind = "fastest" if candidate.credits_per_1000 is None else "cheapest"
            reason = f", the {kind} that is shown to be {within}" if len(evaluation.candidates) > 1 else ""
            yield f"Recommended: {candidate.name}{reason}."
            return
        if candidate.score < plan.min_accuracy:
            yield f"{candidate.name} is below --min-accuracy."
        elif candidate.verdict == "worse":
            yield f"{candidate.name} is not {within}."
        elif candidate in undecided[:1]:
            yield f"The sample is too small to tell whether {candidate.name} is {within}."
            yield _remedy(candidate, evaluation)
    if not any(candidate.score for candidate in ranked):
        yield "No answer counts as right. To see why, add -o answers.csv; the answers are not paid for again."
    yield "No candidate is recommended."


def _remedy(candidate: CandidateReport, evaluation: Evaluation) -> str:
    needed = candidate.rows_needed
    if needed is None:
        return "Give a --tolerance above 0."
    if needed > evaluation.available:
        return f"About {needed:,} rows would tell, and there are only {evaluation.available:,} to draw from."
    return f"About {needed:,} rows would tell: add --sample {needed}."


def _batch_command(name: str, source: str, settings: Settings) -> str:
    """With the flags that the user gave, as far as they describe the rows and the agent."""
    context = click.get_current_context()
    model, effort = split_effort(name)
    values = {**context.params, "base_url": settings.shown_base_url}
    kept = given_flags(context.params) - _NOT_FOR_THE_BATCH - ({"reasoning_effort"} if effort else set())
    words = ["fabrica", "batch", source]
    for parameter in context.command.params:
        if parameter.name in kept and values[parameter.name] != "":  # as --instructions-file leaves --instructions
            words += _flag(parameter, values[parameter.name])
    words += ["-m", model, *(["--reasoning-effort", effort] if effort else [])]
    path = Path("rows.jsonl" if source == "-" else source)
    suffix = {".xls": ".xlsx", ".ods": ".xlsx", ".json": ".jsonl", ".txt": ".csv"}.get(path.suffix.lower(), path.suffix)
    return shlex.join([*words, "-o", f"{path.stem}-results{suffix}"])


def _flag(parameter: click.Parameter, value: Any) -> Iterator[str]:
    for each in value if parameter.multiple else [value]:
        yield parameter.opts[0]
        if each is not True:
            yield ",".join(each) if isinstance(each, list) else str(each)
