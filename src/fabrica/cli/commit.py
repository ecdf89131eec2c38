"""`fabrica commit`."""

import select
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from fabrica.cli.commit_message import block, document, propose, show_plan, workflow_options
from fabrica.cli.output import note, print_json, say

if TYPE_CHECKING:
    from fabrica.commit import CommitWorkflow

_MAX_ANSWER_BYTES = 4096


@click.command("commit")
@click.option("--yes", "-y", is_flag=True, help="Commit without asking.")
@click.option("--edit", "-e", is_flag=True, help="Open the message in git's editor first.")
@click.option("--signoff", "-s", is_flag=True, help="Add a Signed-off-by trailer.")
@click.option("--reuse", is_flag=True, help="Take the message kept from a failed commit, and call no model.")
@workflow_options
def command(
    workflow: "CommitWorkflow",
    yes: bool,
    edit: bool,
    signoff: bool,
    reuse: bool,
    message_only: bool,
    as_json: bool,
    dry_run: bool,
) -> None:
    """Propose a message for the staged change, ask, and commit. Hooks run; nothing is staged or pushed."""
    if dry_run and reuse:
        raise click.UsageError("--reuse sends nothing, so --dry-run has nothing to show.")
    workflow.require_no_operation()
    if dry_run:
        show_plan(workflow.plan(), as_json=as_json)
        return
    proposal = workflow.reuse() if reuse else propose(workflow)
    if edit:
        proposal = replace(proposal, message=workflow.edit(proposal))
    if proposal.message and not (as_json and yes):
        (note if as_json else say)(block(proposal, message_only=message_only))
    short_hash = workflow.commit(proposal, signoff=signoff) if proposal.message and (yes or _approved()) else None
    if as_json:
        print_json({**document(workflow, proposal), "committed": bool(short_hash), "commit": short_hash})
    elif short_hash:
        say(f"Committed as {short_hash}.")
    else:
        note(f"{'Cancelled' if proposal.message else 'The message is empty'}. Your changes are still staged.")


def _approved() -> bool:
    print("\nCommit with this message? [y/N] ", end="", file=sys.stderr, flush=True)
    # Python misses a Ctrl-C that comes just before a blocking read, until that read returns.
    while sys.stdin and sys.stdin.isatty() and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    answer = sys.stdin.buffer.readline(_MAX_ANSWER_BYTES) if sys.stdin else b""
    if not (answer.endswith(b"\n") and sys.stdin.isatty()):
        note()
    return answer.decode("utf-8-sig", "replace").strip().lower() in ("y", "yes")
