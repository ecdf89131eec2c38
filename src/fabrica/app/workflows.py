"""The commands that run a workflow inside a conversation: `/review`, `/commit`, and one for each skill."""

import os
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fabrica.app.conversation import Command, Conversation
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Notice, Updates, Working
from fabrica.core import threads
from fabrica.core.budget import Budget
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.records import to_json
from fabrica.skills.context import body_for_model
from fabrica.skills.loading import all_folders, read_skill, skill_roots

if TYPE_CHECKING:
    from fabrica.commit import CommitWorkflow
    from fabrica.review import ReviewOptions


def workflow_commands(spec: AgentSpec) -> dict[str, Command]:
    commands = {
        "/review": Command(_review, "Review the uncommitted work, --staged, or --base REF.", "[FOCUS]"),
        "/commit": Command(_commit, "Write a message for the change, ask, and commit.", "[HINT]"),
    }
    for name, folders in all_folders(skill_roots(spec.skill_roots, Path(spec.workspace))).items():
        skill = Command(partial(_run_skill, name, folders[0]), "Run this skill.", "[TEXT]")
        commands.setdefault(f"/{name.lower()}", skill)
    return commands


async def _run_skill(name: str, folder: Path, conversation: Conversation, arguments: str) -> Updates:
    """The skill goes in a note, so it costs no request to load, and outlasts a compaction."""
    skill = await threads.in_thread(read_skill, name, folder)
    rules = await threads.in_thread(body_for_model, skill, skill.body or skill.text, conversation.settings)
    if "$ARGUMENTS" in rules:
        rules += "\n\n($ARGUMENTS stands for what the user types after the skill's name.)"
    conversation.note(f"skill {name}", f"The user runs this skill with /{name}. Follow it:\n\n{rules}")
    async with aclosing(conversation.send_message(f"/{name} {arguments}".rstrip())) as updates:
        async for update in updates:
            yield update


async def _review(conversation: Conversation, request: str) -> Updates:
    from fabrica.review import formats, review

    options = _review_options(request)
    yield Working("Reviewing")
    with _billed_to(conversation):
        workspace = conversation.spec.workspace
        result = await review(options, model=conversation.model, cwd=workspace, settings=conversation.settings)
    summary = "\n".join(formats.summary(result))
    findings = [
        f"{number}. {each.priority} {each.path}:{each.start_line} {each.title}\n{formats.prose(each)}"
        for number, each in enumerate(result.findings, 1)
    ]
    if result.files:
        await conversation.tell("review", "\n\n".join([f"The user ran a review. {summary}", *findings]))
    for finding in findings:
        yield Notice(f"{finding}\n", "answer")
    yield Notice(summary + (" The agent has them: ask it to fix one." if findings else ""))
    if result.error:
        raise FabricaError(result.error, code=result.status)


def _review_options(request: str) -> "ReviewOptions":
    from fabrica.review import ReviewOptions

    match request.split():
        case ["--staged", *focus]:
            return ReviewOptions(staged=True, focus=" ".join(focus) or None)
        case ["--base", ref, *focus]:
            return ReviewOptions(base=ref, focus=" ".join(focus) or None)
        case ["--commit", revision, *focus]:
            return ReviewOptions(commit=revision, focus=" ".join(focus) or None)
    if request.startswith("-"):
        raise InputError("Type /review, then --staged, --base REF or --commit REV if you like, then what to look at.")
    return ReviewOptions(focus=request or None)


async def _commit(conversation: Conversation, hint: str) -> Updates:
    from fabrica.commit import CommitOptions, CommitWorkflow

    confirm = conversation.user.confirm
    if confirm is None:
        raise InputError("/commit has no way to ask you here. Run `fabrica commit`.")
    spec = conversation.spec
    options = CommitOptions(hint=hint or None, skill_roots=spec.skill_roots)
    workflow = CommitWorkflow(options, model=conversation.model, cwd=spec.workspace, settings=conversation.settings)
    await threads.in_thread(workflow.require_no_operation)
    if paths := await threads.in_thread(_files_to_stage, workflow, conversation):
        if not await confirm("Nothing is staged. Stage these files?", "\n".join(paths)):
            yield Notice("Nothing was committed. Stage what you want with `git add`, then /commit.")
            return
        await threads.in_thread(_stage, workflow, paths)
    yield Working("Writing the message")
    with _billed_to(conversation):
        proposal = await workflow.propose()
    if not await confirm("Commit with this message?", proposal.message):
        yield Notice("Nothing was committed. Your changes are staged; /commit with a hint writes another message.")
        return
    async with conversation.user.lend_terminal():  # hooks and signing may print, or ask something
        short_hash = await threads.in_thread(workflow.commit, proposal)
    if conversation.session.length():  # a commit alone is not worth a session
        await conversation.tell("commit", f"The user committed {to_json(proposal.files[:50])} as {short_hash}.")
    yield Notice(f"Committed as {short_hash}.")


def _files_to_stage(workflow: "CommitWorkflow", conversation: Conversation) -> list[str]:
    """The workspace's changed and new files, unless the user has staged some. A withheld file is never among them."""
    from fabrica.system.exclusions import settings_for
    from fabrica.system.secrets import SecretFiles

    git = workflow.repository
    if git.records("diff", "--cached", "--name-only", "-z"):
        return []
    paths = git.records("ls-files", "-z", "--full-name", "--modified", "--others", "--exclude-standard")
    withheld = SecretFiles(git.root, settings_for(git.root, conversation.settings))
    return sorted(path for path in set(paths) if path not in withheld)


def _stage(workflow: "CommitWorkflow", paths: list[str]) -> None:
    listed = b"\0".join(map(os.fsencode, paths))
    workflow.repository.at_root().read("update-index", "--add", "--remove", "-z", "--stdin", stdin=listed)


@contextmanager
def _billed_to(conversation: Conversation) -> Iterator[None]:
    """Count what the block's agents spend as the conversation's, within its cap."""
    context: RunContext[None] = RunContext(budget=Budget(max_credits=conversation.bill.credits_left()))
    context.session = conversation.name
    try:
        with context.as_parent():
            yield
    finally:
        conversation.bill.add(context.usage_by_model)
