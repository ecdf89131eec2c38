"""Evaluations from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Unpack

from fabrica.agent.facade import Agent
from fabrica.batch.api import InputOptions, rows_of
from fabrica.batch.batch import OnProgress
from fabrica.batch.evaluation.grading import JUDGE_SCHEMA, judge_instructions
from fabrica.batch.evaluation.report import Evaluation
from fabrica.batch.evaluation.run import Candidate, Evaluator, Plan, split_effort
from fabrica.batch.identity import Identity
from fabrica.batch.tables.rows import Source
from fabrica.core import threads
from fabrica.core.errors import InputError
from fabrica.core.ports import Model

Choice = str | Model | Agent[Any]
Candidates = Sequence[Choice] | Mapping[str, Choice]
_PLAN_FIELDS = {field.name for field in fields(Plan)}


class EvaluationOptions(InputOptions, total=False):
    """The keyword arguments of `evaluate`, which describes each."""

    expect: str | Sequence[str]
    judge: str | None
    judge_model: str | Model | None
    sample: int
    seed: int
    tolerance: float
    min_accuracy: float
    max_credits: float | None
    concurrency: int
    restart: bool
    output: str | os.PathLike[str] | None
    on_progress: OnProgress | None


async def evaluate(candidates: Candidates, rows: Source, **options: Unpack[EvaluationOptions]) -> Evaluation:
    """Find the cheapest candidate that is good enough, on a random sample of the rows. Calling it again resumes.

    Args:
        candidates: Names such as `gpt-6-luna:low`, `Model`s or `Agent`s. A dict of them gives each its name.
        rows: As for `run_batch`, and so are `prompt`, `skip_empty`, `sheet`, `encoding`, `attach` and `workspace`.
        expect: The column of right answers. With an output type, a list of `COLUMN` or `FIELD=COLUMN`. Without it or
            a judge, the score is the agreement with the first candidate.
        judge: A criterion, by which a model grades each answer.
        judge_model: That model. The default is the first candidate, unless that is an `Agent`.
        sample: How many rows to draw. The default is 500.
        seed: Chooses another sample.
        tolerance: How many percentage points below the best are still good enough. The default is 2.
        min_accuracy: A share from 0 to 1. A candidate below it is not recommended.
        max_credits: Stop when this input and prompt have cost this much over all runs.
        concurrency: The most rows that run at once.
        restart: Drop the earlier answers, and ask again.
        output: A file for the answers side by side, disagreements first.
        on_progress: Called with a `BatchReport` four times a second.

    Example:
        evaluation = await evaluate(["gpt-6.2-sol", "gpt-6-luna"], "reviews.csv", prompt="Mood? {text}", expect="mood")
    """
    if unknown := options.keys() - EvaluationOptions.__optional_keys__:
        raise TypeError(f"evaluate() got an unexpected keyword argument {min(unknown)!r}")
    if not candidates or not isinstance(candidates, list | tuple | Mapping):
        raise InputError("The first argument is a list or a dict of model names, Models or Agents.")
    named = list(candidates.items()) if isinstance(candidates, Mapping) else [(None, each) for each in candidates]
    judge = None
    if (criterion := options.get("judge")) is not None:
        model = options.get("judge_model") or named[0][1]
        if isinstance(model, Agent):
            raise InputError("Say which model grades the answers, with `judge_model=`.")
        judge = _candidate(None, _agent(model, judge_instructions(criterion), JUDGE_SCHEMA))
    given: dict[str, Any] = {key: value for key, value in options.items() if key in _PLAN_FIELDS}
    expect = options.get("expect") or ()
    given["expect"] = [expect] if isinstance(expect, str) else expect
    contenders = [_candidate(name, choice) for name, choice in named]
    return await Evaluator(contenders, judge, rows_of(rows, options), Plan(**given)).run()


def evaluate_sync(candidates: Candidates, rows: Source, **options: Unpack[EvaluationOptions]) -> Evaluation:
    """`evaluate` for sync code, with the same arguments. It works in a notebook too.

    Example:
        print(evaluate_sync(["gpt-6.2-sol", "gpt-6-luna"], "reviews.csv", prompt="Mood? {text}").recommended)
    """
    return threads.run_sync(evaluate(candidates, rows, **options))


def _candidate(name: str | None, choice: Choice) -> Candidate:
    agent = choice if isinstance(choice, Agent) else _agent(choice)
    identity = Identity.of(agent)
    if name is not None:  # agents may differ in what no identity shows, such as a tool's body
        identity = replace(identity, setup=name)
    elif isinstance(choice, str):
        name = choice
    else:
        parts = [identity.settings["model"] or identity.default_model, identity.settings["reasoning_effort"]]
        name = ":".join(str(part) for part in parts if part)
    return Candidate(name, agent.run, identity)


def _agent(model: str | Model, instructions: str = "", output_type: object = None) -> Agent[Any]:
    effort = None
    if isinstance(model, str):
        model, effort = split_effort(model)
    return Agent(instructions, output_type=output_type, model=model, reasoning_effort=effort)
