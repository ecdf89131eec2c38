"""An evaluation from start to end. It is one batch of every candidate on every sampled row, then one for the judge."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fabrica.batch.attempt import Answerer
from fabrica.batch.batch import DEFAULT_CONCURRENCY, Batch, OnProgress, RunOptions
from fabrica.batch.checkpoint import Pending
from fabrica.batch.evaluation.grading import Answer, Grade, grade, judge_prompt
from fabrica.batch.evaluation.inference import compare
from fabrica.batch.evaluation.report import CandidateReport, Evaluation, Graded, Metric, candidate_report, recommend
from fabrica.batch.evaluation.sample import Case, Labels, Sample, draw_sample
from fabrica.batch.evaluation.side_by_side import side_by_side
from fabrica.batch.identity import Identity
from fabrica.batch.intake import Intake
from fabrica.batch.local import LocalExecutor
from fabrica.batch.report import Outcome
from fabrica.batch.tables.output import Output
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Row, Template
from fabrica.batch.unnamed import evaluation_path, open_unnamed_checkpoint
from fabrica.core.errors import InputError
from fabrica.core.usage import UsageTally
from fabrica.system.settings import EFFORTS

DEFAULT_SAMPLE = 500
DEFAULT_TOLERANCE = 2.0
MAX_SAMPLE = 100_000
MAX_CANDIDATES = 20


class Candidate(NamedTuple):
    name: str
    answer: Answerer
    identity: Identity


@dataclass(frozen=True)
class Plan:
    """How to evaluate. `evaluate` describes each field."""

    expect: Sequence[str] = ()
    sample: int = DEFAULT_SAMPLE
    seed: int = 0
    tolerance: float = DEFAULT_TOLERANCE
    min_accuracy: float = 0
    max_credits: float | None = None
    concurrency: int = DEFAULT_CONCURRENCY
    restart: bool = False
    output: str | os.PathLike[str] | None = None
    on_progress: OnProgress | None = None

    def __post_init__(self) -> None:
        RunOptions(sample=self.sample, max_credits=self.max_credits)  # for its checks
        if self.sample > MAX_SAMPLE:
            raise InputError(f"A sample has at most {MAX_SAMPLE:,} rows, not {self.sample:,}.")
        if not 0 <= self.tolerance < 100:
            raise InputError(f"The tolerance is in percentage points, from 0 to below 100, not {self.tolerance}.")
        if not 0 <= self.min_accuracy <= 1:
            raise InputError(f"The least accuracy is a share from 0 to 1, such as 0.9, not {self.min_accuracy}.")


def split_effort(name: str) -> tuple[str, str | None]:
    """`gpt-6-luna:low` is a model and an effort. Any other colon is part of the name, as in `llama3:8b`."""
    model, _, effort = name.rpartition(":")
    return (model, effort) if model and effort in EFFORTS else (name, None)


class Evaluator:
    def __init__(self, candidates: Sequence[Candidate], judge: Candidate | None, rows: Rows, plan: Plan) -> None:
        self._candidates = candidates
        self._judge = judge
        self._rows = rows
        self._plan = plan
        self._metric: Metric = "accuracy" if plan.expect or judge else "agreement"
        self._fields = candidates[0].identity.answer_fields if candidates and not judge else []
        self._usage = UsageTally()
        self._total_credits: float | None = None
        self._stop: Outcome | None = None
        self._ungraded = 0
        self._path = evaluation_path(rows)
        self._checkpoint = ""
        self._check()

    async def run(self) -> Evaluation:
        plan = self._plan
        output = None if plan.output is None else Output(plan.output, self._rows.path)
        sample = await draw_sample(self._rows, Labels(plan.expect, self._fields), plan.sample, plan.seed)
        answered = await self._ask_candidates(sample.cases)
        if self._judge:
            graded = await self._ask_judge(self._judge, answered)
        else:
            graded = [(case, self._grades(case, answers)) for case, answers in answered]
        if output and graded:
            output.write_table(*side_by_side([each.name for each in self._candidates], graded))
        return self._evaluation(sample, graded)

    def _check(self) -> None:
        names = [candidate.name for candidate in self._candidates]
        if not 1 <= len(names) <= MAX_CANDIDATES:
            raise InputError(f"An evaluation has from 1 to {MAX_CANDIDATES} candidates, not {len(names)}.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two candidates are called {twice[0]}. Drop one, or from Python name them in a dict.")
        if self._metric == "agreement" and len(names) == 1:
            raise InputError("One candidate has nothing to agree with. Add another, --expect COLUMN or --judge.")
        if self._judge:
            return
        if any(set(each.identity.answer_fields) != set(self._fields) for each in self._candidates):
            raise InputError("The candidates' answers have different fields. Give them one output type.")
        if len(self._plan.expect) > 1 and not self._fields:
            raise InputError("Several --expect columns need an --output-schema with a field for each.")

    async def _ask_candidates(self, cases: Sequence[Case]) -> list[tuple[Case, list[Answer]]]:
        """The cases that every candidate has answered. They take turns, so that a stop leaves whole rows."""
        trials = [(candidate, case.row) for case in cases for candidate in self._candidates]
        answers = iter(await self._run_batch(trials, judging=False))
        answered = [(case, [next(answers) for _ in self._candidates]) for case in cases]
        return [(case, found) for case, found in answered if all(each["status"] != "pending" for each in found)]

    def _grades(self, case: Case, answers: Sequence[Answer]) -> list[Grade]:
        expected = case.expected
        if self._metric == "agreement":
            if answers[0]["status"] != "success":  # there is nothing to agree with
                return [Grade(answer, is_right=False) for answer in answers]
            expected = answers[0]["output"]
        return [grade(answer, expected, by_field=bool(self._fields)) for answer in answers]

    async def _ask_judge(self, judge: Candidate, answered: Sequence[tuple[Case, list[Answer]]]) -> list[Graded]:
        """A row on which the judge fails is left out for every candidate, since that is no fault of theirs."""
        if self._stop:
            return []
        trials = [
            (judge, replace(case.row, prompt=judge_prompt(case.row.prompt, answer, case.expected)))
            for case, answers in answered
            for answer in answers
            if answer["status"] == "success"
        ]
        rulings = iter(await self._run_batch(trials, judging=True) if trials else ())
        graded: list[Graded] = []
        failures = []
        for case, answers in answered:
            grades = []
            for answer in answers:
                if answer["status"] != "success":
                    grades.append(Grade(answer, is_right=False))
                elif (ruling := next(rulings))["status"] == "success":
                    grades.append(Grade(answer, ruling["output"]["passed"], reason=ruling["output"]["reason"]))
                elif ruling["status"] != "pending":
                    failures.append((case.row.line, ruling["error"]))
            if len(grades) == len(answers):
                graded.append((case, grades))
        self._ungraded = len(dict(failures))
        if self._ungraded > len(graded) and not self._stop:
            self._stop = Outcome("judge_failed", error=f"The judge failed on most rows. {failures[0][1]}")
        return graded

    async def _run_batch(self, trials: Sequence[tuple[Candidate, Row]], *, judging: bool) -> list[Answer]:
        plan = self._plan
        rows = _Trials(self._rows, trials)
        executor = LocalExecutor(rows.answerer_for, plan.concurrency)
        with open_unnamed_checkpoint(self._path) as checkpoint:
            self._checkpoint = str(checkpoint.path)
            await Intake(checkpoint, rows, keep_contents=judging).load()
            if judging:
                checkpoint.reuse_equal()  # so that equal answers get one ruling
            elif plan.restart:
                checkpoint.restart()
            else:
                checkpoint.forget_failures(keep_paid=True)
            batch = Batch(checkpoint, rows, executor, plan.max_credits)
            await batch.run(plan.on_progress)
            report = batch.report()
            self._usage.add_all(report.usage_by_model)
            self._total_credits = report.total_credits
            self._stop = batch.stop if batch.pending else None
            return [json.loads(result.fields) for result in checkpoint.results()]

    def _reports(self, sample: Sample, graded: Sequence[Graded]) -> Iterator[CandidateReport]:
        marks = [[grades[place].is_right for _, grades in graded] for place in range(len(self._candidates))]
        for place, candidate in enumerate(self._candidates):
            is_reference = self._metric == "agreement" and place == 0  # which no other can beat
            rivals = [] if is_reference else marks[:place] + marks[place + 1 :]
            comparison = compare(marks[place], rivals, self._plan.tolerance / 100)
            own = [(case, grades[place]) for case, grades in graded]
            yield candidate_report(candidate.name, self._metric, own, comparison, sample, self._plan.concurrency)

    def _shortfall(self, reports: Sequence[CandidateReport], scored: int) -> Outcome:
        """Whether the evaluation fails although it has run to its end."""
        if all(report.failed == scored for report in reports):
            return Outcome("rows_failed", error=f"Every row failed. The first: {reports[0].error}")
        contenders = reports[1:] if self._metric == "agreement" else reports
        best = max(report.score for report in contenders)
        if best < self._plan.min_accuracy:
            error = f"The best {self._metric} is {best:.1%}, and {self._plan.min_accuracy:.1%} is required."
            return Outcome("below_min_accuracy", error=error)
        return Outcome("success")

    def _evaluation(self, sample: Sample, graded: Sequence[Graded]) -> Evaluation:
        reports = tuple(self._reports(sample, graded)) if graded else ()
        recommended, rows_needed = recommend(reports, self._plan.min_accuracy)
        ending = self._stop or self._shortfall(reports, len(graded))
        return Evaluation(
            status=ending.status,
            error=ending.error,
            metric=self._metric,
            candidates=reports,
            recommended=recommended,
            rows_needed=rows_needed,
            scored=len(graded),
            ungraded=self._ungraded,
            available=sample.available,
            total=sample.total,
            usage_by_model=dict(self._usage.by_model),
            total_credits=self._total_credits,
            checkpoint=self._checkpoint,
        )


class _Trials(Rows):
    """Each row as a batch sees it for one candidate, whose settings become part of the result's key."""

    def __init__(self, source: Rows, trials: Sequence[tuple[Candidate, Row]]) -> None:
        super().__init__((), Template(), attachments=source.attachments)
        self._trials = trials

    def __iter__(self) -> Iterator[Row]:
        for candidate, row in self._trials:
            yield replace(row, id=None, scope=candidate.identity.digest)

    def answerer_for(self, row: Pending) -> Answerer:
        """A row with no id is known by its number."""
        candidate, _ = self._trials[int(row.id) - 1]
        return candidate.answer
