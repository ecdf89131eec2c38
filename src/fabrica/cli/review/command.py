"""`fabrica review`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from fabrica.cli.calls import dry_run_option, git_timeout_option, progress_line, show_requests
from fabrica.cli.options import json_option, model_options
from fabrica.cli.output import fail, note, print_json, report_usage, say
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.review import Review, ReviewOptions

_PRIORITIES = click.Choice(["P0", "P1", "P2", "P3"], case_sensitive=False)
_FORMATS = click.Choice(["text", "markdown", "sarif", "github"], case_sensitive=False)


@click.command("review")
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("--staged", is_flag=True, help="Review what is staged.")
@click.option("--base", metavar="REF", help="Review what HEAD has committed since it left REF.")
@click.option("--commit", metavar="REV", help="Review one commit.")
@click.option("--focus", metavar="TEXT", help="What to look at most.")
@click.option(
    "--fail-on",
    type=_PRIORITIES,
    metavar="P0..P3",
    help="Exit with 1 on a finding this urgent or more, or if code is left unread.",
)
@click.option("--format", "form", type=_FORMATS, help="How findings are printed.  [default: text]")
@json_option
@dry_run_option
@click.option("--max-calls", type=click.IntRange(1, 1000), metavar="N", help="The most model calls.  [default: 30]")
@git_timeout_option
@model_options
def command(
    settings: Settings, fail_on: str | None, form: str | None, as_json: bool, dry_run: bool, **choices: Any
) -> None:
    """Review a change, and list its defects. By default, all uncommitted work; PATHS narrow it down.

    Nothing in the repository is written or run.

    \b
    fabrica review
    fabrica review --base main src/ --focus "thread safety"
    fabrica review --staged --fail-on P1
    fabrica review --commit HEAD --format sarif > review.sarif
    """
    from fabrica.review import ReviewOptions

    if [choices["staged"], choices["base"] is not None, choices["commit"] is not None].count(True) > 1:
        raise click.UsageError("Give only one of --staged, --base and --commit.")
    if as_json and form:
        raise click.UsageError("Give --format or --json, not both.")
    options = ReviewOptions(**{name: value for name, value in choices.items() if value is not None})
    if dry_run:
        _show_plan(options, settings, as_json=as_json)
        return
    review = _review(options, settings)
    _show(review, "json" if as_json else form)
    if review.error:
        fail(review.error)
    if fail_on and review.unread:
        fail(
            f"--fail-on cannot pass: code was left unread in {len(review.unread):,} of the files. "
            "Raise --max-calls, name the paths to review, or ignore or exclude the rest in a change of its own."
        )
    if fail_on and any(finding.priority <= fail_on for finding in review.findings):
        sys.exit(1)


def _review(options: "ReviewOptions", settings: Settings) -> "Review":
    from fabrica.core.context import RunContext
    from fabrica.review import review_sync

    context: RunContext[None] = RunContext()  # so that a review that fails still reports what it spent
    try:
        with context.as_parent(), progress_line(lambda _done, _total: "Reviewing") as progress:
            return review_sync(options, settings=settings, progress=progress)
    finally:
        report_usage(context.usage_by_model)


def _show(review: "Review", form: str | None) -> None:
    from fabrica.review import formats

    match form:
        case "json":
            print_json(formats.as_json(review))
        case "sarif":
            print_json(formats.as_sarif(review))
        case "markdown":
            say(formats.as_markdown(review))
        case "github":
            say(formats.as_github(review))
        case _:
            from fabrica.cli.review.text import show

            show(review)


def _show_plan(options: "ReviewOptions", settings: Settings, *, as_json: bool) -> None:
    from fabrica.review import formats, prompts
    from fabrica.review.workflow import outline, plan_review

    plan = plan_review(options, settings=settings)
    requests = [(prompts.INSTRUCTIONS, part.prompt) for part in plan.parts]
    if as_json:
        listed = [{"instructions": instructions, "prompt": prompt} for instructions, prompt in requests]
        print_json({**formats.as_json(outline(plan)), "requests": listed})
        return
    show_requests(requests)
    for line in formats.summary(outline(plan))[1:]:
        note(line)
