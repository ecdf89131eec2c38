import pytest

from fabrica import Agent, Usage
from fabrica.core.usage import Rate
from fabrica.testing import Reply, ScriptedModel

A_CREDIT = Usage(input_tokens=1000, requests=1)
RATE = Rate(1000, 50, 5000)


def calling(name, **arguments):
    return Reply(calls=[(name, arguments)], usage=A_CREDIT)


async def test_a_cap_stops_before_the_next_tool_and_the_run_resumes():
    done = []

    def work() -> None:
        done.append(1)

    model = ScriptedModel(*[calling("work")] * 5, "finished", rate=RATE)
    agent = Agent(model=model, tools=[work], max_credits=2.5, session="s")
    stopped = await agent.run("go")
    assert (stopped.status, stopped.usage.credits, len(done)) == ("max_credits", 3, 2)
    assert "about 3.0 credits of 2.5" in stopped.error
    agent.max_credits = 10
    assert (await agent.run()).output == "finished" and len(done) == 5


async def test_a_cap_covers_child_agents():
    def work() -> None: ...

    child = Agent(model=ScriptedModel(then=calling("work"), rate=RATE), tools=[work])
    model = ScriptedModel(then=calling("agent", task="Work."), rate=RATE)
    result = await Agent(model=model, tools=[child.as_tool()], max_credits=4).run("go")
    assert (result.status, result.usage.credits, len(model.requests)) == ("max_credits", 4, 1)


async def test_a_cap_is_refused_for_a_model_with_no_rate_also_in_a_child():
    unrated = ScriptedModel("hi")
    assert (await Agent(model=unrated, max_credits=1).run("go")).status == "no_rate"
    model = ScriptedModel(calling("agent", task="Work."), "ok", rate=RATE)
    result = await Agent(model=model, tools=[Agent(model=unrated).as_tool()], max_credits=9).run("go")
    assert "has no rate" in result.tool_results[0].result_text and not unrated.requests


@pytest.mark.parametrize("session", [None, "s"])
async def test_a_child_that_its_parents_cap_stopped_goes_on_where_it_was(session):
    def work() -> None: ...

    steps = ScriptedModel(*[calling("work")] * 3, "The child's answer.", rate=RATE)
    model = ScriptedModel(calling("agent", task="Work."), lambda request: request.items[-1].result_text, rate=RATE)
    agent = Agent(model=model, tools=[Agent(model=steps, tools=[work]).as_tool()], max_credits=3, session=session)
    stopped = await agent.run("go")
    assert (stopped.status, stopped.pending) == ("max_credits", ())
    result = await agent.run(history=() if session else stopped.history)
    assert result.output == "The child's answer." and len(steps.requests[-1].items) == 7
