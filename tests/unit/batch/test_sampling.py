"""Samples, projections, and rows that share a prompt."""

import random
from dataclasses import replace

import pytest

from fabrica import Agent, InputError, Rate, Usage
from fabrica.batch import run_batch
from fabrica.batch.projection import Measurement, project
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import prompt_of, results

OUT = "out.jsonl"
RATE = Rate(50, 2.5, 250)
ROWS = [f"row {n}" for n in range(100)]


def asked(model):
    prompts = [prompt_of(request) for request in model.requests]
    model.requests.clear()
    return prompts


@pytest.fixture
def model():
    return ScriptedModel(then=prompt_of, name="gpt-6-luna")


async def test_a_sample_is_random_and_is_not_paid_for_again(model):
    agent = Agent(model=model)
    report = await run_batch(agent, ROWS, OUT, sample=10)
    first = asked(model)
    assert (report.succeeded, report.skipped, report.projection.rows) == (10, 90, 90)
    assert {int(prompt.split()[1]) // 50 for prompt in first} == {0, 1}
    assert (await run_batch(agent, ROWS, OUT, sample=30)).reused == 10
    second = asked(model)
    report = await run_batch(agent, ROWS, OUT)
    assert sorted(first + second + asked(model)) == sorted(ROWS)
    assert report.projection is None
    assert report.total_credits == pytest.approx(sum(line["usage"]["credits"] for line in results()))
    assert {line["model"] for line in results()} == {"gpt-6-luna"}
    await run_batch(agent, ROWS, "other.jsonl", sample=10, seed=1)
    assert set(asked(model)) != set(first)


async def test_a_sample_leaves_out_empty_rows(model):
    report = await run_batch(Agent(model=model), ["", "a", "", "b", "", "c"], OUT, sample=2, skip_empty=True)
    assert (report.succeeded, report.projection.rows) == (2, 1)


@pytest.mark.parametrize("options", [{"sample": 0}, {"sample": 0.1}, {"sample": 2, "limit": 2}, {"max_credits": 0}])
async def test_options_that_make_no_sense_are_refused(model, options):
    with pytest.raises(InputError):
        await run_batch(Agent(model=model), ROWS, OUT, **options)


def uneven_rows(rng, count):
    """Prompts with a long tail of lengths, and answers whose length owes little to them."""
    for _ in range(count):
        size = 20 + int(rng.lognormvariate(6, 1.5))
        usage = Usage(60 + int(size / rng.uniform(3.5, 4.5)), int(rng.expovariate(1 / 30)), requests=1)
        yield Measurement(size, replace(usage, credits=RATE.credits(usage)), 1 + size / 1000)


def test_200_of_10_000_uneven_rows_project_within_15_percent():
    rng = random.Random(1)
    rows = list(uneven_rows(rng, 10_000))
    size = sum(row.size for row in rows)
    credits = sum(row.usage.credits for row in rows)
    for _ in range(100):
        projection = project(rng.sample(rows, 200), 10_000, size, 8)
        assert projection.credits == pytest.approx(credits, rel=0.15)
        assert projection.seconds == pytest.approx(sum(row.seconds for row in rows) / 8, rel=0.15)


def test_the_rows_that_warm_the_cache_do_not_inflate_a_projection():
    cold = Measurement(400, Usage(4100, 20, 0, 0, 1, 0.21), 1)
    warm = Measurement(400, Usage(4100, 20, 4000, 0, 1, 0.02), 1)
    assert project([cold] * 8 + [warm] * 192, 1000, 400_000, 8).credits == 20
    assert project([cold] * 199 + [warm], 1000, 400_000, 8).credits > 200


@pytest.mark.parametrize("limit", [1, 5])
async def test_the_first_rows_of_a_file_sorted_by_length_project_the_longer_ones(model, limit):
    rows = ["word " * 10 * n for n in range(1, 60)]
    agent = Agent("Be brief. " * 100, model=model)
    model.script(then="ok")
    projection = (await run_batch(agent, rows, OUT, limit=limit)).projection
    assert projection.credits == pytest.approx((await run_batch(agent, rows, OUT)).usage.credits, rel=0.15)


async def test_a_model_with_no_rate_projects_tokens_and_no_credits():
    report = await run_batch(Agent(model=ScriptedModel(then="ok")), ROWS, OUT, sample=10)
    assert (report.total_credits, report.projection.credits) == (None, None)
    assert report.projection.tokens == pytest.approx(9 * report.usage.total_tokens, rel=0.05)


async def test_equal_prompts_are_paid_for_once(model):
    agent = Agent(model=model)
    rows = [{"id": n, "prompt": prompt} for n, prompt in enumerate("abacab")]
    report = await run_batch(agent, rows, OUT, reuse_equal=True, limit=3)
    assert (asked(model), report.succeeded, report.projection.rows) == (["a", "b"], 3, 1)
    report = await run_batch(agent, rows, OUT, reuse_equal=True)
    assert (asked(model), report.status, report.succeeded) == (["c"], "success", 6)
    assert [line["output"] for line in results()] == list("abacab")
    assert [line["usage"]["requests"] for line in results()] == [1, 1, 0, 1, 0, 0]


async def test_equal_prompts_fail_together_and_are_retried_once(model):
    model.script(Fault.http(400, {"detail": "No."}), Reply("yes"))
    agent = Agent(model=model)
    assert (await run_batch(agent, ["a"] * 4, OUT, reuse_equal=True)).failed == 4
    assert (await run_batch(agent, ["a"] * 4, OUT, reuse_equal=True)).succeeded == 4
    assert len(model.requests) == 2
