import json
from pathlib import Path

import jsonschema
import pytest
from pydantic import BaseModel

from fabrica import Agent, ImagePart, InputError, JsonPart, NextState, TextPart, ToolOutput
from fabrica.models import ChatModel
from fabrica.testing import Reply, ScriptedModel
from tests.support import collect


class Pair(BaseModel):
    a: int
    b: int = 9


def add(payload: Pair) -> ToolOutput:
    return ToolOutput.json({"sum": payload.a + payload.b})


def think(next_state):
    return Reply(Reply.json({"reasoning": "Why not.", "focus": "sum", "next_state": next_state}).text, reasoning="")


def respond(text, next_state=None, parts=None, **more):
    return Reply.json({"response": text, "parts": parts, "next_state": next_state, **more})


ACT = Reply.json({"tool_calls": [{"name": "add", "arguments": {"a": 3, "b": None}}], "next_state": "response"})


async def test_each_state_asks_its_own_model(backend):
    steps = [think("tool_call"), ACT, respond("Nearly.", "reasoning"), think("response"), respond("12")]
    backend.script(*steps)
    models = {NextState.reasoning: "gpt-6.2-sol", "tool_call": ChatModel("tiny", base_url=backend.openai_url)}
    events = await collect(
        Agent("Be exact.", default_model="gpt-6-luna", state_models=models, tools=[add]).run_stream("3+9")
    )
    bodies = [request.json for request in backend.requests]
    assert [body["model"] for body in bodies] == ["gpt-6.2-sol", "tiny", "gpt-6-luna", "gpt-6.2-sol", "gpt-6-luna"]
    assert backend.refusals == []
    assert (
        len(
            {
                body["input"][0]["content"][0]["text"] if "input" in body else body["messages"][0]["content"]
                for body in bodies
            }
        )
        == 1
    )
    assert [b"sealed" in request.body for request in backend.requests] == [False, False, False, True, False]
    for body, step in zip(bodies, steps, strict=True):
        schema = (
            body["text"]["format"]["schema"] if "text" in body else body["response_format"]["json_schema"]["schema"]
        )
        jsonschema.validate(json.loads(step.text), schema)
    shown = [event for event in events if event.event_type not in ("usage", "text_delta")]
    assert [event.event_type for event in shown] == ["reasoning", "tool", "tool", "response", "reasoning", "response"]
    assert (shown[0].focus, shown[0].next_state) == ("sum", NextState.tool_call)
    assert shown[2].result.output.parts == (JsonPart({"sum": 12}),)
    assert [(event.response, event.final) for event in (shown[3], shown[5])] == [("Nearly.", False), ("12", True)]
    assert [event.text for event in events if event.event_type == "text_delta"] == ["12"]


async def test_a_path_that_the_model_writes_is_never_read(backend):
    Path("private.png").write_bytes(b"\x89PNG\r\n\x1a\ncanary")
    path = Path("private.png").absolute()
    parts = [
        {"type": "image", "image_url": url, "caption": None}
        for url in (str(path), path.as_uri(), "https://example.com/a.png")
    ]
    parts.append({"type": "json", "data": '{"deep": [1]}'})
    backend.script(think("response"), respond(None, "response", parts), respond(None))
    events = await collect(Agent(mode="graph").run_stream("go"))
    first, last = [event for event in events if event.event_type == "response"]
    assert first.parts == (
        TextPart(str(path)),
        TextPart(path.as_uri()),
        ImagePart("https://example.com/a.png"),
        JsonPart({"deep": [1]}),
    )
    assert (last.response, last.parts, last.final) == (None, None, True)
    assert not any(b"input_image" in request.body for request in backend.requests)


async def test_without_tools_the_tool_state_is_neither_offered_nor_accepted():
    model = ScriptedModel(then=think("tool_call"))
    result = await Agent(model=model, mode="graph").run("go")
    assert model.requests[0].output_schema["properties"]["next_state"]["enum"] == ["reasoning", "response"]
    assert (result.status, len(model.requests)) == ("invalid_state_type", 3)


async def test_typed_output_and_resuming_a_finished_run(backend):
    backend.script(think("response"), respond(None, output={"value": 1}), respond(None, output=[{"a": 1, "b": None}]))
    agent = Agent(mode="graph", output_type=list[Pair])
    result = await agent.run("go")
    assert result.output == (await agent.run(history=result.history)).output == [Pair(a=1)]
    assert (backend.refusals, len(backend.requests)) == ([], 3)


def test_an_unknown_state_is_refused():
    with pytest.raises(InputError, match="reasoning, tool_call, response"):
        Agent(state_models={"planning": "m"})


async def test_an_empty_last_response_leaves_the_one_before_as_the_answer():
    model = ScriptedModel(think("response"), respond("12", "response"), respond(None))
    *_, last = await collect(Agent(model=model, mode="graph").run_stream("go"))
    assert (last.response, last.result.output) == (None, "12")
