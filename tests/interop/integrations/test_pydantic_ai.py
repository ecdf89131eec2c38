import asyncio

import pytest

from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import frameworks as given
from tests.support import wait_until

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, BinaryContent, ModelRetry, NativeOutput, PromptedOutput
from pydantic_ai.exceptions import ModelQuotaExceededError
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.fallback import FallbackModel

from fabrica.integrations.pydantic_ai import FabricaModel


def add(a: int, b: int, config: str = "") -> str:
    return f"{a + b}{config}"


def adder():
    return Agent(FabricaModel(), instructions=given.INSTRUCTIONS, tools=[add])


def test_an_agent_calls_a_tool_and_its_reasoning_survives_saving(backend):
    backend.script(*given.ADDING, "Yes.")
    result = adder().run_sync("3 + 9?")
    given.assert_added(backend)
    assert (result.output, result.response.thinking) == ("It is 12.", "Done.")
    assert (result.usage.total_tokens, result.usage.cache_read_tokens) == (240, 120)
    adder().run_sync("Sure?", message_history=ModelMessagesTypeAdapter.validate_json(result.all_messages_json()))
    assert [item["type"] for item in backend.requests[2].json["input"]].count("reasoning") == 2


async def test_an_agent_streams_through_a_retry(backend):
    backend.script(given.ADDING[0], Fault.cut("It is"), given.ADDING[1])
    async with adder().run_stream("3 + 9?") as result:
        pieces = [piece async for piece in result.stream_text(delta=True, debounce_by=None)]
        assert await result.get_output() == "It is 12."
    given.assert_added(backend)
    assert len(pieces) > 1
    assert "".join(pieces) == "It is 12."
    assert result.usage.total_tokens == 240


async def test_cancelling_a_stream_closes_its_connection(backend):
    backend.script(Fault.silence("One"))
    async with adder().run_stream("Count.") as result:
        await result.cancel()
    await asyncio.to_thread(wait_until, lambda: backend.open_connections == 0)


@pytest.mark.parametrize(
    ("output_type", "reply"),
    [
        (given.Stock, Reply.call("final_result", counts={"nails": 3})),
        (NativeOutput(given.Stock), given.STRICT_STOCK),
        (PromptedOutput(given.Stock), Reply.json({"counts": {"nails": 3}})),
    ],
)
async def test_structured_output_is_repaired_and_streamed(backend, output_type, reply):
    backend.script("Sorry.", reply, reply)
    agent = Agent(FabricaModel(), output_type=output_type)
    assert (await agent.run("Stock?")).output == given.STOCK
    async with agent.run_stream("Stock?") as result:
        assert await result.get_output() == given.STOCK


def test_images_and_a_tool_that_asks_for_another_try(backend):
    image = BinaryContent(given.PNG, media_type="image/png")

    def camera() -> BinaryContent:
        return image

    def fussy() -> str:
        raise ModelRetry("Not now.")

    backend.script(Reply(calls=[("camera", {}), ("fussy", {})]), "Seen.")
    Agent(FabricaModel(), tools=[camera, fussy]).run_sync(["Look.", image], model_settings={"thinking": "high"})
    assert given.images_in(backend.requests[1]) == [given.PNG_URL] * 2
    assert "Not now." in backend.requests[1].tool_outputs[1]
    assert backend.requests[1].json["reasoning"]["effort"] == "high"


async def test_a_used_up_subscription_falls_back(backend):
    backend.script(then=Fault.usage_limit())
    with pytest.raises(ModelQuotaExceededError, match="resets"):
        await adder().run("Go.")
    agent = Agent(FallbackModel(FabricaModel(), FabricaModel(ScriptedModel("Spare."))))
    async with agent.run_stream("Go.") as result:
        assert await result.get_output() == "Spare."
