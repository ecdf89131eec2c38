from typing import TypedDict

import pytest

from fabrica.core.errors import InputError, ModelError
from fabrica.testing import Fault, Reply
from tests.support import frameworks as given

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langgraph.checkpoint.memory import InMemorySaver

from fabrica.integrations.langchain import FabricaChatModel, as_tool

ASK = {"messages": "3 + 9?"}


def adder(**options):
    return create_agent(FabricaChatModel(), [as_tool(given.ADD)], system_prompt=given.INSTRUCTIONS, **options)


def test_an_agent_calls_a_tool_and_its_reasoning_survives_a_checkpoint(backend):
    backend.script(*given.ADDING, "Yes.")
    agent, thread = adder(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    reply = agent.invoke(ASK, thread)["messages"][-1]
    given.assert_added(backend)
    assert reply.content == "It is 12."
    assert reply.content_blocks[0] == {"type": "reasoning", "reasoning": "Done."}
    assert reply.usage_metadata["total_tokens"] == 120
    assert reply.usage_metadata["input_token_details"] == {"cache_read": 60}
    agent.invoke({"messages": "Sure?"}, thread)
    assert [item["type"] for item in backend.requests[2].json["input"]].count("reasoning") == 2


async def test_an_agent_streams(backend):
    backend.script(*given.ADDING)
    chunks = [chunk async for chunk, _ in adder().astream(ASK, stream_mode="messages") if chunk.type != "tool"]
    given.assert_added(backend)
    pieces = [chunk.content for chunk in chunks if chunk.content]
    assert len(pieces) > 1
    assert "".join(pieces) == "It is 12."


def test_a_retry_never_repeats_or_mixes_text(backend):
    backend.script(Fault.cut("One two"), "One two three", Fault.cut("Red"), "Blue", Fault.cut("Red"), "Blue")
    model = FabricaChatModel()
    assert "".join(chunk.content for chunk in model.stream("Count.")) == "One two three"
    assert model.invoke("A colour?").content == "Blue"
    with pytest.raises(ModelError, match="began differently"):
        list(model.stream("A colour?"))


def test_structured_output(backend):
    class Counts(TypedDict):
        counts: dict[str, int]

    backend.script(then=given.STRICT_STOCK)
    model = FabricaChatModel()
    assert model.with_structured_output(given.Stock).invoke("Stock?") == given.STOCK
    assert model.with_structured_output(Counts).invoke("Stock?")["counts"] == {"nails": 3}
    schema = given.Stock.model_json_schema()
    assert list(model.with_structured_output(schema).stream("Stock?"))[-1] == {"counts": {"nails": 3}}
    assert adder(response_format=given.Stock).invoke(ASK)["structured_response"] == given.STOCK
    backend.script("Sorry.", Reply.call("Stock", counts={"nails": 3}))
    raw = model.with_structured_output(given.Stock, include_raw=True).invoke("Stock?")
    assert (raw["raw"].content, raw["parsed"], bool(raw["parsing_error"])) == ("Sorry.", None, True)
    assert model.with_structured_output(given.Stock, method="function_calling").invoke("Stock?") == given.STOCK
    assert backend.requests[-1].json["tool_choice"] == "required"


def test_images_and_a_denied_call(backend):
    backend.script(Reply(calls=[("camera", {}), ("wipe", {})]), "Seen.")
    ran = []
    agent = create_agent(FabricaChatModel(), [as_tool(given.CAMERA), as_tool(given.refused_tool(ran))])
    content = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": given.PNG_URL}}]
    denied = agent.invoke({"messages": [{"role": "user", "content": content}]})["messages"][-2]
    assert given.images_in(backend.requests[1]) == [given.PNG_URL] * 2
    assert (denied.status, denied.content, ran) == ("error", "Error: The user denied this call.", [])


def test_options_and_failures(backend):
    backend.script("a STOP b", Reply(calls=[("add", "{oops")]), Fault.failed("context_length_exceeded"))
    model = FabricaChatModel(reasoning_effort="high", temperature=0)
    assert model.invoke("Go.", stop=["STOP"]).content == "a "
    assert backend.requests[0].json["reasoning"]["effort"] == "high"
    assert model.invoke("Go.").invalid_tool_calls[0]["args"] == "{oops"
    with pytest.raises(ContextOverflowError):
        model.invoke("Go.")
    with pytest.raises(InputError, match="'audio' block"):
        model.invoke([("user", [{"type": "audio", "base64": "AA==", "mime_type": "audio/wav"}])])


def test_the_chosen_model_is_never_swapped_for_the_default(backend):
    from langchain_core.runnables import ConfigurableField

    backend.script("Hi.")
    other = list(backend.account.models)[-1]
    model = FabricaChatModel(model_name=other, temperature=0)
    model = model.configurable_fields(reasoning_effort=ConfigurableField(id="effort"))
    model.invoke("Hi.", {"configurable": {"effort": "high"}})
    assert (backend.requests[0].json["model"], backend.requests[0].json["reasoning"]["effort"]) == (other, "high")
