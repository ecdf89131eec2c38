import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest

from fabrica import Agent, FabricaError, InputError, ModelError
from fabrica.batch import batch as batch_module
from fabrica.batch import run_batch, run_batch_sync
from fabrica.batch.identity import Identity
from fabrica.batch.limiter import Limiter
from fabrica.batch.report import Outcome
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Template
from fabrica.core.usage import Usage
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import prompt_of, results

OUT = "out.jsonl"


def echo(request):
    return f"re: {prompt_of(request)}"


def asked(model):
    prompts = [prompt_of(request) for request in model.requests]
    model.requests.clear()
    return prompts


@pytest.fixture
def model():
    return ScriptedModel(then=echo)


@pytest.fixture
def agent(model):
    return Agent(model=model)


async def test_results_are_in_input_order_whatever_finishes_first():
    model = ScriptedModel(Reply("slow", delay=0.05), then=echo)
    report = await run_batch(Agent(model=model), ["a", {"id": "x", "prompt": "b\u2028"}, "c"], OUT)
    lines = results()
    assert [(line["id"], line["output_text"]) for line in lines] == [(1, "slow"), ("x", "re: b\u2028"), (3, "re: c")]
    assert list(lines[0]) == ["id", "status", "output_text", "output", "usage", "error", "model", "seconds"]
    assert (report.status, report.succeeded, report.usage.requests) == ("success", 3, 3)
    assert report.usage.total_tokens == sum(line["usage"]["total_tokens"] for line in lines) > 0
    assert sorted(path.name for path in Path().iterdir()) == [OUT, f"{OUT}.checkpoint"]


def test_typed_output():
    @dataclass
    class Event:
        day: date

    run_batch_sync(Agent(model=ScriptedModel('{"day": "2026-01-02"}'), output_type=Event), ["when?"], OUT)
    assert results()[0]["output"] == {"day": "2026-01-02"}


async def test_a_failed_row_stops_nothing_and_alone_is_retried(agent, model):
    model.script("fine", Fault.http(400, {"detail": "No."}))
    report = await run_batch(agent, list("abc"), OUT, concurrency=1)
    assert (report.status, report.failed) == ("rows_failed", 1)
    assert "id 2" in report.error
    assert [line["status"] for line in results()] == ["success", "request_rejected", "success"]
    asked(model)
    report = await run_batch(agent, list("abc"), OUT)
    assert (report.status, report.reused, asked(model)) == ("success", 2, ["b"])


async def test_the_callers_own_exception_fails_only_the_row(model):
    answers = iter([1, 0, 1])
    await run_batch(Agent(lambda: str(1 / next(answers)), model=model), list("abc"), OUT)
    first, second, third = (line["error"] for line in results())
    assert (first, "ZeroDivisionError: division by zero" in second, third) == (None, True, None)


async def test_a_changed_input_costs_only_the_change(agent, model, caplog):
    await run_batch(agent, ["a", "a", "b", {"id": "k", "prompt": "c"}], OUT)
    assert asked(model) == list("aabc")
    await run_batch(agent, ["new", "a", "a", "a", {"id": "k", "prompt": "edited"}], OUT)
    assert asked(model) == ["new", "a", "edited"]
    assert "same: 2; new or edited: 3; gone or edited: 2" in caplog.text
    assert "reads it differently" not in caplog.text
    assert [line["output"] for line in results()] == ["re: new", *["re: a"] * 3, "re: edited"]
    await run_batch(agent, ["b"], OUT)  # a row that was dropped for a while has kept its result
    assert (asked(model), len(results())) == ([], 1)


async def test_a_changed_agent_needs_a_decision(agent, model):
    await run_batch(agent, ["a"], OUT)
    terse = Agent("Be terse.", model=model)
    with pytest.raises(FabricaError, match=r"changed.*instructions"):
        await run_batch(terse, ["a", "b"], OUT)
    await run_batch(terse, ["a", "b"], OUT, keep_finished=True)
    await run_batch(terse, ["a", "b"], OUT, restart=True)
    assert asked(model) == list("abab")


def shout(text: str) -> str:
    return text.upper()


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"model": ScriptedModel(name="another")}, "model"),
        ({"tools": [shout]}, "tools"),
        ({"output_type": list[str]}, "output_schema"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
    ],
)
async def test_whatever_shapes_an_answer_is_a_change(agent, model, options, changed):
    await run_batch(agent, ["a"], OUT)
    with pytest.raises(FabricaError, match=rf"\({changed}\)") as refusal:
        await run_batch(Agent(**{"model": model, **options}), ["a"], OUT)
    assert refusal.value.code == "agent_changed"
    assert (await run_batch(Agent(model=model, max_steps=3, timeout=60), ["a"], OUT)).reused == 1


async def test_a_checkpoint_that_knows_only_the_instructions_resumes_and_learns_the_rest(model):
    await run_batch(Agent("Hi.", model=model), ["a"], OUT)
    with closing(sqlite3.connect(f"{OUT}.checkpoint")) as database, database:  # as the first release left it
        database.execute("DELETE FROM facts WHERE name != 'agent'")
        database.execute("UPDATE facts SET value = json_object('instructions', json_extract(value, '$.instructions'))")
    with pytest.raises(FabricaError, match=r"\(instructions\)"):
        await run_batch(Agent("Other.", model=model, tools=[shout]), ["a"], OUT)
    assert (await run_batch(Agent("Hi.", model=model, tools=[shout]), ["a"], OUT)).reused == 1
    with pytest.raises(FabricaError, match=r"\(tools\)"):
        await run_batch(Agent("Hi.", model=model), ["a"], OUT)


async def test_a_trial_is_reused_and_loses_nothing(agent, model):
    rows = ["a", " ", {"id": "bare"}, "b", "c"]
    report = await run_batch(agent, rows, OUT, limit=2, skip_empty=True)
    assert (report.status, report.succeeded, report.skipped, report.pending) == ("success", 2, 3, 0)
    assert [line["status"] for line in results()] == ["success", "skipped", "skipped", "success", "skipped"]
    assert (await run_batch(agent, rows, OUT, skip_empty=True)).reused == 2
    assert (await run_batch(agent, rows, OUT, limit=1, skip_empty=True)).succeeded == 3
    assert (asked(model), results()[4]["output"]) == (list("abc"), "re: c")
    with pytest.raises(InputError, match="only empty rows"):
        await run_batch(agent, rows, OUT, prompt="{typo}", skip_empty=True)


async def test_a_result_that_arrives_twice_counts_once():
    class Repeating(Limiter):
        async def run(self, batch):
            (row,) = batch.checkpoint.pending()
            for _ in range(2):
                batch.record(row.key, Outcome("success", "x", "x", usage_by_model={"m": Usage(requests=1)}))

    report = await batch_module.execute(
        Repeating(1), Rows(["a"], Template()), OUT, Identity({}), batch_module.RunOptions()
    )
    assert (report.succeeded, report.usage.requests) == (1, 1)


async def test_rows_share_a_cache_key(agent, model):
    await run_batch(agent, list("abc"), OUT)
    await run_batch(agent, list("abcd"), OUT)
    first, second, third, later = (request.conversation_id for request in model.requests)
    assert first == second == third != later


@pytest.mark.parametrize("fault", [Fault.http(404, "<html>"), Fault.http(405, ""), Fault.http(308, "")])
async def test_a_wrong_address_stops_the_batch_after_a_few_rows(agent, model, fault):
    model.script(then=fault)
    report = await run_batch(agent, [str(n) for n in range(1000)], OUT)
    assert (len(model.requests) <= 12, report.pending >= 988) == (True, True)
    assert "base URL" in report.error


async def test_bad_rows_at_the_top_do_not_block_the_rest(agent, model):
    refused = Fault.http(400, {"detail": "No."})
    rows = [*["bad"] * 6, *["good"] * 6]
    model.script(then=lambda request: refused if prompt_of(request) == "bad" else Reply("ok", delay=0.05))
    assert (await run_batch(agent, rows, OUT, concurrency=1)).status == "request_rejected"
    assert (await run_batch(agent, rows[:8], OUT, concurrency=1)).succeeded == 2
    report = await run_batch(agent, ["good", *rows], "other.jsonl", concurrency=2)  # a slow answer clears the doubt
    assert (report.status, report.succeeded) == ("rows_failed", 7)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a", "b", " "], "row 3: `prompt` is empty"),
        ([{"id": 1, "prompt": "a"}, {"id": "1", "prompt": "b"}], "row 2: the id '1' is already that of row 1"),
        ([{"id": 2, "prompt": "a"}, "b"], "row 2: the row has no id"),
        ([], "no rows"),
    ],
)
async def test_bad_input_costs_nothing_and_loses_nothing(agent, model, rows, message):
    with pytest.raises(InputError, match=message):
        await run_batch(agent, rows, OUT)
    assert not list(Path().iterdir())
    await run_batch(agent, ["good"], OUT)
    with pytest.raises(InputError, match=message):
        await run_batch(agent, rows, OUT, restart=True)
    await run_batch(agent, ["good"], OUT)
    assert asked(model) == ["good"]


async def test_an_input_cut_short_by_ctrl_c_is_not_taken_for_the_whole(agent):
    def cut_short():
        yield "a"
        running.cancel()

    await run_batch(agent, list("abc"), OUT)
    running = asyncio.create_task(run_batch(agent, cut_short(), OUT, restart=True))
    await asyncio.wait([running])
    assert (running.cancelled(), [line["status"] for line in results()]) == (True, ["success"] * 3)


async def test_a_server_that_was_never_there_stops_the_batch_and_an_outage_does_not(agent, model):
    def unreachable(request):
        raise ModelError("No connection.", code="network_error")

    rows = [str(n) for n in range(50)]
    model.script(then=unreachable)
    report = await run_batch(agent, rows, OUT, concurrency=1)
    assert (report.status, report.failed, report.pending) == ("network_error", 20, 30)
    model.script("fine", then=unreachable)
    report = await run_batch(agent, rows, OUT, concurrency=1)
    assert (report.status, report.failed) == ("rows_failed", 49)


async def test_it_overwrites_nothing_of_the_users(agent):
    Path(OUT).write_text('"precious"\n')
    for _ in range(2):
        with pytest.raises(InputError, match="--restart to replace"):
            await run_batch(agent, ["a"], OUT)
    Path("link").symlink_to(OUT)
    for output, message in (("link", "is the input"), (".", "must be a file"), ("no/out", "no folder")):
        with pytest.raises(InputError, match=message):
            await run_batch(agent, OUT, output, restart=True)
    for output, message in (("new/", "must be a file"), ("out.ODS", "Name them out.xlsx")):
        with pytest.raises(InputError, match=message):
            await run_batch(agent, OUT, output, restart=True)
    assert Path(OUT).read_text() == '"precious"\n'
    await run_batch(agent, ["a"], "link", restart=True)
    assert Path("link").is_symlink()
    assert results()[0]["output"] == "re: a"


async def test_a_checkpoint_that_cannot_be_used_is_left_alone(agent):
    await run_batch(agent, ["a"], OUT)
    path = Path(f"{OUT}.checkpoint")
    for pragma, message in (("user_version = 2", "newer Fabrica"), ("application_id = 5", "not a checkpoint")):
        database = sqlite3.connect(path)
        database.execute(f"PRAGMA {pragma}")
        database.close()
        with pytest.raises(FabricaError, match=message):
            await run_batch(agent, ["a"], OUT)
    path.write_text("rubbish" * 100)
    with pytest.raises(FabricaError, match="Move it away"):
        await run_batch(agent, ["a"], OUT)
    assert path.read_text() == "rubbish" * 100


async def test_the_output_is_current_while_it_runs_and_after_a_cancel(monkeypatch):
    monkeypatch.setattr(batch_module, "_EXPORT_SECONDS", 0.01)
    monkeypatch.setattr(batch_module, "_PROGRESS_SECONDS", 0.01)
    agent = Agent(model=ScriptedModel("one", then=Fault.silence()))
    running = asyncio.create_task(run_batch(agent, list("abc"), OUT))
    while not Path(OUT).exists() or results()[0]["status"] == "pending":
        await asyncio.sleep(0.01)
    with pytest.raises(FabricaError, match="Another batch"):
        await run_batch(agent, list("abc"), OUT)
    running.cancel()
    await asyncio.wait([running])
    assert [line["status"] for line in results()] == ["success", "pending", "pending"]
    assert len(asyncio.all_tasks()) == 1


async def test_a_429_narrows_the_batch_from_any_agent_in_it():
    inner = Agent(model=ScriptedModel(Fault.rate_limit(), "inner"), name="helper", wait_for_quota=True)
    outer = Agent(model=ScriptedModel(Reply.call("helper", task="t"), "done"), tools=[inner.as_tool()])
    report = await run_batch(outer, ["a"], OUT, concurrency=16)
    assert (report.concurrency, report.usage.requests, results()[0]["output"]) == (8, 3, "done")


async def test_a_pause_does_not_run_out_a_rows_clock(caplog):
    model = ScriptedModel(Fault.usage_limit(0.1), then=echo)
    report = await run_batch(Agent(model=model, wait_for_quota=True, timeout=0.5), list("abcd"), OUT, concurrency=2)
    assert (report.status, caplog.text.count("paused")) == ("success", 1)


def test_a_new_default_model_is_not_mixed_in_unasked(backend, cli, monkeypatch):
    backend.script(then="ok")
    rows = ["a", "b"]
    arguments = ("batch", "-", "-o", "cli.jsonl")
    run_batch_sync(Agent(), rows, OUT, limit=1)
    cli(*arguments, "--limit", 1, input="prompt\na\nb\n")
    monkeypatch.setattr("fabrica.models.catalog.DEFAULT_MODEL", "gpt-6-luna")
    with pytest.raises(FabricaError, match=r"was gpt-6\.2-sol, and is now gpt-6-luna"):
        run_batch_sync(Agent(), rows, OUT)
    assert "is now gpt-6-luna" in cli(*arguments, input="prompt\na\nb\n").stderr
    run_batch_sync(Agent(), rows, OUT, keep_finished=True)
    assert [line["model"] for line in results()] == ["gpt-6.2-sol", "gpt-6-luna"]
