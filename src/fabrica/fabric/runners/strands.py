"""The task graph as a Strands `Graph`: a node for each task, a Strands agent inside it."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from fabrica.core.errors import FabricaError
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.run import TeamRun, Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.runners.frameworks import WatchedModel, switch_off, watched_tools
from fabrica.fabric.team import Member, Task

_TELEMETRY_OFF = {"STRANDS_OTEL_DISABLED": "true"}
logging.getLogger("strands").addHandler(logging.NullHandler())  # else Python prints its notes on a cancelled run


class StrandsRunner(BaseRunner):
    framework_name = "strands"

    async def run_tasks(self, run: TeamRun) -> None:
        switch_off(_TELEMETRY_OFF)
        from strands.multiagent import GraphBuilder
        from strands.multiagent.base import MultiAgentBase, MultiAgentResult, Status

        class TaskNode(MultiAgentBase):
            """A bare agent as a node would get the graph's one task as its prompt, not its own."""

            def __init__(self, task: Task) -> None:
                super().__init__()
                self._task = task

            async def invoke_async(self, *_: Any, **__: Any) -> MultiAgentResult:
                with suppress(FabricaError):  # the run has noted it; Strands would log it with a traceback
                    await run.perform(self._task, run.results)
                return MultiAgentResult(status=Status.FAILED if run.failure else Status.COMPLETED)

        def all_done(task: Task) -> Any:  # a node starts on any one of its edges
            return lambda state: {nodes[name] for name in task.context} <= state.results.keys()

        graph, nodes, edges = GraphBuilder(), run.team.identifiers(), run.team.edges()
        for task in run.team.tasks:
            graph.add_node(TaskNode(task), nodes[task.name])
            for name in edges[task.name]:
                graph.add_edge(nodes[name], nodes[task.name], all_done(task))
        graph.set_max_node_executions(len(nodes) + 1)
        await _cancellable(graph.build().invoke_async(str(run.team.name)))

    async def answer(self, turn: Turn, prompt: str) -> str:
        agent = self.create_agent(turn.member, turn.instructions, WatchedModel(turn), watched_tools(turn))
        result = await agent.invoke_async(prompt)
        return "".join(block.get("text", "") for block in result.message["content"])

    def create_agent(self, member: Member, instructions: str, model: Model, tools: Sequence[RegisteredTool]) -> Any:
        llm = self.adapt_model(model)
        from strands import Agent

        from fabrica.integrations.strands import as_tool

        return Agent(
            llm,
            tools=[as_tool(tool) for tool in tools],
            system_prompt=instructions,
            name=str(member.name),
            callback_handler=None,  # the default one prints
            retry_strategy=None,  # the model has retried already
        )

    def adapt_model(self, model: Model) -> Any:
        switch_off(_TELEMETRY_OFF)
        from fabrica.integrations.strands import FabricaStrandsModel

        return FabricaStrandsModel(model)


async def _cancellable(work: Coroutine[Any, Any, object]) -> None:
    """Repeat a cancel until it holds. Strands polls with `wait_for`, which on Python 3.11 can swallow one."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=1)
