"""Making each run of an agent one turn for undo."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fabrica.agent.arguments import Handoff, Tool
from fabrica.agent.participants import opening_for
from fabrica.coding.undo.recorder import TurnRecorder
from fabrica.coding.undo.storage import Storage
from fabrica.core import threads
from fabrica.core.ports import Toolset
from fabrica.core.toolbox import GatedTool
from fabrica.core.tools import RegisteredTool, WebSearch
from fabrica.sessions import Session
from fabrica.system.settings import Settings
from fabrica.tools.functions import function_tool
from fabrica.tools.recording import watching


def recorded(tools: Sequence[Tool], folders: Sequence[str | os.PathLike[str]], settings: Settings | None) -> list[Tool]:
    """`tools`, with what they change in `folders` recorded in the run's session. The first folder is the workspace."""
    recordable: list[RegisteredTool | Toolset] = []
    others: list[Tool] = []
    for tool in tools:
        if isinstance(tool, WebSearch | Handoff):
            others.append(tool)
        else:
            recordable.append(tool if isinstance(tool, RegisteredTool | Toolset) else function_tool(tool))
    absolute = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
    return [*others, _RecordedTools(recordable, absolute, settings)]


@dataclass(frozen=True)
class _RecordedTools(Toolset):
    """Each run opens it, so each run is one turn."""

    tools: Sequence[RegisteredTool | Toolset]
    folders: Sequence[str]
    settings: Settings | None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[RegisteredTool]]:
        async with AsyncExitStack() as resources:
            context, session = opening_for.get((None, None))  # /context opens tools outside any run
            if context and session and not context.recorder:
                session = Session(session) if isinstance(session, str) else session
                context.recorder = recorder = TurnRecorder(Storage(session, Path(self.folders[0]), self.settings))
                await threads.in_thread(recorder.begin)
                resources.push_async_callback(threads.in_thread, recorder.end)
            tools: list[RegisteredTool] = []
            for each in self.tools:
                tools += await resources.enter_async_context(each.open()) if isinstance(each, Toolset) else [each]
            yield [self._watched(tool) for tool in tools]

    def _watched(self, tool: RegisteredTool) -> RegisteredTool:
        """The workspace tools say what they do. Any other, such as an MCP server's, is watched like a command."""
        if tool.read_only or isinstance(tool, GatedTool):
            return tool

        async def handler(arguments: Mapping[str, Any]) -> Any:
            async with watching([Path(os.path.realpath(each)) for each in self.folders], confined=False):
                return await threads.call(tool.handler, arguments)

        return replace(tool, handler=handler)
