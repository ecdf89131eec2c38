import random
from pathlib import Path

import pytest

from fabrica import Agent, AssistantMessage, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.coding import coding_agent
from fabrica.core.messages import Reasoning
from fabrica.engine.compaction import Cut
from fabrica.engine.recovery import SUMMARY_INSTRUCTIONS
from fabrica.engine.sizes import estimated_tokens
from fabrica.models import CodexModel, ResponsesModel
from fabrica.testing import Reply


def is_for_a_summary(request):
    return SUMMARY_INSTRUCTIONS.encode() in request.body


def read() -> str:
    return "x" * 2000


@pytest.mark.parametrize("seed", range(30))
def test_compaction_never_parts_a_call_from_its_result(seed):
    rng, items = random.Random(seed), [TextMessage("The task")]
    for step in range(rng.randrange(8, 60)):
        ids = [f"{step}-{n}" for n in range(rng.randrange(4))]
        items += [Reasoning("m", encrypted_content="x" * 400)] * rng.randrange(2)
        items += [ToolCallRequest(each, "t") for each in ids] or [AssistantMessage("y" * 900), TextMessage("More")]
        items += [ToolCallResult(each, "t", "z" * rng.choice([5, 300, 9000])) for each in ids]
    kept = Cut.of(items, (), estimated_tokens(items) // rng.choice([10, 2]), ()).joined("A summary.")
    calls, results = (
        [each.call_id for each in kept if isinstance(each, kind)] for kind in (ToolCallRequest, ToolCallResult)
    )
    assert calls == results and kept[0] is items[0]
    assert estimated_tokens(kept) < 0.6 * estimated_tokens(items)


@pytest.mark.parametrize("window_is_known", [True, False])
async def test_a_long_run_is_summarised_by_extending_the_cached_conversation(backend, window_is_known):
    steps = iter([Reply(calls=[("read", {})], reasoning="Hm.")] * 90 + ["done"])
    backend.context_window = 10_000
    backend.script(then=lambda request: "Did things." if is_for_a_summary(request) else next(steps))
    model = CodexModel(context_window=10_000 if window_is_known else None)
    result = await Agent("Work.", model=model, tools=[read]).run("The task")
    assert (result.output, backend.refusals) == ("done", [])
    assert b"The task" in backend.requests[-1].body and b"Did things." in backend.requests[-1].body
    assert (len(backend.requests) == result.usage.requests) == window_is_known  # else some were refused first
    if window_is_known:
        billed = [usage for usage, each in zip(backend.usages, backend.requests, strict=True) if is_for_a_summary(each)]
        assert billed and all(usage.cached_tokens > 0.95 * usage.input_tokens for usage in billed)


@pytest.mark.parametrize(("compact_at", "summaries"), [(None, 0), (4000, 2)])
async def test_an_agent_can_compact_before_its_window_is_full(backend, compact_at, summaries):
    steps = iter([Reply.call("read")] * 16 + ["done"])
    backend.script(then=lambda request: "Did things." if is_for_a_summary(request) else next(steps))
    prompt = "A long task. " * 2000  # over the limit by itself, which must not bring a summary at each step
    assert (await Agent(tools=[read], compact_at=compact_at).run(prompt)).output == "done"
    assert sum(map(is_for_a_summary, backend.requests)) == summaries
    assert prompt.encode() in backend.requests[-1].body


def test_the_setting_makes_the_coding_agent_compact_sooner(backend, cli, monkeypatch):
    monkeypatch.setenv("FABRICA_COMPACT_AT", "2000")
    Path("notes.txt").write_text("x" * 2000)
    steps = iter([Reply.call("read_file", path="notes.txt")] * 5 + ["done"])
    backend.script(then=lambda request: "Did things." if is_for_a_summary(request) else next(steps))
    assert cli("code", "Read").exit_code == 0
    assert sum(map(is_for_a_summary, backend.requests)) == 1


async def test_a_typed_run_on_another_server_asks_for_its_summary_without_the_schema(backend):
    steps = iter([Reply.call("read")] * 20 + ['{"value": 3}'])
    backend.script(then=lambda request: "Did things." if is_for_a_summary(request) else next(steps))
    model = ResponsesModel("m", base_url=backend.openai_url, context_window=5000)
    assert (await Agent(model=model, tools=[read], output_type=int).run("go")).output == 3
    [*summaries] = filter(is_for_a_summary, backend.requests)
    assert summaries and not any("format" in each.json.get("text", {}) for each in summaries)


async def test_skills_and_the_users_messages_outlast_every_compaction(backend):
    rules = "Rule. " * 300 + "Sign with a fish."
    Path(".agents/skills/style").mkdir(parents=True)
    Path(".agents/skills/style/SKILL.md").write_text(f"---\nname: style\ndescription: Style.\n---\n{rules}")
    steps = iter([Reply.call("load_skill", skill_id="style"), *([Reply.call("read")] * 9 + ["done"]) * 6])
    backend.script(then=lambda request: "Did things." if is_for_a_summary(request) else next(steps))
    agent = coding_agent(model=CodexModel(context_window=12_000), tools=[read], session="s")
    for number in range(6):
        assert (await agent.run(f"Wish number {number}.")).succeeded
    assert sum(map(is_for_a_summary, backend.requests)) > 1
    last = backend.requests[-1].body.decode()
    assert [last.count(text) for text in (rules, "Date: ", "Wish number")] == [1, 1, 6]


@pytest.mark.parametrize("window_is_known", [True, False])
@pytest.mark.parametrize("words", [400_000, 9000])
async def test_input_that_is_too_long_is_set_aside_and_never_summarised(backend, words, window_is_known):
    backend.context_window = 10_000
    backend.script(then="ok")
    agent = Agent(model=CodexModel(context_window=10_000 if window_is_known else None), session="s")
    await agent.run("Remember the number 7.")
    refused = await agent.run([TextMessage("line " * words), TextMessage("Sum that up.")])
    assert refused.status == "context_length_exceeded" and "left out" in refused.error
    assert (await agent.run("hi")).output == "ok" and b"the number 7" in backend.requests[-1].body
    assert sum(usage.input_tokens for usage in backend.usages) < 200


async def test_a_conversation_that_was_stored_with_such_input_goes_on(backend):
    backend.context_window = 10_000
    backend.script(then="ok")
    history = [TextMessage("Hello"), AssistantMessage("Hi"), TextMessage("line " * 400_000)]
    assert (await Agent().run("hi", history=history)).usage.input_tokens < 100


async def test_a_prompt_that_can_never_fit_fails_at_once_and_does_not_spoil_the_conversation(backend):
    backend.context_window = 2000
    failed = await Agent().run([TextMessage("word " * 9000), TextMessage("Sum that up")])
    assert (failed.status, len(backend.requests)) == ("context_length_exceeded", 1)
    backend.script(then="ok")
    assert (await Agent().run("Never mind", history=failed.history)).output == "ok"


async def test_the_summariser_reads_every_turn_and_standing_rules_stay(backend):
    backend.context_window = 4000
    backend.script(then="Noted.")
    agent, history = Agent(), [TextMessage("NEVER delete prod", "system")]
    for turn in range(20):
        history = (await agent.run(f"<turn {turn}> " + "word " * 200, history=history)).history
    summaries = [each.body for each in backend.requests if is_for_a_summary(each)]
    seen = b"".join([*summaries, backend.requests[-1].body])
    assert summaries and all(b"<turn %d>" % turn in seen for turn in range(20))
    assert history[0].text == "NEVER delete prod"
