"""A fabric agent that is ready to run: checked, with its tools granted and its knowledge read."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Protocol

from fabrica.core import threads
from fabrica.core.budget import Budget
from fabrica.core.errors import FabricaError
from fabrica.core.ports import Journal, Model
from fabrica.engine.transcript import new_conversation_id
from fabrica.fabric.kept_tasks import KeptTasks
from fabrica.fabric.options import FabricOptions
from fabrica.fabric.output_files import check_files
from fabrica.fabric.progress import FabricResult, TaskEvent
from fabrica.fabric.run import TeamRun, Turn, expected_cause
from fabrica.fabric.team import Team
from fabrica.fabric.toolkit import Toolkit

if TYPE_CHECKING:
    from fabrica.sessions import Session

Listener = Callable[[TaskEvent], object]


class Runtime(Protocol):
    """What a run needs of a runner."""

    framework_name: str
    options: FabricOptions

    async def run_tasks(self, run: TeamRun) -> None: ...

    async def answer(self, turn: Turn, prompt: str) -> str: ...


class FabricAgent:
    """A team that is ready to run, from `compose_fabric_agent`. One can serve many runs at once.

    `name` is the manifest's name for it, `runtime` is where it runs, and `inputs` lists the names that a run needs.
    """

    def __init__(
        self, runner: Runtime, team: Team, models: Mapping[str, Model], toolkit: Toolkit, knowledge: str
    ) -> None:
        self.name, self.runtime, self.inputs = str(team.name), runner.framework_name, team.inputs
        self._runner, self._team, self._models, self._toolkit = runner, team, models, toolkit
        self._knowledge, self._budget = knowledge, Budget(1, timeout=runner.options.get("timeout"))
        self._conversation_id = new_conversation_id()  # for all tasks and runs, so that they share the prompt cache

    async def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        on_event: Listener | None = None,
        session: "str | Session | None" = None,
    ) -> FabricResult:
        """Run every task. A failed run is a result too: see `succeeded`.

            result = await agent.run({"input": "CHANGES.md"}, on_event=print)

        Args:
            inputs: The values of the placeholders.
            on_event: Called with each `TaskEvent`. If it raises, the run stops and you get that exception.
            session: Keeps each finished task. Another run with the same session does only what is left or changed.
        """
        try:
            team = self._team.with_inputs(inputs or {})
            check_files(team, self._toolkit.access)
        except FabricaError as error:
            return FabricResult(error.code, error=str(error), runtime=self.runtime)
        clock, raised = asyncio.timeout(self._budget.timeout), list[Exception]()

        def listen(event: TaskEvent) -> None:
            try:
                if on_event and not raised:
                    on_event(event)
            except Exception as error:  # a framework would take it for its own, or for a tool's
                raised.append(error)
                if not clock.expired():
                    clock.reschedule(0)

        run = TeamRun(
            team, self._runner.answer, self._models, self._knowledge, listen, self._toolkit, self._conversation_id
        )
        async with AsyncExitStack() as resources:
            journal = None
            try:
                async with clock:
                    if session is not None:
                        journal = await self._resume(run, session, resources)
                    if run.pending:
                        run.tools = await self._toolkit.open(resources)
                        await self._runner.run_tasks(run)
            except Exception as error:
                if not raised and not run.failure:
                    run.failure = self._budget.out_of_time() if clock.expired() else expected_cause(error)
            finally:
                await run.close()
            if raised:
                raise raised[0]
            result = self._result(run)
            if journal:
                await journal.end(result.status)
        return result

    def run_sync(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        on_event: Listener | None = None,
        session: "str | Session | None" = None,
    ) -> FabricResult:
        """`run` for code that is not async."""
        return threads.run_sync(self.run(inputs, on_event=on_event, session=session))

    async def _resume(self, run: TeamRun, session: "str | Session", resources: AsyncExitStack) -> Journal:
        from fabrica.sessions import Session

        if isinstance(session, str):
            session = Session(session, options={"fabric_agent": self.name})
        run.context.session = session.name
        journal = await resources.enter_async_context(session.open())
        await run.resume(KeptTasks(journal, session.name, run.team, self._knowledge, self._toolkit.access.root))
        return journal

    def _result(self, run: TeamRun) -> FabricResult:
        names = [str(task.name) for task in run.team.tasks]
        text = "" if run.failure else run.results[names[-1]]
        by_url = {citation.url: citation for name in names for citation in run.citations[name]}
        return FabricResult(
            run.failure.code if run.failure else "success",
            text,
            str(run.failure) if run.failure else None,
            steps=run.context.usage.requests,
            usage_by_model=run.context.usage_by_model,
            _output=run.values.get(names[-1], text),
            citations=tuple(by_url.values()),
            runtime=self.runtime,
            task_outputs={name: run.results[name] for name in names if name in run.results},
            task_values={name: run.values[name] for name in names if name in run.values},
        )
