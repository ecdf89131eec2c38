import pytest

from fabrica.testing import Fault, Reply
from tests.support import frameworks as given

pytest.importorskip("strands")

from strands import Agent
from strands.types.exceptions import ContextWindowOverflowException

from fabrica.integrations.strands import FabricaStrandsModel, as_tool


def agent(*tools, **options):
    model = FabricaStrandsModel(**options)
    return Agent(model=model, tools=list(map(as_tool, tools)), system_prompt=given.INSTRUCTIONS, callback_handler=None)


def test_an_agent_calls_a_tool(backend):
    backend.script(*given.ADDING)
    result = agent(given.ADD)("3 + 9?")
    given.assert_added(backend)
    assert str(result).strip() == result.message["content"][0]["text"] == "It is 12."
    usage = result.metrics.accumulated_usage
    assert (usage["totalTokens"], usage["cacheReadInputTokens"]) == (240, 120)


async def test_a_retry_never_repeats_text(backend):
    backend.script(Fault.cut("One two"), "One two three", Fault.cut("Red"), "Blue")
    pieces = [event["data"] async for event in agent().stream_async("Count.") if "data" in event]
    assert len(pieces) > 1
    assert "".join(pieces) == "One two three"
    assert str(await agent(streaming=False).invoke_async("A colour?")).strip() == "Blue"


async def test_structured_output(backend):
    backend.script("Three nails.", Reply.call("Stock", counts={"nails": 3}), given.STRICT_STOCK)
    assert agent()("Stock?", structured_output_model=given.Stock).structured_output == given.STOCK
    assert backend.requests[1].json["tool_choice"] != "auto"
    events = FabricaStrandsModel().structured_output(given.Stock, [{"role": "user", "content": [{"text": "Stock?"}]}])
    assert [event async for event in events] == [{"output": given.STOCK}]


def test_images_and_a_denied_call(backend):
    backend.script(Reply(calls=[("camera", {}), ("wipe", {})]), "Seen.")
    ran = []
    image = {"image": {"format": "png", "source": {"bytes": given.PNG}}}
    agent(given.CAMERA, given.refused_tool(ran))([{"text": "Look."}, image])
    assert given.images_in(backend.requests[1]) == [given.PNG_URL] * 2
    assert (backend.requests[1].tool_outputs[1], ran) == ("Error: The user denied this call.", [])


def test_configuration_and_overflow(backend):
    backend.script(then=Fault.failed("context_length_exceeded"))
    full, other = agent(), list(backend.account.models)[-1]
    assert FabricaStrandsModel(model_id=other, temperature=0).get_config()["model_id"] == other
    full.model.update_config(model_id=other, reasoning_effort="high")
    with pytest.raises(ContextWindowOverflowException):
        full("Go.")
    assert (backend.requests[0].json["model"], backend.requests[0].json["reasoning"]["effort"]) == (other, "high")
