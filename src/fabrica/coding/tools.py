"""What the coding agent adds to the workspace tools: snapshots around them, and a question for the user."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from fabrica.coding.context import CodingContext
from fabrica.coding.undo.snapshots import Snapshots, TurnRecorder
from fabrica.core import threads
from fabrica.core.errors import FabricaError
from fabrica.core.ports import Toolset
from fabrica.core.tools import RegisteredTool
from fabrica.tools.functions import function_tool

AskUser = Callable[[str, Sequence[str]], str | Awaitable[str]]
_WRITING_TOOLS = ("apply_patch", "run_command")


class CodingTools(Toolset):
    """Each run opens it, so each run is one turn for undo."""

    def __init__(self, tools: Sequence[RegisteredTool], context: CodingContext, snapshots: Snapshots | None) -> None:
        self._tools = tools
        self._context = context
        self._snapshots = snapshots

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[RegisteredTool]]:
        loaded = await threads.in_thread(lambda: self._context.loaded)
        tools = self._tools
        if self._snapshots:
            turn = _Turn(TurnRecorder(self._snapshots))
            tools = [turn.recorded(tool) if tool.definition.name in _WRITING_TOOLS else tool for tool in tools]
        yield [*tools, *loaded.skill_tools]


class _Turn:
    def __init__(self, recorder: TurnRecorder) -> None:
        self._recorder = recorder
        self._has_failed = False
        self._one_at_a_time = asyncio.Lock()  # else a snapshot would cut through another call

    def recorded(self, tool: RegisteredTool) -> RegisteredTool:
        async def handler(arguments: Mapping[str, Any]) -> Any:
            async with self._one_at_a_time:
                await self._record(self._recorder.before_call)
                try:
                    return await threads.call(tool.handler, arguments)
                finally:
                    await self._record(self._recorder.after_call)

        return replace(tool, handler=handler)

    async def _record(self, take_snapshot: Callable[[], None]) -> None:
        """The work goes on without snapshots rather than not at all."""
        if self._has_failed:
            return
        try:
            await threads.in_thread(take_snapshot)
        except (FabricaError, OSError) as error:
            self._has_failed = True
            logging.getLogger("fabrica").warning("The rest of this turn cannot be undone. %s", error)


def question_tool(ask: AskUser) -> RegisteredTool:
    async def ask_user(
        question: Annotated[str, Field(min_length=1, max_length=2000)],
        options: Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=9)] = [],  # noqa: B006
    ) -> str:
        """Ask the user one short question, and wait for the answer. It is not for permission to run a tool.

        Args:
            options: Likely answers, the best first. The user may give another.
        """
        answer: str = await threads.call(ask, question, tuple(options))
        return answer.strip() or "The user gave no answer. Use your own judgement."

    return function_tool(ask_user)
