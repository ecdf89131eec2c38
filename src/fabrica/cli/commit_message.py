"""`fabrica commit-message`, and what `commit` and the hook share with it."""

from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from fabrica.cli.calls import dry_run_option, git_timeout_option, progress_line, show_requests
from fabrica.cli.options import Command, json_option, model_options, skill_root_option, stack
from fabrica.cli.output import print_json, report_usage, say
from fabrica.core.usage import UsageTally
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.commit import CommitPlan, CommitProposal, CommitWorkflow

style_options = stack(
    click.option("--skill", metavar="ID", help="The skill that sets the format.  [default: conventional-commits]"),
    click.option("--match-history", is_flag=True, help="Also send recent subjects and the branch's name."),
)


def workflow_options(command: Command) -> Command:
    """Add the flags of both commit commands. The command gets most of them as one `workflow`."""

    @wraps(command)
    def with_workflow(settings: Settings, **values: Any) -> Any:
        from fabrica.commit import CommitOptions, CommitWorkflow

        if values["message_only"] and values["as_json"]:
            raise click.UsageError("Give --message-only or --json, not both.")
        given = {option.name: values.pop(option.name, None) for option in fields(CommitOptions)}
        options = {name: value for name, value in given.items() if value is not None}
        workflow = CommitWorkflow(CommitOptions(**options), settings=settings)
        try:
            return command(workflow=workflow, **values)
        finally:
            report_usage(workflow.usage_by_model)

    count = click.IntRange(1, 1000)
    files = click.IntRange(1)
    return stack(
        click.option("--hint", metavar="TEXT", help="Why you made the change, or anything else to go on."),
        style_options,
        skill_root_option,
        click.option("--message-only", is_flag=True, help="Print the message without its summary and rationale."),
        json_option,
        dry_run_option,
        click.option(
            "--strategy",
            type=click.Choice(["packed", "per-file"]),
            help="Send the diff in as few calls as it fits, or in one call for each file.  [default: packed]",
        ),
        click.option(
            "--max-calls", type=count, metavar="N", help="The most model calls.  [default: 12; no limit for per-file]"
        ),
        click.option(
            "--max-files",
            type=files,
            metavar="N",
            help="Refuse a change of more files.  [default: no limit; 25 for per-file]",
        ),
        git_timeout_option,
        model_options,
    )(with_workflow)


@click.command("commit-message")
@click.option("--base", metavar="REF", help="Describe all that HEAD has committed since it left REF.")
@workflow_options
def command(workflow: "CommitWorkflow", message_only: bool, as_json: bool, dry_run: bool) -> None:
    """Propose a message for the staged change, or for a whole branch. Nothing in the repository is changed.

    \b
    fabrica commit-message --hint "Visitors had no greeting."
    fabrica commit-message --base main --message-only
    """
    if dry_run:
        show_plan(workflow.plan(), as_json=as_json)
    elif as_json:
        print_json(document(workflow, propose(workflow)))
    else:
        say(block(propose(workflow), message_only=message_only))


def propose(workflow: "CommitWorkflow", plan: "CommitPlan | None" = None) -> "CommitProposal":
    with progress_line(_task) as progress:
        return workflow.propose_sync(plan, progress=progress)


def _task(done: int, total: int) -> str:
    return "Reading the change" if done < total - 1 else "Writing the message"


def block(proposal: "CommitProposal", *, message_only: bool) -> str:
    if message_only:
        return proposal.message
    return f"Summary:\n{proposal.summary}\n\nRationale:\n{proposal.rationale}\n\nCommit message:\n{proposal.message}"


def document(workflow: "CommitWorkflow", proposal: "CommitProposal") -> dict[str, Any]:
    return {
        "status": "success",
        "error": None,
        "summary": proposal.summary,
        "rationale": proposal.rationale,
        "message": proposal.message,
        **_files(proposal),
        "models": list(workflow.usage_by_model),
        "usage": UsageTally().add_all(workflow.usage_by_model).total,
    }


def show_plan(plan: "CommitPlan", *, as_json: bool) -> None:
    requests = [*plan.requests, *filter(None, [plan.synthesis])]
    if as_json:
        shown = [{"instructions": request.instructions, "prompt": request.prompt} for request in requests]
        print_json({"status": "success", "error": None, **_files(plan), "requests": shown})
        return
    show_requests([(request.instructions, request.prompt) for request in requests])


def _files(source: "CommitPlan | CommitProposal") -> dict[str, tuple[str, ...]]:
    return {name: getattr(source, name) for name in ("files", "withheld", "masked", "clipped")}
