import asyncio

import pytest

from fabrica import PAUSE, Agent, ToolCallResult, history_from_json, history_to_json
from fabrica.testing import Reply, ScriptedModel


def last_result(request):
    return request.items[-1].result_text


def family(deleted, depth=1, child_session=None, **options):
    def delete(name: str) -> str:
        deleted.append(name)
        return f"{name} is gone"

    calls = Reply.call("delete", name="a"), Reply.call("delete", name="b")
    agent = Agent(model=ScriptedModel(*calls, last_result), tools=[delete], name="child", session=child_session)
    for level in range(1, depth + 1):
        model = ScriptedModel(Reply.call("helper", task="Tidy."), last_result)
        agent = Agent(model=model, tools=[agent.as_tool("helper")], **(options if level == depth else {}))
    return agent


def pause_at_delete(call):
    return PAUSE if call.tool_name == "delete" else True


@pytest.mark.parametrize(("depth", "child_session"), [(1, None), (3, None), (1, "own")])
async def test_a_childs_pause_pauses_the_parent_and_survives_json(depth, child_session):
    deleted = []
    agent = family(deleted, depth, child_session, approve=pause_at_delete)
    result = await agent.run("go")
    for name, decision in (("a", True), ("b", "Keep b.")):
        [call] = result.pending
        assert (call.tool_name, call.arguments) == ("delete", {"name": name})
        result = await agent.run(history=history_from_json(history_to_json(result.history)))
        assert result.pending == (call,)  # with no decision, it goes on waiting
        result = await agent.run(history=result.history, approvals={call.call_id: decision})
    assert deleted == ["a"] and "Keep b." in result.output
    assert not result.history.bookmark.children


async def test_a_new_prompt_drops_a_paused_child_and_says_that_it_had_begun():
    deleted = []
    agent = family(deleted, approve=pause_at_delete, session="s")
    paused = await agent.run("go")
    result = await agent.run("Never mind.", model=ScriptedModel("ok"))
    [dropped] = result.tool_results
    assert "may or may not" in dropped.result_text and not deleted and not result.history.bookmark.children
    assert (await agent.run(approvals={paused.pending[0].call_id: True})).output == "ok" and not deleted


async def test_a_child_that_was_stopped_after_its_approval_does_not_run_again():
    started, runs = asyncio.Event(), []

    async def delete() -> None:
        runs.append(1)
        started.set()
        await asyncio.Event().wait()

    child = Agent(model=ScriptedModel(Reply.call("delete")), tools=[delete])
    model = ScriptedModel(Reply.call("agent", task="Tidy."), "ok")
    agent = Agent(model=model, tools=[child.as_tool()], approve=pause_at_delete, session="s")
    approvals = {(await agent.run("go")).pending[0].call_id: True}
    running = asyncio.create_task(agent.run(approvals=approvals))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    result = await agent.run(approvals=approvals)
    assert runs == [1] and [each.status for each in result.history if isinstance(each, ToolCallResult)] == [
        "interrupted"
    ]


async def test_a_childs_events_reach_the_parents_stream():
    events = [event async for event in family([]).run_stream("go")]
    wrapped = [event for event in events if event.event_type == "child"]
    assert {(event.agent, event.call_id) for event in wrapped} == {("child", events[1].call_id)}
    assert [event.event.phase for event in wrapped if event.event.event_type == "tool"] == ["start", "finish"] * 2
    assert wrapped[-1].event.result.output == "b is gone"
    assert [event.final for event in events if event.event_type == "response"] == [True]


async def test_an_approver_may_consult_an_agent_with_tools():
    def look() -> str:
        return "fine"

    async def approve(call):
        judge = Agent(model=ScriptedModel(Reply.call("look"), last_result), tools=[look])
        return (await judge.run("Is it safe?")).output == "fine"

    deleted = []
    assert (await family(deleted, approve=approve).run("go")).succeeded and deleted == ["a", "b"]


async def test_a_yes_to_a_childs_own_pause_does_not_get_past_its_parents_no():
    deleted = []

    def delete() -> None:
        deleted.append(1)

    child = Agent(model=ScriptedModel(Reply.call("delete"), last_result), tools=[delete], approve=pause_at_delete)
    model = ScriptedModel(Reply.call("agent", task="Tidy."), last_result)
    agent = Agent(model=model, tools=[child.as_tool()], approve=lambda call: call.tool_name == "agent" or "Never.")
    paused = await agent.run("go")
    result = await agent.run(history=paused.history, approvals={paused.pending[0].call_id: True})
    assert not deleted and "Never." in result.output
