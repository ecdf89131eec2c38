import asyncio
import copy
import os
import pickle
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from fabrica import Agent, InputError
from fabrica.batch import run_batch
from fabrica.system import paths
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import prompt_of


class Review(BaseModel):
    star_count: int = Field(alias="stars")


def checkpoints():
    return list((paths.data_dir() / "batches").iterdir())


@pytest.mark.parametrize("output", [None, "out.csv"])
async def test_rows_are_typed_and_in_order(output):
    agent = Agent(model=ScriptedModel(Reply.json({"stars": 4}), Fault.http(400, {"detail": "No."})), output_type=Review)
    report = await run_batch(agent, [{"id": "x", "prompt": "a"}, "b", "c"], output, concurrency=1, limit=2)
    expected = [("x", "success", Review(stars=4)), (2, "request_rejected", None), (3, "skipped", None)]
    for each in (report, copy.deepcopy(report), pickle.loads(pickle.dumps(report))):
        assert [(row.id, row.status, row.output) for row in each.rows()] == expected
    assert "_answers" not in report.model_dump_json()


async def test_a_batch_with_no_output_resumes_and_then_leaves_nothing():
    model = ScriptedModel(then=prompt_of)
    await run_batch(Agent(model=model), iter("abc"), limit=2)
    other = await run_batch(Agent(model=model), ["x", "y", "z"])
    report = await run_batch(Agent(model=model), iter("abc"))
    assert (other.reused, report.reused, [row.output for row in report.rows()]) == (0, 2, ["a", "b", "c"])
    assert checkpoints() == list(Path().iterdir()) == []


async def test_equal_batches_with_no_output_run_at_once():
    agent = Agent(model=ScriptedModel(then=prompt_of))
    reports = await asyncio.gather(run_batch(agent, ["a"]), run_batch(agent, ["a"]))
    assert [report.succeeded for report in reports] == [1, 1]


async def test_an_unfinished_batch_resumes_however_old_it_is():
    agent = Agent(model=ScriptedModel(then=prompt_of))
    await run_batch(agent, ["a", "b"], limit=1)
    [old] = checkpoints()
    os.utime(old, (0, 0))
    assert (await run_batch(agent, ["a", "b"])).reused == 1
    assert checkpoints() == []


async def test_a_report_of_progress_has_no_rows():
    reports = []
    await run_batch(Agent(model=ScriptedModel("ok")), ["a"], on_progress=reports.append)
    with pytest.raises(InputError, match="in progress"):
        list(reports[0].rows())
    assert [row.output for row in reports[-1].rows()] == ["ok"]
