"""Once a run has had an answer, it waits for a service that is down."""

import pytest

from fabrica import Agent
from fabrica.models import ChatModel, CodexModel
from fabrica.testing import Fault, Reply

DOWN = Fault.http(503, {"detail": "Down"})
CALL = Reply.call("add", a=3, b=9)


def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("fabrica.models.retry._MAX_BACKOFF", 0.001)


@pytest.mark.parametrize("fault", [DOWN, Fault.http(502, "<html>"), Fault.cut(), Fault.failed("server_is_overloaded")])
@pytest.mark.parametrize("provider", ["codex", "chat"])
async def test_an_outage_after_an_answer_is_waited_out(backend, fault, provider):
    backend.script(CALL, *[fault] * 12, "12")
    model = CodexModel() if provider == "codex" else ChatModel("m", base_url=backend.openai_url)
    events = [event async for event in Agent(model=model, tools=[add]).run_stream("3 + 9?")]
    retries = [event for event in events if event.event_type == "retry"]
    assert (events[-1].event_type, len(retries), len(backend.requests)) == ("response", 12, 14)
    assert "Waiting up to 5 min" in retries[-1].message


async def test_a_run_with_no_answer_yet_fails_fast_but_a_conversation_waits(backend):
    agent = Agent()
    backend.script("one", *[DOWN] * 12, "two")
    first = await agent.run("hi")
    assert ((await agent.run("hi")).status, len(backend.requests)) == ("server_error", 7)
    assert (await agent.run("more", history=first.history)).output == "two"


async def test_a_child_agent_waits_too(backend):
    model = CodexModel()
    child = Agent(model=model, name="child")

    async def delegate() -> str:
        return (await child.run("hi")).output

    backend.script(Reply.call("delegate"), *[DOWN] * 8, "from the child", lambda request: request.tool_outputs[-1])
    assert (await Agent(model=model, tools=[delegate]).run("hi")).output == "from the child"


async def test_the_wait_ends(backend, monkeypatch):
    monkeypatch.setattr("fabrica.models.retry.OUTAGE_SECONDS", 0.2)
    backend.script(CALL, then=DOWN)
    result = await Agent(tools=[add]).run("3 + 9?")
    assert result.status == "server_error" and "Gave up" in result.error and "Waiting" not in result.error


@pytest.mark.parametrize("by_setting", [False, True])
async def test_the_users_own_limit_holds_even_if_it_is_the_default(backend, monkeypatch, by_setting):
    if by_setting:
        monkeypatch.setenv("FABRICA_MAX_RETRIES", "5")
    backend.script(CALL, then=DOWN)
    result = await Agent(model=CodexModel(max_retries=None if by_setting else 5), tools=[add]).run("3 + 9?")
    assert (result.status, len(backend.requests)) == ("server_error", 7)


async def test_a_runs_timeout_holds(backend):
    backend.script(CALL, then=Fault.http(503, "", {"retry-after": "200"}))
    assert (await Agent(tools=[add], timeout=1).run("3 + 9?")).status == "timeout"


async def test_attempts_that_were_paid_for_are_not_repeated_for_minutes(backend):
    backend.script(CALL, *[DOWN] * 8, then=Fault.cut("Twel"))
    result = await Agent(tools=[add]).run("3 + 9?")
    assert (result.status, len(backend.requests)) == ("network_error", 1 + 8 + 6)
