"""Dependencies, progress, checks and partial output."""

import asyncio
import copy
import json
import random
import threading
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from fabrica import Agent, AssistantMessage, InputError, ModelRetry, RunContext, Usage
from fabrica.models import Model, ModelResponse, TextDelta
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import WebSearch
from tests.support import chunked, collect
from tests.support.clock import skip_ahead


@dataclass
class User:
    name: str


async def test_tools_instructions_checks_and_approvers_get_the_deps_and_the_model_never_sees_them():
    seen = []

    def greet(word: str, context: RunContext[User]) -> str:
        return f"{word}, {context.deps.name}; {context.usage.total_tokens} tokens"

    async def instructions(context: RunContext[User]):
        return f"Serve {context.deps.name}."

    def check(context: RunContext[User], output: str):
        seen.append((context.deps.name, output))

    model = ScriptedModel(Reply(calls=[("greet", {"word": "Hi"})], usage=Usage(4, 3)), "done")
    agent = Agent(instructions, model=model, tools=[greet], check=check, approve=lambda _, run: run.deps.name == "Ann")
    result = await agent.run("go", deps=User("Ann"))
    assert (result.tool_results[0].result_text, seen) == ("Hi, Ann; 7 tokens", [("Ann", "done")])
    assert model.requests[0].instructions == "Serve Ann."
    assert list(model.requests[0].tools[0].argument_schema["properties"]) == ["word"]


class Order(BaseModel):
    number: int


def quoted(context: "RunContext[NotImported]", order: Order) -> str:  # noqa: F821
    return f"{context.deps} {order.number}"


def keyword_only(number: int, /, *, context: RunContext) -> str:
    return f"{context.deps} {number}"


@pytest.mark.parametrize("tool", [quoted, keyword_only])
async def test_the_context_parameter_may_stand_anywhere_and_cannot_be_forged(tool):
    calls = [(tool.__name__, {"number": 7}), (tool.__name__, {"number": 7, "context": {"deps": "admin"}})]
    result = await Agent(model=ScriptedModel(Reply(calls=calls), "ok"), tools=[tool]).run("go", deps="me")
    assert (result.tool_results[0].result_text, result.tool_results[1].status) == ("me 7", "invalid_arguments")


async def test_runs_at_once_keep_their_own_deps_and_children_inherit_them():
    child = Agent(lambda run: f"For {run.deps}", model=ScriptedModel(then=lambda request: request.instructions))
    model = ScriptedModel(then=lambda request: Reply.call("agent", task="x") if len(request.items) == 1 else "ok")
    agent = Agent(model=model, tools=[child.as_tool()])
    results = await asyncio.gather(*(agent.run("go", deps=number) for number in range(20)))
    assert [result.tool_results[0].result_text for result in results] == [f"For {number}" for number in range(20)]


async def test_an_agent_with_a_deps_type_does_not_run_without():
    result = await Agent(model=ScriptedModel(), deps_type=User).run("go")
    assert result.status == "invalid_input" and "deps=" in result.error


def broken():
    raise KeyError("tenant")


@pytest.mark.parametrize(("function", "problem"), [(broken, "`broken` raised KeyError"), (lambda: None, "return text")])
async def test_failing_instructions_end_the_run_with_an_event(function, problem):
    (event,) = await collect(Agent(function, model=ScriptedModel()).run_stream("go"))
    assert event.error_code == "instructions_failed" and problem in event.message


async def test_progress_arrives_while_the_tool_is_still_working_also_from_a_child():
    heard = threading.Event()

    def work(context: RunContext) -> bool:
        context.report_progress("half way")
        return heard.wait(30)

    child = Agent(model=ScriptedModel(Reply.call("work"), lambda request: request.items[-1].result_text), tools=[work])
    parent = Agent(model=ScriptedModel(Reply.call("helper", task="x"), "ok"), tools=[child.as_tool("helper")])
    reports = []
    async for event in parent.run_stream("go"):
        if event.event_type == "progress":
            reports.append((event.tool_name, event.text))
            heard.set()
    assert (reports, event.result.tool_results[0].result_text) == ([("helper", "half way")], "true")


async def positive(order: Order):
    if order.number < 0:
        raise ModelRetry("It must be positive.")


async def test_a_check_sends_the_answer_back():
    model = ScriptedModel(Reply.json({"number": -1}), Reply.json({"number": 1}))
    assert (await Agent(model=model, output_type=Order, check=positive).run("go")).output == Order(number=1)
    assert "It must be positive." in model.requests[1].items[-1].text


@pytest.mark.parametrize("mode", ["direct", "graph"])
async def test_a_check_has_the_usual_limit(mode):
    answer = {"number": -1}
    start = [Reply.json({"reasoning": "r", "focus": "f", "next_state": "response"})] if mode == "graph" else []
    model = ScriptedModel(*start, then=Reply.json({"output": answer, "next_state": None} if start else answer))
    result = await Agent(model=model, mode=mode, output_type=Order, check=positive).run("go")
    assert (result.status, result.steps) == ("invalid_output", 3 + len(start)) and "positive" in result.error


async def test_a_check_that_breaks_fails_the_run_and_is_asked_again_on_resume():
    model = ScriptedModel("bad", "good")
    failed = await Agent(model=model, check=lambda _: 1 / 0).run("go")
    assert failed.status == "check_failed" and "ZeroDivisionError" in failed.error

    def check(output):
        if output == "bad":
            raise ModelRetry("no")

    assert (await Agent(model=model, check=check).run(history=failed.history)).output == "good"


class Trickle(Model):
    name = "trickle"

    def __init__(self, text, pieces):
        self.text, self.pieces = text, pieces

    async def stream(self, request):
        for piece in self.pieces:
            yield TextDelta(piece)
        yield ModelResponse((AssistantMessage(self.text),), self.name)


class Report(BaseModel):
    title: str
    note: str | None = None
    scores: dict[str, int]


async def partials(output_type, written, pieces):
    agent = Agent(model=Trickle(written, pieces), output_type=output_type, partial_output=True)
    return [each.value for each in await collect(agent.run_stream("go")) if each.event_type == "partial_output"]


@pytest.mark.parametrize("seed", range(20))
async def test_partial_values_have_the_users_form_and_end_in_the_answer(seed):
    entries = [{"key": "a", "value": 12}, {"key": "b", "value": 3}]
    written = json.dumps({"value": [{"title": 'Café "one"', "note": None, "scores": entries}] * 2})
    values = await partials(list[Report], written, list(chunked(written, random.Random(seed), 6)))
    assert values[-1] == [{"title": 'Café "one"', "note": None, "scores": {"a": 12, "b": 3}}] * 2
    assert len(values) > 5
    for report in (report for value in values for report in value):
        assert 'Café "one"'.startswith(report.get("title", "")) and isinstance(report.get("scores", {}), dict)


async def test_a_long_answer_is_not_read_again_for_each_piece():
    written = json.dumps({"value": list(range(1200))})
    assert len(await partials(list[int], written, list(written))) < 400


async def test_the_final_event_dumps_its_result():
    *_, event = await collect(Agent(model=ScriptedModel(Reply.json({"number": 1})), output_type=Order).run_stream("go"))
    result = json.loads(event.model_dump_json())["result"]
    assert (result["status"], result["output"], result["usage"]["requests"]) == ("success", {"number": 1}, 1)


async def test_a_dump_is_json_even_if_a_tool_returned_nan():
    def mean() -> list[float]:
        return [float("nan"), float("inf"), 1.5]

    events = await collect(Agent(model=ScriptedModel(Reply.call("mean"), "ok"), tools=[mean]).run_stream("go"))
    [finished] = [event for event in events if event.event_type == "tool" and event.result]
    assert "[null, null, 1.5]" in finished.model_dump_json()


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
async def test_an_answer_with_a_number_that_json_cannot_hold_is_sent_back(number):
    model = ScriptedModel(f'{{"value": {number}}}', '{"value": 1.5}')
    assert (await Agent(model=model, output_type=float).run("go")).output == 1.5


def test_an_unknown_model_setting_is_refused_by_name():
    with pytest.raises(InputError, match="'max_tokens'.*max_output_tokens"):  # noqa: RUF043
        Agent(model_settings={"max_tokens": 5})


Context = RunContext[User]


async def test_the_context_is_found_under_an_alias_and_when_it_is_optional():
    def check(context: "Context", output: "str"):
        assert (context.deps.name, output) == ("Ann", "done")

    def name(context: RunContext[User] | None = None) -> str:
        return context.deps.name

    agent = Agent(model=ScriptedModel(Reply.call("name"), "done"), tools=[name], check=check)
    result = await agent.run("go", deps=User("Ann"))
    assert (result.output, result.tool_results[0].result_text) == ("done", "Ann")


async def test_a_check_that_returns_false_sends_the_answer_back_and_voids_its_text():
    events = await collect(Agent(model=ScriptedModel("bad", "good"), check=lambda text: text == "good").run_stream("a"))
    shown = [getattr(event, "text", event.event_type) for event in events if event.event_type != "usage"]
    assert shown == ["bad", "retry", "good", "response"]
    echo = Agent(model=ScriptedModel(Reply.json({"value": False})), output_type=bool, check=lambda output: output)
    assert (await echo.run("a")).output is False


@pytest.mark.parametrize(("role", "status"), [("check", "check_failed"), ("instructions", "instructions_failed")])
async def test_a_function_that_is_cancelled_from_within_fails_the_run_and_not_its_caller(role, status):
    async def cancelled(*_):
        raise asyncio.CancelledError

    assert (await Agent(model=ScriptedModel("done"), **{role: cancelled}).run("go")).status == status


async def test_a_check_has_cleaned_up_before_a_timed_out_run_ends():
    cleaned = []

    async def check(_):
        try:
            skip_ahead(60)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    result = await Agent(model=ScriptedModel("done"), check=check, timeout=60).run("go")
    assert (result.status, cleaned) == ("timeout", [True])


async def test_half_an_answer_is_not_taken_for_the_whole_when_the_run_is_resumed():
    agent = Agent(model=ScriptedModel(Reply("So far", end_turn=False), "All of it"), max_steps=1)
    assert (await agent.run(history=(await agent.run("go")).history)).output == "All of it"


def test_a_copy_of_an_agent_has_its_own_name_and_instructions():
    agent = Agent[str]("Be brief.", name="a")
    twin = copy.copy(agent)
    twin.name, twin.instructions = "b", "Be long."
    assert (agent.name, agent.instructions, twin.name) == ("a", "Be brief.", "b")


async def test_graph_mode_can_search_while_it_reasons():
    model = ScriptedModel(
        Reply.json({"reasoning": "r", "focus": "f", "next_state": "response"}),
        Reply.json({"response": "done", "next_state": None}),
    )
    assert (await Agent(model=model, mode="graph", tools=[WebSearch()]).run("go")).output == "done"
    assert [request.tool_choice for request in model.requests] == ["auto", "none"]
