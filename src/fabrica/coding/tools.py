"""What the coding agent adds to the workspace tools: the tools of skills, and a question for the user."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from fabrica.coding.context import CodingContext
from fabrica.core import threads
from fabrica.core.ports import Toolset
from fabrica.core.tools import RegisteredTool
from fabrica.tools.functions import function_tool

AskUser = Callable[[str, Sequence[str]], str | Awaitable[str]]


class SkillTools(Toolset):
    """The tools that load skills. Which skills are at hand is known only at the first run."""

    def __init__(self, context: CodingContext) -> None:
        self._context = context

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[RegisteredTool]]:
        loaded = await threads.in_thread(lambda: self._context.loaded)
        yield loaded.skill_tools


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

    return replace(function_tool(ask_user), read_only=True)
