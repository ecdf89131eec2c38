"""Carrying out a plan: the evidence of its parts at once, and then the message."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError

from fabrica.agent.facade import Agent
from fabrica.commit import prompts
from fabrica.commit.answers import BriefEvidence, Draft, Evidence, draft_type
from fabrica.commit.errors import CommitError
from fabrica.commit.plan import CommitPlan, Request
from fabrica.core.messages import AssistantMessage, Item, TextMessage
from fabrica.core.notices import result_with_warnings
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.text import clip, unfenced
from fabrica.core.validation import problems_in
from fabrica.git.changes import fair_share

DEFAULT_EFFORT = "low"
MAX_EVIDENCE_CHARS = 50_000
_CALLS_AT_ONCE = 10
_REJECTED = ("request_rejected", "reasoning_unsupported")
AnswerT = TypeVar("AnswerT", bound=Evidence)
Progress = Callable[[int, int], None]  # calls done, and calls planned


class Drafting:
    def __init__(self, plan: CommitPlan, model: Model, effort: str | None, progress: Progress | None) -> None:
        self._plan = plan
        self._model = model
        self._progress = progress
        self._chosen_effort = effort or model.reasoning_effort
        self._effort: str | None = self._chosen_effort or DEFAULT_EFFORT
        self._spare_calls = plan.max_calls - plan.calls
        self._done = self.calls_made = 0
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def draft(self) -> tuple[Draft, CommitPlan]:
        """The draft, and the plan for asking again: one request, which holds the evidence if there was any."""
        plan = self._plan
        self._report()
        request = plan.requests[0]
        if plan.synthesis:
            prompt = prompts.from_evidence(plan.overview, await self._evidence(), plan.background)
            request = Request(plan.synthesis.instructions, prompt)
        draft = await self._ask(request, draft_type(plan.style, plan.rules), "Writing the message")
        return draft, replace(plan, requests=(request,), synthesis=None)

    async def _evidence(self) -> list[str]:
        plan, count = self._plan, len(self._plan.requests)
        names = plan.files if plan.per_file else [f"part {number + 1} of {count}" for number in range(count)]
        answer_type = BriefEvidence if plan.style == "brief" else Evidence
        parts = zip(plan.requests, names, strict=True)
        tasks = [asyncio.create_task(self._ask(part, answer_type, f"The analysis of {name}")) for part, name in parts]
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
            if effort != self._chosen_effort and result.status in _REJECTED:
                self._effort = None  # the default effort is our idea, and a model that does not reason refuses it
                result = await self._call(request, answer_type)
            if result.status == "max_steps" and self._spare_calls > 0:
                self._spare_calls -= 1
                result = await self._call(request, answer_type, result.history)
        if result.status == "max_steps":
            problem = f"the model's answer cannot be used ({_fault(result, answer_type)})"
            raise CommitError(f"{task} failed: {problem}. Try again, or another model.", code="invalid_output")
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
        messages = [TextMessage(text) for text in (request.prompt, *request.notes)]
        return await result_with_warnings(agent.run_stream(None if history else messages, history=history))

    def _report(self) -> None:
        if self._progress:
            self._progress(self._done, self._plan.calls)


def _fault(result: RunResult[Any], answer_type: type[Evidence]) -> str:
    """What is wrong with the model's last answer."""
    answers = [item.text for item in result.history if isinstance(item, AssistantMessage)]
    try:
        answer_type.model_validate_json(unfenced(answers[-1] if answers else ""))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            return str(first["ctx"]["error"])
        return "it is not JSON" if first["type"] == "json_invalid" else problems_in(error)
    return "it called a tool"
