"""The chat's commands: the lines that start with a slash."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fabrica.cli.chat import changes
from fabrica.cli.chat.chat import Chat
from fabrica.cli.chat.input import KEYS
from fabrica.cli.models import listed_models, show_models
from fabrica.cli.output import cached_share, say
from fabrica.cli.terminal.lines import aside, counted
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.usage import show_quota, show_usage_page
from fabrica.coding.undo.turns import undo_turn
from fabrica.core.errors import FabricaError, InputError, ModelError
from fabrica.models.catalog import ModelInfo
from fabrica.system.settings import EFFORTS


@dataclass(frozen=True)
class Command:
    run: Callable[[Chat, str], Awaitable[None]]  # gets what was typed after the name
    effect: str
    argument: str = ""  # as the help shows it


async def _help(chat: Chat, _: str) -> None:
    rows = {f"{name} {command.argument}": command.effect for name, command in commands_of(chat).items()}
    rows["/exit"] = "Leave."
    rows["!COMMAND"] = "Run a command yourself. The model sees its output."
    rows["@PATH"] = "In a message: attach that file of the workspace."
    for what, effect in (rows | KEYS).items():
        say(f"{what:<19}{effect}")


async def _model(chat: Chat, name: str) -> None:
    if not name:
        show_models(await listed_models(chat.model), chat.model.name)
        return
    names = [info.name for info in await _known_models(chat)]
    if names and name not in names and chat.settings.provider != "local":
        raise InputError(f"There is no model {name}. Choose one of: {', '.join(names)}.")
    chat.change_setting("model", name)
    aside(f"The model is now {name}.")


async def _effort(chat: Chat, level: str) -> None:
    listed = {info.name: info for info in await _known_models(chat)}
    info = listed.get(chat.model.name) or ModelInfo(chat.model.name)
    levels = info.efforts or EFFORTS
    if not level:
        current = chat.settings.reasoning_effort or info.default_effort or "the model's default"
        say(f"The effort is {current}. The levels are: {', '.join(levels)}.")
    elif level.lower() in levels:
        chat.change_setting("reasoning_effort", level.lower())
        aside(f"The effort is now {level.lower()}.")
    else:
        raise InputError(f"{chat.model.name} has no effort {level}. Choose one of: {', '.join(levels)}.")


async def _usage(chat: Chat, _: str) -> None:
    total = chat.usage.total
    say(
        f"This chat: {total.input_tokens:,} input tokens ({total.cached_tokens:,} cached, {cached_share(total)}), "
        f"{total.output_tokens:,} output tokens, {counted(total.requests, 'request')}"
    )
    if chat.context_tokens:
        say(f"Context: {chat.context_tokens:,} of {chat.model.context_window:,} tokens")
    if chat.settings.provider == "chatgpt":
        show_usage_page(chat.settings)
    elif quota := await chat.model.quota():
        chat.quota = quota
        show_quota(quota)


async def _compact(chat: Chat, _: str) -> None:
    with LiveView(enabled=True, stop_key="Esc") as view:
        view.wait("Summarising")
        compaction = await chat.agent.compact()
    chat.usage.add_all(compaction.usage_by_model)
    saved = compaction.tokens_before - compaction.tokens_after
    if saved <= 0:
        aside("The conversation is too short to be made shorter.")
        return
    chat.context_tokens = max(compaction.tokens_after, chat.context_tokens - saved)
    aside(f"The conversation went from about {compaction.tokens_before:,} to {compaction.tokens_after:,} tokens.")


async def _resume(chat: Chat, _: str) -> None:
    await chat.run_turn()


async def _new(chat: Chat, _: str) -> None:
    chat.say_where_it_is_kept()
    chat.start_session(None)
    aside(f"New session {chat.name}.")


async def _diff(chat: Chat, which: str) -> None:
    if which not in ("", "all"):
        raise InputError("Type /diff for the latest turn, or /diff all for the whole session.")
    changes.show_diff(chat.snapshots, whole_session=bool(which))


async def _undo(chat: Chat, _: str) -> None:
    undone = await undo_turn(chat.session, changes.confirm_overwrite, chat.snapshots)
    changes.show_undone(undone)
    if undone.error:
        raise FabricaError(undone.error)


async def _known_models(chat: Chat) -> list[ModelInfo]:
    with suppress(ModelError):  # with no list to check against, the next turn will tell
        return await listed_models(chat.model)
    return []


_COMMANDS = {
    "/help": Command(_help, "Show this."),
    "/model": Command(_model, "List the models, or switch to one.", "[NAME]"),
    "/effort": Command(_effort, "Show or set how hard the model thinks.", "[LEVEL]"),
    "/usage": Command(_usage, "Show this chat's tokens, and the subscription's windows."),
    "/compact": Command(_compact, "Summarise the older turns, to make room in the context."),
    "/resume": Command(_resume, "Go on with a turn that was stopped or that failed."),
    "/new": Command(_new, "Start a new session."),
}
_CODING_COMMANDS = {
    "/diff": Command(_diff, "Show what the latest turn, or every turn, changed.", "[all]"),
    "/undo": Command(_undo, "Take back the latest turn that changed files."),
}


def commands_of(chat: Chat) -> dict[str, Command]:
    return _COMMANDS | _CODING_COMMANDS if chat.spec.coding else _COMMANDS
