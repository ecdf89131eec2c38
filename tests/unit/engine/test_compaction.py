import random

import pytest

from fabrica import Agent, AssistantMessage, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.messages import Reasoning
from fabrica.engine.compaction import SUMMARY_INSTRUCTIONS, compact, estimated_tokens
from fabrica.models import CodexModel
from fabrica.testing import Reply


async def summarise(record):
    return "A summary."


@pytest.mark.parametrize("seed", range(30))
async def test_compaction_never_parts_a_call_from_its_result(seed):
    rng, items = random.Random(seed), [TextMessage("The task")]
    for step in range(rng.randrange(8, 60)):
        ids = [f"{step}-{n}" for n in range(rng.randrange(4))]
        items += [Reasoning("m", encrypted_content="x" * 400)] * rng.randrange(2)
        items += [ToolCallRequest(each, "t") for each in ids] or [AssistantMessage("y" * 900), TextMessage("More")]
        items += [ToolCallResult(each, "t", "z" * rng.choice([5, 300, 9000])) for each in ids]
    kept = await compact(items, (), rng.choice([0.1, 0.5]), summarise)
    calls, results = (
        [each.call_id for each in kept if isinstance(each, kind)] for kind in (ToolCallRequest, ToolCallResult)
    )
    assert calls == results and kept[0] is items[0]
    assert estimated_tokens(kept) < 0.6 * estimated_tokens(items)


@pytest.mark.parametrize("window_is_known", [True, False])
async def test_a_long_run_shrinks_results_first_and_then_summarises(backend, window_is_known):
    def read() -> str:
        return "x" * 2000

    steps = iter([Reply.call("read")] * 90 + ["done"])
    backend.context_window = 5000
    backend.script(then=lambda request: "Did things." if request.instructions == SUMMARY_INSTRUCTIONS else next(steps))
    model = CodexModel(context_window=5000 if window_is_known else None)
    result = await Agent(model=model, tools=[read]).run("The task")
    assert (result.output, backend.refusals) == ("done", [])
    first = lambda text: next(at for at, request in enumerate(backend.requests) if text in request.body)  # noqa: E731
    assert first(b"[truncated") < first(b"Did things.")
    assert b"The task" in backend.requests[-1].body
    assert (len(backend.requests) == result.usage.requests) == window_is_known  # else some were refused first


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
    summaries = [each.body for each in backend.requests if each.instructions == SUMMARY_INSTRUCTIONS]
    seen = b"".join([*summaries, backend.requests[-1].body])
    assert summaries and all(b"<turn %d>" % turn in seen for turn in range(20))
    assert history[0].text == "NEVER delete prod"
