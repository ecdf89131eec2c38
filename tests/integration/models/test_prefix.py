"""What keeps a request's prefix cached: where the instructions go, and items that go back as they came."""

import json

import pytest

from fabrica import Agent, TextMessage, Usage, history_from_json, history_to_json
from fabrica.core.ports import ModelRequest
from fabrica.integrations.memo import encode_memo
from fabrica.integrations.prompt import Prompt
from fabrica.models import CodexModel, ResponsesModel
from fabrica.testing import Fault, LoopbackChatGPT, Reply
from fabrica.testing.prompt_cache import PromptCache

DEVELOPER = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]}
LONG = "word " * 1600  # 2,000 tokens


def part(text):
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}


def said(*texts, phase):
    head = {"id": f"msg_{phase}", "type": "message", "status": "completed", "role": "assistant", "phase": phase}
    return {**head, "content": [part(text) for text in texts]}


RECEIVED = [
    {"id": "rs_1", "type": "reasoning", "content": [], "encrypted_content": "sealed:gpt-6.2-sol:1", "summary": []},
    said("First, ", "a look.", phase="commentary"),
    said("Adding.", phase="final_answer"),
    {
        "id": "fc_1",
        "type": "function_call",
        "status": "completed",
        "call_id": "c1",
        "name": "add",
        "arguments": '{"a":3,"b":9}',
        "later": {"x": 1},
    },
]


def stream(items, **response):
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    events.append({"type": "response.completed", "response": response})
    return Fault.http(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events))


def add(a: int, b: int) -> int:
    return a + b


def test_instructions_open_the_input_on_both_routes(backend, tmp_path, monkeypatch):
    Agent(instructions="Be kind.", model=CodexModel()).run_sync("Hi")
    with LoopbackChatGPT() as chatgpt:
        for name, value in chatgpt.script("Hello").sign_in(tmp_path).items():
            monkeypatch.setenv(name, value)
        assert Agent(instructions="Be kind.").run_sync("Hi").succeeded
    for request in (backend.requests[0], chatgpt.requests[0]):
        assert request.json["input"][0] == DEVELOPER and "instructions" not in request.json
        assert (request.instructions, len(request.items)) == ("Be kind.", 1)


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [("https://api.openai.com/v1", True), ("https://eu.api.openai.com/v1", True), ("http://localhost:8000/v1", False)],
)
def test_only_other_servers_get_the_field(url, is_openai):
    model = ResponsesModel("gpt-6.2-sol", base_url=url)
    model.prepare()
    body = json.loads(model.dialect.body(ModelRequest("Be kind.", [TextMessage("Hi")]), model.name).encode())
    assert (body["input"][0] == DEVELOPER, body.get("instructions")) == (is_openai, None if is_openai else "Be kind.")


@pytest.mark.parametrize("kept_in", ["history", "json", "session"])
def test_items_go_back_as_they_came(backend, kept_in):
    backend.script(stream(RECEIVED), then="12")
    agent = Agent(model=CodexModel("gpt-6.2-sol"), tools=[add], session="kept" if kept_in == "session" else None)
    history = agent.run_sync("3 + 9?").history
    stored = {"history": history, "json": history_from_json(history_to_json(history)), "session": ()}
    assert agent.run_sync("Sure?", history=stored[kept_in]).succeeded
    assert [request.items[1:5] for request in backend.requests[1:]] == [RECEIVED, RECEIVED]


def test_another_model_gets_none_of_the_fields_that_only_the_first_knows(backend):
    backend.script(stream(RECEIVED), then="12")
    history = Agent(model=CodexModel("gpt-6.2-sol"), tools=[add]).run_sync("3 + 9?").history
    assert Agent(model=CodexModel("gpt-6-luna"), tools=[add]).run_sync("Sure?", history=history).succeeded
    assert b'"later"' not in backend.requests[-1].body


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_framework_gives_back_the_reply_as_it_came_unless_it_was_edited(backend, is_edited):
    backend.script(stream(RECEIVED), then="12")
    model = CodexModel("gpt-6.2-sol")
    response = await model.complete(ModelRequest("", [TextMessage("3 + 9?")]))
    text, arguments = ("Edited.", {"a": 4, "b": 9}) if is_edited else ("Adding.", {"a": 3, "b": 9})
    prompt = Prompt()
    prompt.add_reply(text, [type(response.tool_calls[0])("c1", "add", arguments)], encode_memo(response))
    prompt.add_result("c1", "add", ["12"])
    await model.complete(prompt.request(None))
    sent = backend.requests[1].items[:4]
    assert (sent[2]["content"][0]["text"], json.loads(sent[3]["arguments"])) == (text, arguments)
    assert (sent == RECEIVED) is not is_edited


def test_dropped_reasoning_is_counted_and_told_once(backend, caplog):
    harmless = {"type": "reasoning", "id": "rs_1", "action": "removed", "reason": "turn_boundary"}
    backend.script(stream(RECEIVED[2:3], input_transformations=[harmless]))
    agent = Agent(tools=[add])
    assert agent.run_sync("Hi").usage.dropped_reasoning == 0 and not caplog.records

    backend.script(Reply(calls=[("add", {"a": 1, "b": 2})], usage=Usage(dropped_reasoning=2)))
    backend.script(Reply("3", usage=Usage(dropped_reasoning=1)))
    assert agent.run_sync("1 + 2?").usage.dropped_reasoning == 3
    assert caplog.text.count("The server dropped") == 1


@pytest.mark.parametrize(
    ("change", "cached"),
    [
        ({}, 2000),
        ({"input": [LONG, "more"]}, 2000),
        ({"input": [LONG + "!", "Hi"]}, 0),
        ({"model": "gpt-6-luna"}, 0),
        ({"prompt_cache_key": "another"}, 0),
        ({"tools": [{"name": "add"}]}, 0),
        ({"reasoning": {"effort": "high"}}, 0),
        ({"text": {"format": {"type": "json_object"}}}, 0),
    ],
)
def test_the_modelled_cache_serves_only_an_unchanged_prefix(change, cached):
    cache = PromptCache()
    body = {"model": "gpt-6.2-sol", "prompt_cache_key": "key", "input": [LONG]}
    assert cache.input_usage(body, {}) == Usage(input_tokens=2000)
    assert cache.input_usage(body | change, {}).cached_tokens == cached


@pytest.mark.parametrize(
    ("model", "instructions", "cached"),
    [("gpt-6.1-sol", LONG, 2001), ("gpt-6.2-sol", LONG, 0), ("gpt-6.1-sol", "Hi", 0)],
)
def test_the_modelled_cache_skips_short_prefixes_and_the_newer_models_instructions(model, instructions, cached):
    cache = PromptCache()
    body = {"model": model, "instructions": instructions, "input": ["Hi"]}
    assert [cache.input_usage(body, {}).cached_tokens for _ in range(2)] == [0, cached]
