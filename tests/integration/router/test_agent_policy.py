"""`Agent(routing_policy=...)` holds Fabrica's own children to the policy."""

import pytest

from fabrica import Agent
from fabrica.router import load_policy
from fabrica.testing import Reply, ScriptedModel
from tests.unit.router.samples import POLICY, ULTRA, write

DELEGATE = Reply.call("child", task="Look.")


def child(model, effort="high", **options):
    return Agent(name="child", model=model, reasoning_effort=effort, **options).as_tool()


def last_told(model):
    return str(model.requests[-1].items[-1])


@pytest.mark.parametrize(
    ("name", "effort", "told", "requests"),
    [
        ("gpt-5.6-sol", "high", "Found it.", 1),
        ("gpt-5.6-sol", "ultra", ULTRA, 0),
        ("gpt-5.6-sol", None, "explicit model and reasoning effort", 0),
        ("gpt-6.3-astra", "high", "gpt-5.6-terra/medium", 0),
    ],
)
async def test_a_child_runs_only_on_a_route(name, effort, told, requests):
    parent, model = ScriptedModel(DELEGATE, "Done."), ScriptedModel("Found it.", name=name)
    result = await Agent(model=parent, tools=[child(model, effort)], routing_policy=load_policy()).run("Go.")
    assert result.succeeded and told in last_told(parent) and len(model.requests) == requests


async def test_the_cap_counts_each_run_afresh(tmp_path):
    parent = ScriptedModel(*[DELEGATE, DELEGATE, DELEGATE, "Done."] * 2)
    model = ScriptedModel(then="Found it.", name="gpt-5.6-sol")
    policy = write(tmp_path / "p.toml", POLICY + "max_children = 2")
    agent = Agent(model=parent, tools=[child(model)], routing_policy=policy)
    for total in (2, 4):
        await agent.run("Go.")
        assert len(model.requests) == total and "2 children" in last_told(parent)


@pytest.mark.parametrize(
    ("setting", "name", "requests"), [("true", "gpt-5.6-sol", 1), ("true", "other", 0), ("false", "gpt-5.6-sol", 0)]
)
async def test_the_policy_reaches_grandchildren(tmp_path, setting, name, requests):
    grandchild = ScriptedModel("Found it.", name=name)
    middle = child(ScriptedModel(DELEGATE, "Done.", name="gpt-5.6-sol"), tools=[child(grandchild)])
    policy = write(tmp_path / "p.toml", f"{POLICY}allow_nested = {setting}")
    result = await Agent(model=ScriptedModel(DELEGATE, "Done."), tools=[middle], routing_policy=policy).run("Go.")
    assert result.succeeded and len(grandchild.requests) == requests


async def test_a_broken_policy_stops_the_run(tmp_path):
    parent = ScriptedModel("Done.")
    result = await Agent(model=parent, routing_policy=write(tmp_path / "p.toml", "=")).run("Go.")
    assert (result.status, parent.requests) == ("invalid_policy", [])
