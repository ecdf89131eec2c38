"""The review: plan, ask, check."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fabrica.core import threads
from fabrica.core.context import RunContext
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.engine.transcript import new_conversation_id
from fabrica.git.repository import Repository
from fabrica.models.providers import load_model
from fabrica.review.checking import checked
from fabrica.review.options import ReviewOptions
from fabrica.review.plan import ReviewPlan, make_plan
from fabrica.review.results import Review, ReviewError, SkippedFile
from fabrica.system.exclusions import settings_for
from fabrica.system.settings import Settings, load_settings

Folder = str | os.PathLike[str] | None
Progress = Callable[[int, int], None]


async def review(
    options: ReviewOptions | None = None,
    *,
    model: Model | str | None = None,
    cwd: Folder = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Review:
    """Review a change in a git repository. Nothing in the repository is written or run.

        result = await review(ReviewOptions(base="main"))
        for finding in result.findings:
            print(finding.priority, finding.path, finding.start_line, finding.title)

    Args:
        options: What to review. By default, all uncommitted work.
        model: A model or its name. By default the one in the settings.
        cwd: A folder in the repository. By default the current one.
        settings: Settings that are already loaded. By default they are read for `cwd`.
        progress: Called with the parts done and the parts planned.

    Raises:
        ReviewError: The model gave an answer for no part. If only some fail, see the result's `status`.
        FabricaError: Git cannot give the change, for example for an unknown ref.
    """
    options = options or ReviewOptions()
    plan, model, settings = await threads.in_thread(_prepare, options, model, cwd, settings)
    return await _carry_out(plan, model, options.reasoning_effort or settings.reasoning_effort, progress)


def review_sync(
    options: ReviewOptions | None = None,
    *,
    model: Model | str | None = None,
    cwd: Folder = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Review:
    """`review` for sync code: `review_sync(ReviewOptions(staged=True)).findings`."""
    return threads.run_sync(review(options, model=model, cwd=cwd, settings=settings, progress=progress))


def plan_review(options: ReviewOptions, *, cwd: Folder = None, settings: Settings | None = None) -> ReviewPlan:
    """What would be sent, with no model call."""
    plan, _, _ = _prepare(options, None, cwd, settings)
    return plan


def outline(plan: ReviewPlan) -> Review:
    """What is known before the model is asked."""
    return Review(
        plan.target,
        files=tuple(dict.fromkeys(each.name for each in plan.changes)),
        not_reviewed=tuple(plan.not_reviewed),
        masked=tuple(each.name for each in plan.changes if each.masked),
    )


async def _carry_out(plan: ReviewPlan, model: Model, effort: str | None, progress: Progress | None) -> Review:
    if not plan.parts:
        return outline(plan)
    from fabrica.review.reviewer import review_parts  # Pydantic is slow to load, and a refusal needs none

    context: RunContext[None] = RunContext(parent=RunContext.current(), conversation_id=new_conversation_id())
    with context.as_parent():
        results = await review_parts(plan, model, effort, progress)
    if not any(result.succeeded for result in results):
        raise _failure(results[0])
    answers = [result.output.findings for result in results if result.succeeded]
    findings, dropped = await threads.in_thread(checked, plan, answers)
    outcome = replace(outline(plan), findings=tuple(findings), dropped=dropped, usage_by_model=context.usage_by_model)
    return _with_failures(outcome, plan, results)


def _prepare(
    options: ReviewOptions, model: Model | str | None, cwd: Folder, settings: Settings | None
) -> tuple[ReviewPlan, Model, Settings]:
    folder = Path(cwd or ".").absolute()
    settings = settings_for(folder, settings or load_settings(cwd=folder), options.exclude)
    model = load_model(model, settings)
    plan = make_plan(Repository.open(cwd, options.git_timeout), options, settings, model.context_window)
    return plan, model, settings


def _with_failures(outcome: Review, plan: ReviewPlan, results: Sequence[RunResult[Any]]) -> Review:
    failed = [(part, result) for part, result in zip(plan.parts, results, strict=True) if not result.succeeded]
    if not failed:
        return outcome
    skipped = {each.path: each for each in outcome.not_reviewed}
    for part, _ in failed:
        for name in part.files:
            if name not in skipped or skipped[name].reason == "too_large":
                skipped[name] = SkippedFile(name, "failed")
    error = _failure(failed[0][1], f"{len(failed)} of the review's {len(results)} parts")
    return replace(outcome, not_reviewed=tuple(skipped.values()), status=error.code, error=str(error))


def _failure(result: RunResult[Any], what: str = "The review") -> ReviewError:
    if result.status == "max_steps":
        advice = "Try again, with a higher --max-calls or another model."
        return ReviewError(f"{what} failed: the model gave no usable answer. {advice}", code="invalid_output")
    return ReviewError(f"{what} failed: {result.error}", code=result.status)
