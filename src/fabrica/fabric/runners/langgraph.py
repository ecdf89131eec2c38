"""The task graph as a LangGraph `StateGraph`: a node for each task, a LangChain agent inside it."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, TypedDict

from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.run import TeamRun, Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.runners.frameworks import WatchedModel, switch_off, watched_tools
from fabrica.fabric.team import Member, Task

_TELEMETRY_OFF = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


class _State(TypedDict):
    results: Annotated[dict[str, str], operator.or_]


class LangGraphRunner(BaseRunner):
    framework_name = "langgraph"

    async def run_tasks(self, run: TeamRun) -> None:
        switch_off(_TELEMETRY_OFF)
        from langgraph.graph import START, StateGraph

        async def perform(task: Task, state: _State) -> _State:
            return {"results": {task.name: await run.perform(task, state["results"])}}

        graph, nodes, edges = StateGraph(_State), run.team.identifiers(), run.team.edges()
        for task in run.team.tasks:
            graph.add_node(nodes[task.name], partial(perform, task))
            graph.add_edge([nodes[name] for name in edges[task.name]] or START, nodes[task.name])  # waits for all
        await graph.compile().ainvoke({"results": {}}, {"recursion_limit": len(nodes) + 1})

    async def answer(self, turn: Turn, prompt: str) -> str:
        agent = self.create_agent(turn.member, turn.instructions, WatchedModel(turn), watched_tools(turn))
        limit = 2 * turn.member.max_steps + 2  # past our own, which has the better message
        state = await agent.ainvoke({"messages": [{"role": "user", "content": prompt}]}, {"recursion_limit": limit})
        return str(state["messages"][-1].text)

    def create_agent(self, member: Member, instructions: str, model: Model, tools: Sequence[RegisteredTool]) -> Any:
        llm = self.adapt_model(model)
        from langchain.agents import create_agent

        from fabrica.integrations.langchain import as_tool

        return create_agent(llm, [as_tool(tool) for tool in tools], system_prompt=instructions)

    def adapt_model(self, model: Model) -> Any:
        switch_off(_TELEMETRY_OFF)
        from fabrica.integrations.langchain import FabricaChatModel

        return FabricaChatModel(model)
