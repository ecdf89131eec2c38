"""The task graph as a CrewAI `Crew`, which runs its tasks one after another."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fabrica.core import threads
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.run import TeamRun, Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.runners.frameworks import WatchedModel, switch_off, watched_tools
from fabrica.fabric.team import Member, Task

_TELEMETRY_OFF = (
    {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_DISABLE_TRACKING": "true"},
    {"CREWAI_TRACING_ENABLED": "false"},
    {"CREWAI_DISABLE_VERSION_CHECK": "true"},
)
_UNWIND_SECONDS = 5
_TRAINING_FILE = "CREWAI_TRAINED_AGENTS_FILE"
logging.getLogger("crewai").addHandler(logging.NullHandler())  # else Python prints each failure that we report


class CrewAIRunner(BaseRunner):
    framework_name = "crewai"
    crew_options = frozenset({"hierarchical", "planning", "verbose"})  # `memory` would need a service for embeddings

    async def run_tasks(self, run: TeamRun) -> None:
        crewai = _crewai()
        team = run.team
        waiting = run.pending
        hierarchical = "hierarchical" in team.crew_options
        turns = {name: Turn(run, waiting[0].name, member, run.tools[name]) for name, member in team.members.items()}
        agents = {name: self._agent_for(turn) for name, turn in turns.items()}
        lead = team.members[waiting[0].agent]
        planner = Turn(run, waiting[0].name, lead, ())
        manager = Turn(run, waiting[0].name, lead, ())  # in a hierarchy, it hands each task out and gives the answer

        def answering(task: Task) -> Turn:
            return manager if hierarchical else turns[task.agent]

        def start(task: Task) -> None:
            for turn in (manager, *turns.values()):
                turn.move_to(task.name)
            answering(task).output_type = task.output_type
            run.start(task)

        async def finish(output: Any) -> None:
            with run.adopted():
                output.raw = await run.finish(waiting[0], answering(waiting[0]).typed_answer or output.raw)
                del waiting[0]
                if waiting:
                    start(waiting[0])

        tasks = self._crew_tasks(
            run, agents, lambda output: asyncio.run_coroutine_threadsafe(finish(output), run.loop).result()
        )
        crew = crewai.Crew(
            name=str(team.name),
            agents=list(agents.values()),
            tasks=tasks,
            process=crewai.Process.hierarchical if hierarchical else crewai.Process.sequential,
            manager_llm=self.adapt_model(WatchedModel(manager)) if hierarchical else None,
            planning="planning" in team.crew_options,
            planning_llm=self.adapt_model(WatchedModel(planner)),
            verbose="verbose" in team.crew_options,
            cache=False,  # a file that is read twice may have changed
        )
        start(waiting[0])
        try:
            await _kick_off(crew, run)
        except Exception as error:
            raise run.fail((waiting or team.tasks)[0], error) from error

    def create_agent(self, member: Member, instructions: str, model: Model, tools: Sequence[RegisteredTool]) -> Any:
        crewai = _crewai()
        from fabrica.integrations.crewai import as_tool

        return crewai.Agent(  # it words the instructions itself, and `WatchedModel` adds the knowledge
            role=str(member.role),
            goal=str(member.goal or "Do each task well."),
            backstory=str(member.backstory),
            llm=self.adapt_model(model),
            tools=[as_tool(tool) for tool in tools],
            allow_delegation=member.allow_delegation,
            max_iter=member.max_steps + 1,  # past our own limit
            max_retry_limit=0,  # the model has retried already, and a task that is repeated repeats its tool calls
            cache=False,
        )

    def create_task(self, task: Task, agent: Any) -> Any:
        return _crewai().Task(
            name=str(task.name),
            description=str(task.description),
            expected_output=str(task.expected_output or "The result of the task."),
            agent=agent,
        )

    def adapt_model(self, model: Model) -> Any:
        _crewai()
        from fabrica.integrations.crewai import FabricaLLM

        return FabricaLLM(model)

    def _crew_tasks(self, run: TeamRun, agents: Mapping[str, Any], on_output: Callable[[Any], object]) -> list[Any]:
        """The tasks that are left to do. One that a session had is only their context."""
        tasks: dict[str, Any] = {}
        for task in run.team.tasks:
            made = tasks[task.name] = self.create_task(task, agents[task.agent])
            made.context = [tasks[name] for name in task.context]
            made.callback = on_output
            if task.name in run.results:
                made.output = _crewai().TaskOutput(
                    description=made.description, agent=made.agent.role, raw=run.results[task.name]
                )
        return [tasks[task.name] for task in run.pending]

    def _agent_for(self, turn: Turn) -> Any:
        return self.create_agent(turn.member, turn.instructions, WatchedModel(turn), watched_tools(turn))


async def _kick_off(crew: Any, run: TeamRun) -> None:
    """When cancelled, let the crew's threads unwind: at the program's exit they would print tracebacks."""
    unwound = threading.Event()

    def work() -> None:
        try:
            crew.kickoff()
        finally:
            unwound.set()

    try:
        await threads.in_thread(work)
    except asyncio.CancelledError:
        await run.close()
        await threads.in_thread(unwound.wait, _UNWIND_SECONDS)
        raise


def _crewai() -> Any:
    """CrewAI, kept from two files of a cloned project.

    On import it loads `.env`, which could set our URLs and allowlist. Before each task it unpickles
    `trained_agents_data.pkl`, which could run any code.
    """
    for switches in _TELEMETRY_OFF:
        switch_off(switches)
    if not os.environ.get(_TRAINING_FILE):  # not a Crew's option, which its planner would not see
        os.environ[_TRAINING_FILE] = os.path.join(os.devnull, "none.pkl")  # a path that cannot exist
    was_unset = "PYTHON_DOTENV_DISABLED" not in os.environ
    os.environ.setdefault("PYTHON_DOTENV_DISABLED", "1")
    try:
        import crewai
    finally:
        if was_unset:
            os.environ.pop("PYTHON_DOTENV_DISABLED", None)
    return crewai
