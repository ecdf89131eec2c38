"""One run of a team, whatever the runtime: its results, usage and events, and each agent's turn at a task."""

import asyncio
import logging
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fabrica.core.errors import FabricaError, ToolError
from fabrica.core.events import Event, UsageEvent
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.core.usage import Usage
from fabrica.fabric.errors import RunnerError
from fabrica.fabric.progress import TaskEvent
from fabrica.fabric.team import Member, Task, Team

MAX_CONCURRENT_TASKS = 8
DELEGATE = "delegate_to_coworker"


@dataclass
class Turn:
    """One agent at work on one task."""

    run: "TeamRun"
    task: str
    member: Member
    tools: Sequence[RegisteredTool]
    steps: int = 0

    @property
    def model(self) -> Model:
        return self.run.models[self.member.llm]

    @property
    def instructions(self) -> str:
        return f"{self.member.instructions}\n\n{self.run.knowledge}".strip()

    def report(self, event: Event) -> None:
        self.run.emit(TaskEvent(self.task, self.member.name, "progress", event))


class TeamRun:
    def __init__(
        self,
        team: Team,
        answer: Callable[[Turn, str], Awaitable[str]],
        models: Mapping[str, Model],
        knowledge: str,
        on_event: Callable[[TaskEvent], object],
    ) -> None:
        self.team, self.models, self.knowledge = team, models, knowledge
        self.tools: Mapping[str, Sequence[RegisteredTool]] = {}  # by agent
        self.results: dict[str, str] = {}
        self.usage: dict[str, Usage] = {}
        self.failure: FabricaError | None = None  # the first
        self.is_over = False
        self.loop = asyncio.get_running_loop()
        self._answer, self._on_event, self._thread = answer, on_event, threading.current_thread()
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_TASKS)
        self._adopted: set[asyncio.Future[object]] = set()

    async def perform(self, task: Task, results: Mapping[str, str]) -> str:
        """Do one task, given the `results` of its context."""
        async with self._slots:
            if self.failure:
                raise self.failure
            member = self.team.members[task.agent]
            tools = [*self.tools[member.name], *self._delegation(task, member)]
            self.start(task)
            try:
                output = await self._answer(Turn(self, task.name, member, tools), task.prompt(results))
            except Exception as error:
                raise self.fail(task, error) from error
            self.finish(task, output)
            return output

    def start(self, task: Task) -> None:
        self.emit(TaskEvent(task.name, task.agent, "start"))

    def finish(self, task: Task, output: str) -> None:
        self.results[str(task.name)] = output
        self.emit(TaskEvent(task.name, task.agent, "finish", text=output))

    def fail(self, task: Task, error: Exception) -> FabricaError:
        cause = expected_cause(error)
        message = str(cause)
        if cause.code == "max_steps":
            message = f"It reached its limit of {self.team.members[task.agent].max_steps} steps. Raise `max_iter`."
        self.emit(TaskEvent(task.name, task.agent, "failed", text=message))
        self.failure = self.failure or FabricaError(f"The task `{task.name}` failed. {message}", code=cause.code)
        return self.failure

    async def adopt(self, work: Awaitable[object]) -> object:
        """Await what a framework's thread started, so that it is cancelled when the run ends."""
        task = asyncio.ensure_future(work)
        self._adopted.add(task)
        task.add_done_callback(self._adopted.discard)
        return await task

    async def close(self) -> None:
        self.is_over = True
        if running := [task for task in self._adopted if task.cancel()]:
            await asyncio.wait(running)

    def emit(self, event: TaskEvent) -> None:
        """Safe on any thread: the listener is always called on the run's own."""
        if threading.current_thread() is not self._thread:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self.emit, event)
        elif not self.is_over:
            if isinstance(spent := event.event, UsageEvent):
                self.usage[spent.model] = self.usage.get(spent.model, Usage()) + spent.usage
            self._on_event(event)

    def _delegation(self, task: Task, member: Member) -> list[RegisteredTool]:
        """A coworker works with its own tools and cannot hand the job on, so no chain of them runs for ever."""
        others = {name: each for name, each in self.team.members.items() if each is not member}
        if not member.allow_delegation or not others:
            return []

        async def delegate(arguments: Mapping[str, Any]) -> str:
            name, job = arguments.get("coworker"), arguments.get("task")
            if not isinstance(name, str) or name not in others or not isinstance(job, str) or not job.strip():
                message = f"Invalid arguments: give `task`, and `coworker` as one of: {', '.join(others)}."
                raise ToolError(message, code="invalid_arguments")
            try:
                return await self._answer(Turn(self, task.name, others[name], self.tools[name]), job)
            except Exception as error:
                raise ToolError(f"{name} failed: {expected_cause(error)}") from error

        roster = "\n".join(re.sub(r"\s+", " ", f"- {name}: {each.role}. {each.goal}") for name, each in others.items())
        properties = {
            "coworker": {"type": "string", "enum": list(map(str, others))},
            "task": {"type": "string", "description": "The whole job or question. The coworker sees nothing else."},
        }
        schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        return [RegisteredTool(ToolDefinition(DELEGATE, f"Hand a job to a coworker:\n{roster}", schema), delegate)]


def expected_cause(error: BaseException) -> FabricaError:
    """Our own error from inside whatever a framework wrapped it in, so that its code is the same on every runtime."""
    cause: BaseException | None = error
    for _ in range(20):  # a chain of causes can loop
        if isinstance(cause, FabricaError):
            return cause
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause and cause.__cause__
    logging.getLogger("fabrica").debug("The runtime raised", exc_info=error)
    return RunnerError(f"The runtime raised {type(error).__name__}: {error}")
