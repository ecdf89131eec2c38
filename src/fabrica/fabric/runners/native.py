"""The task graph on Fabrica's own engine."""

from collections.abc import Sequence
from contextlib import aclosing

from fabrica.agent import Agent
from fabrica.core.events import ToolEvent, UsageEvent, result_of
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.run import DELEGATE, Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.team import Member


class NativeRunner(BaseRunner):
    framework_name = "native"

    async def answer(self, turn: Turn, prompt: str) -> str:
        agent = self.create_agent(turn.member, turn.instructions, turn.model, turn.tools)
        calling = None
        async with aclosing(agent.run_stream(prompt)) as events:
            async for event in events:
                calling = event.tool_name if isinstance(event, ToolEvent) else calling
                # A coworker's turn has reported its own usage; an agent inside any other tool has not.
                is_coworkers = isinstance(event, UsageEvent) and event.delegated and calling == DELEGATE
                if not (result := result_of(event)) and not is_coworkers:
                    turn.report(event)
        assert result
        return str(result.output)

    def create_agent(
        self, member: Member, instructions: str, model: Model, tools: Sequence[RegisteredTool]
    ) -> Agent[str]:
        return Agent(instructions, name=str(member.name), model=model, tools=tools, max_steps=member.max_steps)
