"""`fabrica commit`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from fabrica.cli.commit_message import block, document, propose, show_plan, workflow_options
from fabrica.cli.output import note, print_json, say
from fabrica.core.errors import FabricaError

if TYPE_CHECKING:
    from fabrica.commit import CommitProposal, CommitWorkflow

_MAX_ANSWER_BYTES = 4096


@click.command("commit")
@click.option("--yes", "-y", is_flag=True, help="Commit without asking.")
@click.option("--edit", "-e", is_flag=True, help="Open the message in git's editor first.")
@click.option("--all", "-a", is_flag=True, help="Also commit the unstaged changes of tracked files.")
@click.option("--amend", is_flag=True, help="Replace the last commit, with a message for all that it then holds.")
@click.option("--signoff", "-s", is_flag=True, help="Add a Signed-off-by trailer.")
@click.option("--no-verify", "-n", is_flag=True, help="Skip the pre-commit and commit-msg hooks.")
@click.option("--reuse", is_flag=True, help="Take the message kept from a failed commit, and call no model.")
@workflow_options
def command(
    workflow: "CommitWorkflow",
    yes: bool,
    edit: bool,
    signoff: bool,
    no_verify: bool,
    reuse: bool,
    message_only: bool,
    as_json: bool,
    dry_run: bool,
) -> None:
    """Propose a message for the staged change, ask, and commit. Hooks run; nothing is pushed.

    \b
    fabrica commit --hint "Visitors had no greeting."
    fabrica commit --all --yes
    fabrica commit --amend
    """
    if dry_run and reuse:
        raise click.UsageError("--reuse sends nothing, so --dry-run has nothing to show.")
    workflow.require_no_operation()
    if dry_run:
        show_plan(workflow.plan(), as_json=as_json)
        return

    def show(proposal: "CommitProposal") -> None:
        (note if as_json else say)(block(proposal, message_only=message_only))

    proposal = workflow.reuse() if reuse else propose(workflow)
    if edit:
        proposal = replace(proposal, message=workflow.edit(proposal))
    if proposal.message and not (as_json and yes):
        show(proposal)
    is_approved = yes
    if not yes:
        proposal, is_approved = _discuss(workflow, proposal, show)
    short_hash = None
    if proposal.message and is_approved:
        short_hash = workflow.commit(proposal, signoff=signoff, no_verify=no_verify)
    if as_json:
        print_json({**document(workflow, proposal), "committed": bool(short_hash), "commit": short_hash})
    elif short_hash:
        say(f"Committed as {short_hash}.")
    else:
        changes = "as they were" if proposal.snapshot.selection.is_on_disk else "still staged"
        note(f"{'Cancelled' if proposal.message else 'The message is empty'}. Your changes are {changes}.")


def _discuss(
    workflow: "CommitWorkflow", proposal: "CommitProposal", show: Callable[["CommitProposal"], None]
) -> tuple["CommitProposal", bool]:
    """Ask until the user decides. Gives the proposal as it then stands, and whether to commit it."""
    while proposal.message:
        note("\nType e to edit the message, or r to ask for another." if _on_terminal() else "")
        answer = _ask("Commit with this message? [y/N]").lower()
        if answer not in ("e", "edit", "r", "retry") or not _on_terminal():
            return proposal, answer in ("y", "yes")
        try:
            if answer.startswith("e"):
                proposal = replace(proposal, message=workflow.edit(proposal))
            else:
                proposal = propose(workflow, workflow.replan(proposal, _ask("What should be different?")))
        except FabricaError as error:  # the message at hand is still good
            note(f"Error: {error}")
        if proposal.message:
            note()
            show(proposal)
    return proposal, False


def _ask(question: str) -> str:
    """A script may pipe its answer in."""
    from fabrica.cli.terminal.questions import read_line

    if _on_terminal():
        return read_line(question).strip()
    print(f"{question} ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(_MAX_ANSWER_BYTES) if sys.stdin else b""
    note()
    return answer.decode("utf-8-sig", "replace").strip()


def _on_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()
