import asyncio
import itertools
from dataclasses import replace

import pytest

from fabrica import Agent, ImageMessage, Inbox, InputError, TextMessage
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import function_tool


def texts(request):
    return [getattr(item, "text", None) or type(item).__name__ for item in request.items]


async def test_a_message_arrives_after_the_running_call_and_extends_the_request():
    inbox = Inbox()

    def work() -> str:
        inbox.send("Use tabs.")
        return "done"

    model = ScriptedModel(Reply.call("work"), "ok")
    events = [event async for event in Agent(model=model, tools=[work]).run_stream("go", inbox=inbox)]
    assert texts(model.requests[1]) == ["go", "ToolCallRequest", "ToolCallResult", "Use tabs."]
    assert [event.message for event in events if event.event_type == "steering"] == [TextMessage("Use tabs.")]
    assert inbox.take() == []


async def test_a_message_that_arrives_during_the_answer_is_answered_too():
    inbox = Inbox()
    model = ScriptedModel(lambda _: inbox.send("In French.") or "Hello", "Bonjour")
    events = [event async for event in Agent(model=model).run_stream("Greet me.", inbox=inbox)]
    answers = [(event.response, event.final) for event in events if event.event_type == "response"]
    assert answers == [("Hello", False), ("Bonjour", True)]


async def test_a_message_that_cannot_be_delivered_stays_in_the_inbox():
    inbox = Inbox()
    inbox.send(ImageMessage("missing.png"))
    result = await Agent(model=ScriptedModel("ok")).run("go", inbox=inbox)
    assert "missing.png" in result.error and inbox.take() == [ImageMessage("missing.png")]


async def test_a_note_is_given_once_for_each_change():
    inbox, model = Inbox(), ScriptedModel(then="ok")
    for mode in ("plan", "plan", "auto", "plan"):
        inbox.note("mode", mode)
        await Agent(model=model, session="s").run("go", inbox=inbox)
    notes = [text for text in texts(model.requests[-1]) if text.startswith("[")]
    assert notes == ["[mode]\nplan", "[mode]\nauto", "[mode]\nplan"]
    for earlier, later in itertools.pairwise(model.requests):
        assert later.items[: len(earlier.items)] == earlier.items


async def test_neighbouring_reads_run_together_and_never_beside_a_write():
    log, both = [], asyncio.Barrier(2)

    async def read() -> None:
        await asyncio.wait_for(both.wait(), 10)
        log.append("read")

    async def write() -> None:
        log.append("write")

    calls = [(name, {}) for name in ("read", "read", "write", "read", "read")]
    tools = [replace(function_tool(read), read_only=True), write]
    await Agent(model=ScriptedModel(Reply(calls=calls), "ok"), tools=tools).run("go")
    assert log == [name for name, _ in calls]


async def test_an_assigned_argument_takes_effect_and_one_given_to_a_run_does_not_last():
    def ping() -> None: ...

    dear, cheap, once = (ScriptedModel(then=name) for name in ("dear", "cheap", "once"))
    agent = Agent("Be brief.", default_model=dear, name="a", tools=iter([ping]))
    triage = Agent(model=ScriptedModel(Reply.call("transfer_to_a")), tools=[agent.as_handoff()])
    agent.model = cheap
    assert [(await each.run("hi")).output for each in (agent, triage)] == ["cheap", "cheap"]
    assert (cheap.requests[0].instructions, cheap.requests[0].tools[0].name) == ("Be brief.", "ping")
    agent.tools = []
    await agent.run("first", model=once, session="s")
    assert len((await agent.run("second", session="s")).history) == 4
    assert len((await agent.run("alone")).history) == 2 and not cheap.requests[-1].tools
    with pytest.raises(InputError, match="max_steps"):
        agent.max_steps = 0
    with pytest.raises(InputError, match="instructions"):
        agent.instructions = ["Be brief."]
    agent.name, agent.instructions = "b", "Be kind."
    assert (await agent.run("hi")).agent == "b" and cheap.requests[-1].instructions == "Be kind."
    with pytest.raises(AttributeError):
        agent.tools.append(ping)


async def test_a_session_for_one_run_does_not_load_the_model_again(monkeypatch):
    loaded = []
    monkeypatch.setattr("fabrica.agent.arguments.load_model", lambda *_: loaded.append(1) or ScriptedModel(then="hi"))
    agent = Agent()
    for session in ("ada", "bob"):
        assert (await agent.run("hi", session=session)).succeeded
    assert loaded == [1]
