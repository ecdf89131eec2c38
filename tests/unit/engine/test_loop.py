import asyncio
import datetime
import itertools
import sys
import threading
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from fabrica import Agent, ImagePart, InputError, RunFailedError, ToolOutput, Usage
from fabrica.core.messages import unanswered_calls
from fabrica.core.ports import Toolset
from fabrica.models import Model
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import collect
from tests.support.clock import skip_ahead


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def test_a_one_tool_task_takes_two_requests_and_yields_these_events():
    first = Reply(
        calls=[("add", {"a": 3, "b": 9})], reasoning="**Adding**\n\nEasy.", commentary="One moment.", usage=Usage(10, 5)
    )
    model = ScriptedModel(first, Reply("It is 12", usage=Usage(20, 3, cached_tokens=8)))
    events = await collect(Agent(model=model, tools=[add]).run_stream("3 + 9?"))
    assert [(event.step, event.event_type) for event in events] == [
        *[(1, kind) for kind in ("reasoning", "reasoning", "usage", "tool", "tool")],
        *[(2, kind) for kind in ("text_delta", "text_delta", "text_delta", "usage", "response")],
    ]
    assert [(event.focus, event.next_state) for event in events[:2]] == [
        ("Adding", "tool_call"),
        ("commentary", "tool_call"),
    ]
    assert events[4].result.model_dump()["output"] == {"parts": [{"type": "json", "data": 12}]}
    assert events[-1].result.usage == Usage(30, 8, cached_tokens=8, requests=2)
    assert (events[-1].response, events[-1].final, len(model.requests)) == ("It is 12", True, 2)
    assert events[0].timestamp.utcoffset().total_seconds() == 0


@pytest.mark.parametrize(("transport", "connections"), [("http", 1), ("auto", 2)])  # a run closes its socket
async def test_each_request_extends_the_last_byte_for_byte(backend, monkeypatch, transport, connections):
    monkeypatch.setenv("FABRICA_TRANSPORT", transport)
    backend.script(*[Reply(calls=[("add", {"a": n, "b": 1})], reasoning="") for n in range(49)], "done")
    agent = Agent("Be brief.", tools=[add])
    result = await agent.run("Count, 東京")
    backend.script("again")
    assert (await agent.run("More", history=result.history)).output == "again"
    assert (result.steps, len(backend.requests), backend.connections) == (50, 51, connections)
    for earlier, later in itertools.pairwise(backend.requests):
        assert later.items[: len(earlier.items)] == earlier.items
        if transport == "http":  # on a socket the backend fills in its own items, with their keys in its own order
            assert later.body.startswith(earlier.body.removesuffix(b"]}") + b",")
        assert later.headers["session-id"] == earlier.headers["session-id"] == later.json["prompt_cache_key"]
    assert sum(item["type"] == "reasoning" for item in backend.requests[-1].json["input"]) == 49


async def test_every_failed_call_goes_back_to_the_model(caplog):
    def boom(how: str) -> object:
        return {"exit": sys.exit, "stop": iter([]).__next__, "raise": lambda: 1 / 0}[how]()

    async def slow() -> None:
        await asyncio.sleep(30)

    async def inner_cancel() -> None:
        raise asyncio.CancelledError

    calls = [
        ("nope", {}),
        ("add", '{"a": 1,'),
        ("add", {"a": 1, "b": 2, "c": 3}),
        ("add", {"a": "one", "b": 2}),
        *[("boom", {"how": how}) for how in ("raise", "exit", "stop")],
        ("inner_cancel", {}),
    ]
    result = await Agent(model=ScriptedModel(Reply(calls=calls), "ok"), tools=[add, boom, inner_cancel]).run("go")
    assert [each.status for each in result.tool_results] == ["unknown_tool"] + ["invalid_arguments"] * 3 + [
        "tool_failure"
    ] * 4
    assert "ZeroDivisionError: division by zero" in caplog.text and "in boom" in caplog.text
    assert "ZeroDivisionError" in result.tool_results[4].result_text and result.output == "ok"
    result = await Agent(model=ScriptedModel(Reply.call("slow"), "ok"), tools=[slow], tool_timeout=0.01).run("go")
    assert (result.tool_results[0].status, result.output) == ("timeout", "ok")


async def test_a_long_result_is_cut_with_a_mark():
    def talk() -> str:
        return "x" * 5000

    result = await Agent(model=ScriptedModel(Reply.call("talk"), "ok"), tools=[talk], max_tool_result_chars=200).run(
        "go"
    )
    text = result.tool_results[0].result_text
    assert len(text) == 200 and text.endswith("[truncated: 5,000 characters in all]")


@pytest.mark.parametrize(("concurrent", "status"), [(True, "success"), (False, "tool_failure")])
async def test_sync_tools_overlap_only_on_request(concurrent, status):
    barrier = threading.Barrier(2, timeout=20 if concurrent else 0.05)

    def meet(n: int) -> int:
        barrier.wait()
        return n

    model = ScriptedModel(Reply(calls=[("meet", {"n": 1}), ("meet", {"n": 2})]), "ok")
    result = await Agent(model=model, tools=[meet], concurrent_tools=concurrent).run("go")
    assert [each.status for each in result.tool_results] == [status] * 2


@pytest.mark.parametrize(
    ("answer", "told"), [(True, "3"), (False, "denied"), (None, "denied"), ("not today", "not today")]
)
async def test_approval(answer, told):
    model = ScriptedModel(Reply.call("add", a=1, b=2), "ok")
    result = await Agent(model=model, tools=[add], approve=lambda call: call.tool_name == "add" and answer).run("go")
    assert told in result.tool_results[0].result_text


@pytest.mark.parametrize(
    ("limit", "status", "requests"), [({"max_steps": 3}, "max_steps", 3), ({"max_tokens": 150}, "max_tokens", 2)]
)
async def test_a_budget_ends_the_run_with_a_history_that_can_go_on(limit, status, requests):
    model = ScriptedModel(then=Reply(calls=[("add", {"a": 1, "b": 1})], usage=Usage(90, 10)))
    *events, last = await collect(Agent(model=model, tools=[add], **limit).run_stream("go"))
    assert (last.error_code, len(model.requests)) == (status, requests)
    assert not {"response", "task_failed"} & {event.event_type for event in events}
    assert unanswered_calls(last.result.history) == [] and "did not run" in last.result.history[-1].result_text
    with pytest.raises(RunFailedError, match="Raise --max"):
        _ = last.result.output
    assert (await Agent(model=ScriptedModel("end")).run(history=last.result.history)).output == "end"


@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_stopping_a_run_stops_its_tools(how, concurrent):
    started, stopped = asyncio.Semaphore(0), []

    async def wait() -> None:
        started.release()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.append(True)

    model = ScriptedModel(Reply(calls=[("wait", {})] * 2))
    run = asyncio.create_task(Agent(model=model, tools=[wait], concurrent_tools=concurrent, timeout=30).run("go"))
    for _ in range(1 + concurrent):
        await started.acquire()
    if how == "cancel":
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
    else:
        skip_ahead(30)
        assert (await run).status == "timeout" and "may or may not" in run.result().tool_results[0].result_text
    assert len(stopped) == 1 + concurrent


class Sum(BaseModel):
    total: int


async def test_typed_output_is_repaired_a_bounded_number_of_times():
    model = ScriptedModel("twelve", '{"total": "x"}', Reply('```json\n{"total": 12}\n```', commentary='{"total": 0}'))
    assert (await Agent(model=model, output_type=Sum).run("go")).output == Sum(total=12)
    assert "total: Input should be a valid integer" in model.requests[2].items[-1].text
    model = ScriptedModel(then="twelve")
    assert ((await Agent(model=model, output_type=Sum).run("go")).status, len(model.requests)) == ("invalid_output", 3)


async def test_commentary_is_never_the_answer():
    assert (await Agent(model=ScriptedModel(then=Reply(commentary="Hm."))).run("go")).status == "empty_response"


async def test_a_childs_usage_counts_toward_its_parent_even_when_it_fails():
    spend = Usage(100, 1)
    child = ScriptedModel(
        Reply("found", usage=spend), Reply(calls=[("x", {})], usage=spend), Fault.http(500), name="child"
    )
    ask = Reply(calls=[("helper", {"task": "look"})], usage=Usage(1, 1))
    parent = ScriptedModel(ask, ask, Reply("ok", usage=Usage(1, 1)))
    result = await Agent(model=parent, tools=[Agent(model=child, name="helper").as_tool()]).run("go")
    assert [each.status for each in result.tool_results] == ["success", "tool_failure"]
    assert result.usage_by_model == {"scripted": Usage(3, 3, requests=3), "child": Usage(200, 2, requests=2)}


async def test_a_child_cannot_outspend_its_parent():
    child = ScriptedModel(then=Reply(calls=[("x", {})], usage=Usage(100, 0)))
    parent = ScriptedModel(Reply(calls=[("agent", {"task": "t"})], usage=Usage(1, 0)))
    result = await Agent(model=parent, tools=[Agent(model=child).as_tool()], max_tokens=250).run("go")
    assert (result.status, len(child.requests)) == ("max_tokens", 3)


async def test_run_sync_works_inside_a_running_loop_and_inside_a_tool():
    async def nested() -> str:
        return Agent(model=ScriptedModel("inner")).run_sync("go").output

    result = Agent(model=ScriptedModel(Reply.call("nested"), "outer"), tools=[nested]).run_sync("go")
    assert (result.output, result.tool_results[0].result_text, result.usage.requests) == ("outer", "inner", 3)


async def test_a_model_that_raises_still_gives_one_terminal_event():
    class Broken(Model):
        name = "broken"

        async def stream(self, request):
            raise KeyError("oops")
            yield

    [event] = await collect(Agent(model=Broken()).run_stream("go"))
    assert (event.error_code, event.message) == ("llm_error", "The model raised KeyError: 'oops'")


@pytest.mark.parametrize("reaction", ["raises", "returns"])
async def test_a_tool_cannot_swallow_a_cancellation(reaction):
    started = asyncio.Event()

    async def stubborn() -> None:
        try:
            started.set()
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            if reaction == "raises":
                raise ConnectionError from None

    model = ScriptedModel(Reply.call("stubborn"), "went on")
    run = asyncio.create_task(Agent(model=model, tools=[stubborn]).run("go"))
    await started.wait()
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert len(model.requests) == 1


async def test_a_timeout_keeps_the_results_of_calls_that_had_finished():
    async def nap(seconds: int) -> str:
        await asyncio.sleep(seconds)
        asyncio.get_running_loop().call_later(0.01, skip_ahead, 30)
        return "rested"

    model = ScriptedModel(Reply(calls=[("nap", {"seconds": 60}), ("nap", {"seconds": 0})]))
    result = await Agent(model=model, tools=[nap], concurrent_tools=True, timeout=30).run("go")
    assert sorted(each.status for each in result.tool_results) == ["interrupted", "success"]


async def test_the_timeout_covers_opening_the_tools():
    class Slow(Toolset):
        @asynccontextmanager
        async def open(self):
            yield await asyncio.sleep(60)

    assert (await Agent(model=ScriptedModel(), tools=[Slow()], timeout=0.01).run("go")).status == "timeout"


async def test_odd_results(backend):
    def by_day() -> dict:
        return {datetime.date(2026, 1, 2): 3}

    def bad_image() -> ToolOutput:
        return ToolOutput([ImagePart("data:image/png;base64,AAAA")])

    backend.script(Reply(calls=[("by_day", {}), ("bad_image", {})]), "ok")
    result = await Agent(tools=[by_day, bad_image]).run("go")
    dated, image = backend.requests[1].tool_outputs
    assert (result.output, dated) == ("ok", '{"2026-01-02": 3}') and "not a PNG" in image


@pytest.mark.parametrize("options", [{"max_steps": None}, {"timeout": "1"}, {"instructions": None}, {"model": 3}])
def test_wrong_arguments_are_refused_at_construction(options):
    with pytest.raises(InputError):
        Agent(**options)
