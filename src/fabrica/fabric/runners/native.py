"""The task graph on Fabrica's own engine."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any

from fabrica.agent.facade import Agent
from fabrica.core.errors import RunFailedError
from fabrica.core.events import result_of
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool, WebSearch
from fabrica.fabric.run import Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.team import Member


class NativeRunner(BaseRunner):
    framework_name = "native"

    async def answer(self, turn: Turn, prompt: str) -> str:
        schema = turn.output_type.schema if turn.output_type else None
        tools: list[RegisteredTool | WebSearch] = list(turn.tools)
        if turn.web_search:
            tools.append(turn.web_search)
        agent = self.create_agent(turn.member, turn.instructions, turn.model, tools, schema)
        with turn.context.as_parent():
            async with aclosing(agent.run_stream(prompt)) as events:
                async for event in events:
                    if not (result := result_of(event)):
                        turn.report(event)
        assert result
        turn.cite(result.citations)
        if not result.succeeded:
            raise RunFailedError(str(result.error), code=result.status)
        return result.output_text

    def create_agent(
        self,
        member: Member,
        instructions: str,
        model: Model,
        tools: Sequence[RegisteredTool | WebSearch],
        output_schema: Mapping[str, Any] | None = None,
    ) -> Agent[Any]:
        return Agent(
            instructions,
            name=str(member.name),
            model=model,
            tools=tools,
            max_steps=member.max_steps,
            output_type=output_schema,
        )
