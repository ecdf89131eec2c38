"""The commands that move between sessions: `/new`, `/sessions`, `/resume` and `/rewind`."""

import os
import shlex
import time
from collections.abc import Sequence

from fabrica.app.changes import restore_notices, undo_confirm
from fabrica.app.conversation import Conversation, new_session_name, typed_text
from fabrica.app.sessions import stored_settings, stored_spec
from fabrica.app.spec import CODING_SETS
from fabrica.app.updates import Notice, Updates
from fabrica.core.errors import InputError
from fabrica.core.messages import TextMessage
from fabrica.sessions.headers import Header
from fabrica.sessions.session import find
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings

_MAX_OPTIONS = 200
_WITH_FILES = ("The conversation and the files", "Only the conversation")
_FILES_STAY = "<undo>\nThe user dropped later turns but kept their file changes, so read files afresh.\n</undo>"


def way_back(conversation: Conversation) -> list[Notice]:
    """The command that returns to this session, if anything was stored in it."""
    with Store() as store:
        if not store.has(conversation.session.name):
            return []
    # Without these flags, the conversation would go to another provider, or the tools reach another folder.
    spec = conversation.spec
    settings = conversation.settings
    route = {"--provider": settings.provider, "--model": settings.model, "--base-url": settings.shown_base_url}
    flags = {
        "--session": conversation.name,
        **{flag: value for flag, value in route.items() if flag in settings.sources.values()},
        "--tools": ",".join(name for name in spec.tools if not (spec.coding and name in CODING_SETS)),
        "--workspace": None if spec.workspace == os.getcwd() else spec.workspace,
        "--mcp-config": spec.mcp_config,
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    words += [word for folder in spec.add_dirs for word in ("--add-dir", folder)]
    words += [word for tool in spec.mcp_tools for word in ("--mcp-tool", tool)]
    return [Notice(f"To come back: fabrica {'code' if spec.coding else 'chat'} {shlex.join(words)}", "copyable")]


async def new_session(conversation: Conversation, _: str) -> Updates:
    for notice in await _leave_for(conversation, new_session_name(conversation.spec), conversation.settings):
        yield notice


async def open_session(conversation: Conversation, name: str) -> Updates:
    """The session brings back its model, unless a flag named another. The conversation keeps its own tools."""
    with Store() as store:
        headers = [find(store, name)] if name else _others_here(conversation, store.headers())
    if not headers:
        yield Notice("This folder has no other session.")
        return
    index = 0 if name else await _choose(conversation, "Which session?", [_describe(header) for header in headers])
    if index is None:
        return
    header = headers[index]
    settings = stored_settings(header, conversation.opening_settings) if stored_spec(header) else conversation.settings
    for notice in await _leave_for(conversation, header.name, settings):
        yield notice


def resume(conversation: Conversation, _: str) -> Updates:
    return conversation.turn() if conversation.is_mid_turn else open_session(conversation, "")


async def rewind(conversation: Conversation, _: str) -> Updates:
    """Go on in a copy of the session that ends before an earlier prompt, so the original loses nothing."""
    original = conversation.session
    prompts = [prompt for prompt in reversed(original.prompts()) if typed_text(TextMessage(prompt.text))]
    if not prompts:
        raise InputError("There is no earlier prompt to go back to.")
    index = await _choose(conversation, "Go back to before which prompt?", [prompt.text for prompt in prompts])
    if index is None:
        return
    extent = await _choose(conversation, "Take back what?", _WITH_FILES) if conversation.spec.can_write else 1
    if extent is None:
        return
    prompt = prompts[index]
    await conversation.processes.aclose()  # what they wrote belongs in the copy's undo history too
    fork = original.fork(new_session_name(conversation.spec), before=prompt.number)
    await conversation.switch_session(fork.name, is_fork=True)
    conversation.draft = prompt.text
    yield Notice(f"Rewound, in a new session. The old one is whole: /sessions {original.name}")
    if extent == 0:
        outcome = await conversation.undo_history.rewind(prompt.number, undo_confirm(conversation.user.confirm))
        for notice in restore_notices(outcome, "/redo"):
            yield notice
    elif conversation.spec.can_write:
        conversation.unsent.append(TextMessage(_FILES_STAY))


async def _leave_for(conversation: Conversation, name: str, settings: Settings) -> list[Notice]:
    left = way_back(conversation)
    conversation.use_settings(settings)
    await conversation.switch_session(name)
    return [*left, *await conversation.greeting()]


async def _choose(conversation: Conversation, question: str, options: Sequence[str]) -> int | None:
    if conversation.user.choose is None:
        raise InputError("This command needs you to choose, which is not possible here.")
    return await conversation.user.choose(question, [" ".join(each[:500].split()) for each in options[:_MAX_OPTIONS]])


def _others_here(conversation: Conversation, headers: Sequence[Header]) -> list[Header]:
    """The sessions that the same command kept for the same workspace."""
    own = conversation.spec
    others = []
    for header in headers:
        spec = stored_spec(header)
        if spec and (spec.workspace, spec.coding) == (own.workspace, own.coding) and header.name != conversation.name:
            others.append(header)
    return others


def _describe(header: Header) -> str:
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(header.updated_at))
    return f"{moment} · {header.name} · {header.setup.title}"
