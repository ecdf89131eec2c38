"""A cap on credits, for a batch as one job."""

import asyncio
import json
import random

import pytest

from fabrica import Agent, InputError, Rate, Usage
from fabrica.batch import Temporal, run_batch, serve_batches
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import Echo, prompt_of, results, write_fabric_agent, write_prompts

OUT = "out.jsonl"
RATE = Rate(input=1_000_000, cached=0, output=0)  # a credit a token
ROWS = [f"row {n}" for n in range(1000)]


def costing(credits, **reply):
    return Reply(**{"text": "ok", **reply}, usage=Usage(credits, 0, requests=1))


async def test_1000_rows_pass_the_cap_by_no_more_than_those_in_flight_and_resume_with_a_higher_one():
    rng = random.Random(5)
    bills = []

    def answer(request):
        bills.append(rng.randint(1, 9))
        return costing(bills[-1], delay=rng.random() / 500)

    agent = Agent(model=ScriptedModel(then=answer, rate=RATE))
    for cap in (3, 1000, 1000, 2500):
        report = await run_batch(agent, ROWS, OUT, max_credits=cap, concurrency=64)
        assert (report.status, report.failed, report.total_credits) == ("max_credits", 0, sum(bills))
        assert cap <= sum(bills) <= cap + sum(bills[-64:])
        assert sum(bills) < cap + 64  # since fewer rows start near the cap
    assert report.projection.credits == pytest.approx(5 * report.pending, rel=0.15)
    report = await run_batch(agent, ROWS, OUT, max_credits=10_000, concurrency=64)
    assert (report.status, report.succeeded, len(bills)) == ("success", 1000, 1000)
    assert (await run_batch(agent, ROWS, OUT, max_credits=1)).status == "success"
    assert (await run_batch(agent, ROWS[:1], OUT, max_credits=10, restart=True)).total_credits == bills[-1]


async def test_an_agents_own_cap_is_the_jobs_and_covers_its_children():
    child = Agent(name="child", model=ScriptedModel(then=costing(10), rate=RATE))

    def delegate(request):
        return costing(1) if len(request.items) > 1 else costing(1, text=None, calls=[("child", {"task": "go"})])

    agent = Agent(model=ScriptedModel(then=delegate, rate=RATE), tools=[child.as_tool()], max_credits=30)
    report = await run_batch(agent, ROWS[:9], OUT, concurrency=1)
    assert (report.status, report.total_credits, report.usage.credits) == ("max_credits", 35, 35)
    assert [line["status"] for line in results()] == ["success"] * 2 + ["pending"] * 7


async def test_failed_and_interrupted_rows_count_too():
    waiting = asyncio.Event()

    async def wait() -> str:
        waiting.set()
        await asyncio.Event().wait()

    calling = costing(4, text=None, calls=[("wait", {})])
    model = ScriptedModel(calling, then=costing(1), rate=RATE)
    batch = asyncio.create_task(run_batch(Agent(model=model, tools=[wait]), ["a"], OUT))
    await waiting.wait()
    batch.cancel()
    await asyncio.gather(batch, return_exceptions=True)
    model.script(costing(3, text=None, calls=[("unknown", {})]), Fault.http(400, "no"), then=costing(1))
    assert (await run_batch(Agent(model=model), ["a"], OUT)).failed == 1
    assert (await run_batch(Agent(model=model), ["a"], OUT)).total_credits == 8


async def test_a_model_with_no_rate_is_refused_before_it_is_asked():
    model = ScriptedModel(then=prompt_of)
    report = await run_batch(Agent(model=model), ROWS[:9], OUT, max_credits=5)
    assert (report.status, report.pending, model.requests) == ("no_rate", 9, [])


@pytest.mark.parametrize("team", [False, True])
def test_from_the_command_line(cli, backend, team):
    Echo(backend)
    arguments = ["batch", write_prompts("in.jsonl", 20), "-o", OUT, "--json"]
    if team:
        write_fabric_agent()
        arguments[1:2] = ["-", "--fabric-agent", "writer"]
    rows = "topic,tone\n" + "".join(f"t{n},dry\n" for n in range(20))
    ran = cli(*arguments, "--max-credits", 0.02, input=rows)
    report = json.loads(ran.stdout)
    assert (ran.exit_code, report["status"], report["failed"]) == (1, "max_credits", 0)
    assert report["total_credits"] == pytest.approx(sum(usage.credits for usage in backend.usages))
    assert "Raise --max-credits" in ran.stderr
    assert cli(*arguments, "--max-credits", 9, input=rows).exit_code == 0


async def test_a_worker_has_no_cap_of_its_own(cli, backend):
    with pytest.raises(InputError, match="comes with each batch"):
        await serve_batches(Agent(max_credits=5), Temporal("127.0.0.1:1"))
    assert "comes with each batch" in cli("worker", "--temporal", "127.0.0.1:1", "--max-credits", 5).stderr
