"""One conversation in an editor."""

import asyncio
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import acp
from acp import schema

from fabrica.acp import drawing
from fabrica.acp.prompts import read_prompt
from fabrica.app.commands import MODES, catalogue, commands_for
from fabrica.app.conversation import Conversation, User
from fabrica.app.spec import AgentSpec
from fabrica.app.updates import Notice, Update, Updates
from fabrica.core.approval import ApprovalRequest, Decision
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import TaskFailedEvent, UsageEvent
from fabrica.models.catalog import ModelInfo
from fabrica.system.settings import EFFORTS, Settings
from fabrica.tools.mcp import McpServer

SIGNED_OUT = ("not_logged_in", "broken_login", "authentication_failed")
_OF_THE_EDITOR = ("/new", "/sessions", "/rewind")  # they move to another session, and the editor decides which is open
_STOP_REASONS: dict[str, schema.StopReason] = {
    "max_steps": "max_turn_requests",
    "max_tokens": "max_tokens",
    "max_credits": "max_tokens",
    "incomplete": "max_tokens",
    "refused": "refusal",
}
_DECISIONS = {
    "yes": Decision("yes"),
    "always": Decision("always"),
    "keep": Decision("always", keep=True),
    "no": Decision("no"),
}
_YES = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
_NO = schema.PermissionOption(option_id="no", name="No", kind="reject_once")


class EditorSession:
    def __init__(self, editor: acp.Client, name: str, spec: AgentSpec, settings: Settings) -> None:
        self._editor = editor
        self._name = name
        commands = {word: command for word, command in commands_for(spec).items() if word not in _OF_THE_EDITOR}
        self._conversation = Conversation(spec, settings, name, User(self._approve, confirm=self._confirm), commands)
        self._drawing = drawing.Drawing(spec.workspace, spec.add_dirs)
        self._models: dict[str, ModelInfo] = {}
        self._turn: asyncio.Task[schema.StopReason] | None = None

    async def open(self, servers: Mapping[str, McpServer]) -> None:
        self._models = await catalogue(self._conversation)
        await self._conversation.load()
        await self._conversation.open(servers)
        self._announcing = asyncio.create_task(self._announce_commands())

    async def close(self) -> None:
        if self._turn:
            self.cancel()
            await asyncio.wait([self._turn])
        await self._conversation.aclose()

    async def replay(self) -> None:
        """Send all that was said and done, also what a compaction has since summarised."""
        for item in self._conversation.session.items():
            await self._send(self._drawing.replay(item))

    async def prompt(self, blocks: Sequence[Any]) -> schema.StopReason:
        if self._turn and not self._turn.done():
            raise InputError("This session is in the middle of a turn. Wait for it, or cancel it.")
        turn = self._turn = asyncio.create_task(self._take_turn(blocks))
        try:
            await asyncio.wait([turn])
        finally:
            turn.cancel()
        for update in self._drawing.unfinished_calls():
            await self._send(update)
        for notice in (*self._conversation.report(), *self._conversation.bill.report()):
            await self._show(notice)
        return "cancelled" if turn.cancelled() else turn.result()

    def cancel(self) -> None:
        if self._turn and not self._turn.cancelling():  # a second cancel would cut the tidying short
            self._turn.cancel()

    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=mode, name=mode.title(), description=text) for mode, text in MODES.items()]
        return schema.SessionModeState(current_mode_id=self._conversation.mode, available_modes=modes)

    def options(self) -> list[Any]:
        model = self._conversation.model.name
        info = self._models.get(model) or ModelInfo(model)
        effort = self._conversation.settings.reasoning_effort or info.default_effort or "medium"
        return [
            _option("mode", "mode", self._conversation.mode, list(MODES)),
            _option("model", "model", model, list(self._models)),
            _option("effort", "thought_level", effort, info.efforts or EFFORTS),
        ]

    async def set_option(self, name: str, value: str) -> None:
        """Each option is the command of the same name."""
        if name not in ("mode", "model", "effort") or not value.strip():
            raise InputError("The options are mode, model and effort, and each needs a value.")
        async for update in self._conversation.send(f"/{name} {value}"):
            if isinstance(update, Notice) and update.tone == "warning":  # the editor shows the new value itself
                await self._show(update)
        await self._announce_options()

    async def _take_turn(self, blocks: Sequence[Any]) -> schema.StopReason:
        conversation = self._conversation
        os.chdir(conversation.spec.workspace)  # `fabrica code --continue` finds a session by its folder
        options = self.options()
        prompt = read_prompt(blocks, conversation.mentions)
        for problem in prompt.problems:
            await self._show(Notice(f"Not attached: {problem}\n", "warning"))
        conversation.unsent += prompt.attachments
        try:
            reason = await self._stream(conversation.send(prompt.text))
        except FabricaError as error:
            if not prompt.text.startswith("/") or error.code in SIGNED_OUT:
                raise
            await self._show(Notice(str(error), "warning"))  # a command's refusal is its answer
            reason = "end_turn"
        finally:  # if they were not sent, the editor will send them again
            conversation.unsent = [each for each in conversation.unsent if each not in prompt.attachments]
        if self.options() != options:
            await self._announce_options()
        return reason

    async def _stream(self, updates: Updates) -> schema.StopReason:
        failure = None
        async with aclosing(updates):
            async for update in updates:
                if isinstance(update, TaskFailedEvent):
                    failure = update
                await self._show(update)
        if failure is None:
            return "end_turn"
        if failure.error_code not in _STOP_REASONS:
            raise FabricaError(failure.message, code=failure.error_code)
        await self._show(Notice(failure.message, "warning"))
        return _STOP_REASONS[failure.error_code]

    async def _approve(self, request: ApprovalRequest) -> Decision:
        options = [_YES, _NO]
        if request.always:
            options[1:1] = [
                schema.PermissionOption(option_id="always", name=f"Allow {request.always}", kind="allow_always"),
                schema.PermissionOption(option_id="keep", name="The same, for this project", kind="allow_always"),
            ]
        return _DECISIONS[await self._ask(self._drawing.question(request), options)]

    async def _confirm(self, question: str, about: str) -> bool:
        """A question of our own, such as /commit's. The protocol can ask only about a call, so it is shown as one."""
        call_id = str(uuid.uuid4())
        await self._send(drawing.call_started(call_id, question))
        call = schema.ToolCallUpdate(tool_call_id=call_id, title=question, content=[drawing.fenced(about)])
        is_yes = await self._ask(call, [_YES, _NO]) == "yes"
        await self._send(drawing.call_updated(call_id, "completed" if is_yes else "failed"))
        return is_yes

    async def _ask(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        """The chosen option. Anything that was not on offer is a no."""
        response = await self._editor.request_permission(session_id=self._name, tool_call=call, options=options)
        chosen = getattr(response.outcome, "option_id", None)
        return next((option.option_id for option in options if option.option_id == chosen), "no")

    async def _announce_commands(self) -> None:
        await asyncio.sleep(0.1)  # an editor drops the updates of a session whose id it has not been told yet
        commands = []
        for word, command in self._conversation.commands.items():
            hint = {"hint": command.argument} if command.argument else None
            commands.append({"name": word.removeprefix("/"), "description": command.effect, "input": hint})
        update = {"sessionUpdate": "available_commands_update", "availableCommands": commands}
        await self._send(schema.AvailableCommandsUpdate.model_validate(update))

    async def _announce_options(self) -> None:
        mode = self._conversation.mode
        await self._send(schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=mode))
        await self._send(
            schema.ConfigOptionUpdate(session_update="config_option_update", config_options=self.options())
        )

    async def _show(self, update: Update) -> None:
        await self._send(self._drawing.draw(update))
        if isinstance(update, UsageEvent):
            used = self._conversation.context_tokens
            size = self._conversation.model.context_window
            await self._send(schema.UsageUpdate(session_update="usage_update", used=used, size=size))

    async def _send(self, update: Any) -> None:
        if update is not None:
            with suppress(ConnectionError):  # the editor has gone, and the server is about to end
                await self._editor.session_update(session_id=self._name, update=update)


def _option(name: str, category: str, current: str, values: Sequence[str]) -> schema.SessionConfigOptionSelect:
    choices = [schema.SessionConfigSelectOption(value=each, name=each) for each in dict.fromkeys([*values, current])]
    return schema.SessionConfigOptionSelect(
        type="select", id=name, name=name.title(), category=category, current_value=current, options=choices
    )
