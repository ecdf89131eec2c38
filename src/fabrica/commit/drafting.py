"""Carrying out a plan: the evidence of its parts at once, and then the message."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, TypeVar

from fabrica.agent import Agent
from fabrica.commit import prompts
from fabrica.commit.answers import BriefDraft, BriefEvidence, ConventionalDraft, Draft, Evidence
from fabrica.commit.errors import CommitError
from fabrica.commit.plan import CommitPlan, Request
from fabrica.core.events import RetryEvent, UsageEvent, result_of
from fabrica.core.messages import Item, TextMessage
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.text import clip
from fabrica.core.usage import Usage
from fabrica.git.changes import fair_share

DEFAULT_EFFORT = "low"
MAX_EVIDENCE_CHARS = 50_000
_CALLS_AT_ONCE = 10
AnswerT = TypeVar("AnswerT", bound=Evidence)
Progress = Callable[[int, int], None]  # calls done, and calls planned
_DRAFTS: dict[str, type[Draft | ConventionalDraft]] = {
    "conventional": ConventionalDraft,
    "brief": BriefDraft,
    "free": Draft,
}
_log = logging.getLogger("fabrica")


class Drafting:
    def __init__(
        self, plan: CommitPlan, model: Model, effort: str | None, usage: dict[str, Usage], progress: Progress | None
    ) -> None:
        self._plan, self._model, self._usage, self._progress = plan, model, usage, progress
        self._chosen_effort = effort or model.reasoning_effort
        self._effort: str | None = self._chosen_effort or DEFAULT_EFFORT
        self._spare_calls = plan.max_calls - plan.calls
        self._done = self.calls_made = 0
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def draft(self) -> Draft | ConventionalDraft:
        plan = self._plan
        self._report()
        request = plan.requests[0]
        if plan.synthesis:
            prompt = prompts.from_evidence(plan.overview, await self._evidence(), plan.background)
            request = Request(plan.synthesis.instructions, prompt)
        return await self._ask(request, _DRAFTS[plan.style], "Writing the message")

    async def _evidence(self) -> list[str]:
        plan, count = self._plan, len(self._plan.requests)
        names = plan.files if plan.per_file else [f"part {number + 1} of {count}" for number in range(count)]
        tasks = [
            asyncio.create_task(
                self._ask(request, BriefEvidence if plan.style == "brief" else Evidence, f"The analysis of {name}")
            )
            for request, name in zip(plan.requests, names, strict=True)
        ]
        try:
            answers = await asyncio.gather(*tasks)
        finally:  # one failure ends them all: no quota is spent on a message that cannot be written
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        evidence = ["\n".join(f"- {each.files}: {each.change}" for each in answer.evidence) for answer in answers]
        if plan.per_file and (size := sum(map(len, evidence))) > MAX_EVIDENCE_CHARS:
            raise CommitError(
                f"The evidence has {size:,} characters, over the limit of {MAX_EVIDENCE_CHARS:,}. "
                "Stage fewer files, or use --strategy packed.",
                code="evidence_too_large",
            )
        share = fair_share(map(len, evidence), min(MAX_EVIDENCE_CHARS, plan.budget - len(plan.overview)))
        return [clip(text, max(1, share)) for text in evidence]

    async def _ask(self, request: Request, answer_type: type[AnswerT], task: str) -> AnswerT:
        async with self._slots:
            effort = self._effort
            result = await self._call(request, answer_type)
            if effort != self._chosen_effort and re.search(r"(?i)reasoning|thinking", result.error or ""):
                self._effort = None  # the default effort is our idea, and a model that does not reason refuses it
                result = await self._call(request, answer_type)
            if result.status == "max_steps" and self._spare_calls > 0:
                self._spare_calls -= 1
                result = await self._call(request, answer_type, result.history)
        if result.status == "max_steps":
            raise CommitError(
                f"{task} failed: the model's answer cannot be used ({_fault(result)}). Try again, or another model.",
                code="invalid_output",
            )
        if not result.succeeded:
            raise CommitError(f"{task} failed: {result.error}", code=result.status)
        self._done += 1
        self._report()
        return result.output

    async def _call(
        self, request: Request, answer_type: type[AnswerT], history: tuple[Item, ...] = ()
    ) -> RunResult[AnswerT]:
        """One model call. After an unusable answer the run stops at `max_steps`, and its history asks for a repair."""
        self.calls_made += 1
        agent = Agent(
            request.instructions, output_type=answer_type, model=self._model, reasoning_effort=self._effort, max_steps=1
        )
        async with aclosing(agent.run_stream(None if history else request.prompt, history=history)) as events:
            async for event in events:
                if isinstance(event, UsageEvent):
                    self._usage[event.model] = self._usage.get(event.model, Usage()) + event.usage
                elif isinstance(event, RetryEvent):
                    level = logging.WARNING if event.delay > 5 else logging.DEBUG
                    _log.log(level, "%s Trying again in %.1f s.", event.message, event.delay)
        result = result_of(event)
        assert result
        return result

    def _report(self) -> None:
        if self._progress:
            self._progress(self._done, self._plan.calls)


def _fault(result: RunResult[Any]) -> str:
    """What the engine told the model was wrong."""
    last = result.history[-1]
    told = last.text.partition("\n")[0].partition(": ")[2] if isinstance(last, TextMessage) else "it called a tool"
    return told.removeprefix("the value: ").removeprefix("Value error, ").removesuffix(".")
