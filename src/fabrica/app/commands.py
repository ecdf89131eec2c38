"""A conversation's commands: the lines that start with a slash.

To add one, write an async generator of updates, and give it a row in a table at the end of this file.
"""

import shlex
from contextlib import suppress

from fabrica.app.account import listed_models, model_row, plan_notice, quota_text
from fabrica.app.changes import restore_notices, undo_confirm
from fabrica.app.conversation import Command, Conversation
from fabrica.app.navigation import new_session, open_session, resume, rewind
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Diff, Notice, Table, Updates, Working
from fabrica.app.window import show_context
from fabrica.app.wording import usage_text
from fabrica.app.workflows import workflow_commands
from fabrica.core import threads
from fabrica.core.errors import InputError, ModelError
from fabrica.models.catalog import ModelInfo
from fabrica.models.remote import RemoteModel
from fabrica.system.settings import EFFORTS
from fabrica.tools.permissions import Mode

MODES: dict[Mode, str] = {
    "plan": "Nothing changes: patches are refused, and commands can only read.",
    "ask": "You are asked before each change.",
    "auto": "What stays inside the sandbox runs unasked.",
}


def commands_for(spec: AgentSpec) -> dict[str, Command]:
    commands = dict(_COMMANDS)
    if spec.has_modes:
        commands |= _MODE_COMMANDS
    if spec.can_write:
        commands |= _WORKSPACE_COMMANDS
    if spec.coding:
        for name, command in workflow_commands(spec).items():
            commands.setdefault(name, command)
    return commands


async def _help(conversation: Conversation, _: str) -> Updates:
    yield Table([(f"{name} {each.argument}", each.effect) for name, each in conversation.commands.items()])


async def _model(conversation: Conversation, name: str) -> Updates:
    model = conversation.model
    if not name:
        yield Table([model_row(info, model.name) for info in await listed_models(model)])
        return
    names = list(await catalogue(conversation))
    if names and name not in names:
        raise InputError(f"There is no model {name}. Choose one of: {', '.join(names)}.")
    conversation.change_setting("model", name)
    yield Notice(f"The model is now {name}.")


async def _effort(conversation: Conversation, level: str) -> Updates:
    name = conversation.model.name
    info = (await catalogue(conversation)).get(name) or ModelInfo(name)
    levels = info.efforts or EFFORTS
    if not level:
        current = conversation.settings.reasoning_effort or info.default_effort or "the model's default"
        yield Notice(f"The effort is {current}. The levels are: {', '.join(levels)}.", "answer")
    elif level.lower() in levels:
        conversation.change_setting("reasoning_effort", level.lower())
        yield Notice(f"The effort is now {level.lower()}.")
    else:
        raise InputError(f"{name} has no effort {level}. Choose one of: {', '.join(levels)}.")


async def catalogue(conversation: Conversation) -> dict[str, ModelInfo]:
    """The provider's models by name. With no list to check against, the next turn will tell."""
    if isinstance(conversation.model, RemoteModel):
        with suppress(ModelError):
            return {info.name: info for info in await listed_models(conversation.model)}
    return {}


async def _mode(conversation: Conversation, name: str) -> Updates:
    mode = next((mode for mode in MODES if mode == name.lower()), None)
    if mode:
        conversation.set_mode(mode)
        yield Notice(f"The mode is now {mode}. {MODES[mode]}")
        async for notice in conversation.enforce_mode():
            yield notice
    elif name:
        raise InputError(f"There is no mode {name}. Choose one of: {', '.join(MODES)}.")
    else:
        yield Table([(f"{'*' if each == conversation.mode else ' '} {each}", MODES[each]) for each in MODES])


async def _permissions(conversation: Conversation, request: str) -> Updates:
    rules = {str(number): rule for number, rule in enumerate(conversation.permissions.rules(), 1)}
    match request.split():
        case [] if not rules:
            yield Notice("Nothing is always allowed. At a question, `a` allows more, and `p` keeps it for the project.")
        case []:
            scopes = {True: "this project", False: "this session"}
            yield Table([(number, scopes[rule.is_kept], str(rule)) for number, rule in rules.items()])
            yield Notice("/permissions remove N takes one back.")
        case ["remove", which] if which == "all" or which in rules:
            for rule in list(rules.values()) if which == "all" else [rules[which]]:
                conversation.permissions.forget(rule)
                yield Notice(f"No longer always allowed: {rule}.")
        case _:
            raise InputError("Type /permissions for the list, then /permissions remove with a number from it, or all.")


async def _usage(conversation: Conversation, _: str) -> Updates:
    model = conversation.model
    yield Notice(f"This chat: {usage_text(conversation.bill.usage.total)}", "answer")
    if conversation.context_tokens:
        yield Notice(f"Context: {conversation.context_tokens:,} of {model.context_window:,} tokens", "answer")
    if plan := plan_notice(model):
        yield Notice(plan, "answer")
    elif quota := await model.quota():
        conversation.quota = quota
        yield Notice(quota_text(quota), "answer")


async def _compact(conversation: Conversation, _: str) -> Updates:
    conversation.agent.max_credits = conversation.bill.credits_left()
    yield Working("Summarising")
    compaction = await conversation.agent.compact()
    conversation.bill.add(compaction.usage_by_model)
    before = compaction.tokens_before
    after = compaction.tokens_after
    if after >= before:
        yield Notice("The conversation is too short to be made shorter.")
        return
    conversation.context_tokens = max(after, conversation.context_tokens - (before - after))
    yield Notice(f"The conversation went from about {before:,} to {after:,} tokens.")


async def _diff(conversation: Conversation, which: str) -> Updates:
    if which not in ("", "all"):
        raise InputError("Type /diff for the latest turn, or /diff all for the whole session.")
    patch = await threads.in_thread(lambda: conversation.undo_history.diff(whole_session=bool(which)))
    yield Diff(patch) if patch else Notice("No turn has changed what a file holds.")


async def _undo(conversation: Conversation, _: str) -> Updates:
    undone = await conversation.undo_history.undo(undo_confirm(conversation.user.confirm))
    for notice in restore_notices(undone, "/redo"):
        yield notice


async def _redo(conversation: Conversation, typed: str) -> Updates:
    try:
        paths = shlex.split(typed)
    except ValueError:  # a lone quote is part of a name
        paths = [typed]
    redone = await conversation.undo_history.redo(paths)
    for notice in restore_notices(redone, "/undo"):
        yield notice


async def _processes(conversation: Conversation, request: str) -> Updates:
    running = {str(command.id): command for command in conversation.processes.running()}
    match request.split():
        case [] if not running:
            yield Notice("No command runs in the background.")
        case []:
            yield Table([(number, f"{each.seconds:,.0f} s", each.line) for number, each in running.items()])
            yield Notice("/ps stop N stops one.")
        case ["stop", which] if which == "all" or which in running:
            for command in list(running.values()) if which == "all" else [running[which]]:
                await threads.in_thread(command.stop)
                yield Notice(f"Stopped {command.id}: {command.line}")
        case _:
            raise InputError("Type /ps for the list, then /ps stop with a number from it, or all.")


_COMMANDS = {
    "/help": Command(_help, "List the commands.", is_instant=True),
    "/model": Command(_model, "List the models, or switch to one.", "[NAME]"),
    "/effort": Command(_effort, "Show or set how hard the model thinks.", "[LEVEL]"),
    "/usage": Command(_usage, "Show this chat's cost, and the quota that is left.", is_instant=True),
    "/context": Command(show_context, "Show what fills the context, and what a step costs."),
    "/compact": Command(_compact, "Summarise the older turns, to make room."),
    "/resume": Command(resume, "Go on with a stopped turn, or else pick a session."),
    "/rewind": Command(rewind, "Go back to before an earlier prompt. Nothing is lost."),
    "/sessions": Command(open_session, "Pick one of this folder's sessions, or open one.", "[NAME]"),
    "/new": Command(new_session, "Start a new session."),
}
_MODE_COMMANDS = {
    "/mode": Command(_mode, "Show the modes, or switch to one.", "[NAME]", is_instant=True),
    "/permissions": Command(_permissions, "List what is always allowed, or end that.", "[remove N]", is_instant=True),
}
_WORKSPACE_COMMANDS = {
    "/diff": Command(_diff, "Show what the latest turn, or every turn, changed.", "[all]"),
    "/undo": Command(_undo, "Take back the latest turn that changed files."),
    "/redo": Command(_redo, "Bring back what an undo replaced.", "[PATH...]"),
    "/ps": Command(_processes, "List the background commands, or stop one.", "[stop N]", is_instant=True),
}
