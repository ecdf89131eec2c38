"""What particular servers add to Chat Completions, in the shapes that their docs and users' reports give."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from fabrica import Agent, RunContext, TextMessage, Usage
from fabrica.core.ports import ModelRequest
from fabrica.core.tools import ToolDefinition
from fabrica.models import ChatModel
from fabrica.testing import Fault, Reply

pytestmark = pytest.mark.usefixtures("quick_retries")
CALL = {"index": 0, "id": "c1", "function": {"name": "now", "arguments": "{}"}}
SIGNED = {"google": {"thought_signature": "sig"}}


def now() -> str:
    return "noon"


def stream(*deltas, finish="stop", **choice):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"finish_reason": finish, **choice}]}, {"usage": {"completion_tokens": 7}}]
    return Fault.http(200, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n")


def fragment(**fields):
    return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}


@pytest.fixture
def agent(backend):
    return Agent(model=ChatModel("m", base_url=backend.openai_url), tools=[now])


@pytest.mark.parametrize(
    ("deltas", "kept"),
    [
        ([{"reasoning_content": word, "content": None} for word in ("I ", "ask")], {"reasoning_content": "I ask"}),
        ([{"reasoning": "I "}, {"reasoning": "ask"}], {"reasoning": "I ask"}),
        (
            [fragment(text="I "), fragment(text="ask"), fragment(signature="s"), fragment(text="More", index=1)],
            {
                "reasoning_details": [
                    *fragment(text="I ask", signature="s")["reasoning_details"],
                    *fragment(text="More", index=1)["reasoning_details"],
                ]
            },
        ),
        ([{"extra_content": SIGNED}], {"extra_content": SIGNED}),
    ],
    ids=["deepseek", "ollama", "openrouter", "gemini"],
)
async def test_a_vendors_fields_go_back_with_their_message_to_that_model_alone(backend, agent, deltas, kept):
    backend.script(stream(*deltas, {"tool_calls": [{**CALL, "extra_content": SIGNED}]}), then="ok")
    result = await agent.run("hi")
    call = {"id": "c1", "type": "function", "function": CALL["function"]}
    bare = {"role": "assistant", "content": "", "tool_calls": [call]}
    assert backend.requests[1].json["messages"][1] == {
        **bare,
        **kept,
        "tool_calls": [{**call, "extra_content": SIGNED}],
    }
    await Agent(model=ChatModel("other", base_url=backend.openai_url)).run("more", history=result.history)
    assert backend.requests[2].json["messages"][1] == bare


async def test_a_server_that_refuses_its_own_reasoning_gets_none(backend, agent):
    refusal = Fault.http(400, {"error": {"message": "'messages.1': property 'reasoning' is unsupported"}})
    backend.script(stream({"reasoning": "Hm", "tool_calls": [CALL]}), refusal, "ok")
    assert (await agent.run("hi")).output == "ok" and b"Hm" not in backend.requests[2].body


async def test_content_in_parts(backend, agent):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    backend.script(stream({"content": [thinking, {"type": "text", "text": "It is "}]}, {"content": "noon"}))
    result = await agent.run("hi")
    assert (result.output, result.history[1].summary) == ("It is noon", ("Hm",))


@pytest.mark.parametrize(
    "ending",
    [
        *({"finish": reason} for reason in ("length", "model_length", "MAX_TOKENS", "content_filter: RECITATION")),
        {"finish": "tool_calls", "native_finish_reason": "max_output_tokens"},
    ],
)
async def test_every_way_of_saying_cut_off_is_a_failure_that_runs_no_tool(backend, agent, ending):
    backend.script(stream({"content": "Half", "tool_calls": [CALL]}, **ending))
    result = await agent.run("hi")
    assert (result.status, result.output_text, result.usage.output_tokens) == ("incomplete", "Half", 7)
    assert len(backend.requests) == 1


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL"])
async def test_an_answer_that_the_server_broke_off_is_asked_for_again(backend, agent, reason):
    backend.script(stream({"content": "Half"}, finish=reason), stream({"content": "Whole"}, finish="eos"))
    assert (await agent.run("hi")).output == "Whole"


@pytest.mark.parametrize(("tokens", "warnings"), [(4096, 1), (12_000, 0)])
async def test_a_prompt_that_was_cut_silently_gets_one_warning(backend, agent, caplog, tokens, warnings):
    backend.script(then=Reply("ok", usage=Usage(tokens, 1)))
    for _ in range(2):
        await agent.run("word " * 12_000)
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == warnings


async def test_a_server_that_refuses_stream_options_is_asked_without(backend):
    refusal = Fault.http(422, {"detail": [{"loc": ["stream_options"], "msg": "Extra inputs are not permitted"}]})
    backend.script(then=lambda request: refusal if "stream_options" in request.json else "ok")
    agent = Agent(model=ChatModel("m", base_url=backend.openai_url))
    assert ([(await agent.run("hi")).output for _ in range(2)], len(backend.requests)) == (["ok", "ok"], 3)


@dataclass
class Clock:
    time: str


def like_ollama(answer):
    """A reply that is held to a schema cannot be a tool call."""

    def reply(request):
        if "response_format" in request.json:
            return Reply.json({"time": request.tool_outputs[0] if request.tool_outputs else "invented"})
        return answer if request.tool_outputs else Reply.call("now")

    return reply


@pytest.mark.parametrize(("answer", "requests"), [('{"time": "noon"}', 2), ("It is noon.", 3), ('{"hour": 12}', 3)])
async def test_a_schema_does_not_keep_the_model_from_its_tools(backend, answer, requests):
    backend.script(then=like_ollama(answer))
    agent = Agent(model=ChatModel("m", base_url=backend.openai_url), tools=[now], output_type=Clock)
    result = await agent.run("What time is it?")
    assert (result.output, result.usage.requests, len(backend.requests)) == (Clock("noon"), requests, requests)
    assert '"time"' in backend.requests[0].json["messages"][0]["content"]


@pytest.mark.parametrize(
    ("second", "options", "status", "requests"),
    [
        (Fault.http(400, "No."), {}, "request_rejected", 2),
        (Fault.silence(), {}, "cancelled", 2),
        (Reply.json({"time": "noon"}), {"max_tokens": 100}, "max_tokens", 1),
    ],
)
async def test_a_draft_is_paid_for_whatever_becomes_of_the_second_request(backend, second, options, status, requests):
    backend.script(Reply("It is noon.", usage=Usage(700, 30)), second)
    model = ChatModel("m", base_url=backend.openai_url)
    agent = Agent(model=model, tools=[now], output_type=Clock, **options)
    parent = RunContext()
    with parent.as_parent():
        running = asyncio.create_task(agent.run("What time is it?"))
    while len(backend.requests) < requests:
        await asyncio.sleep(0.01)
    if status == "cancelled":
        running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() or running.result().status == status
    assert (parent.usage.total_tokens, len(backend.requests)) == (730, requests)


async def test_a_caller_that_does_not_stream_gets_the_usage_of_the_draft_too(backend):
    backend.script(Reply("It is noon.", usage=Usage(700, 30)), Reply('{"time": "noon"}', usage=Usage(800, 5)))
    schema = {"type": "object", "properties": {"time": {"type": "string"}}, "required": ["time"]}
    request = ModelRequest("", [TextMessage("Time?")], [ToolDefinition("now")], output_schema=schema)
    usage = (await ChatModel("m", base_url=backend.openai_url).complete(request)).usage
    assert (usage.total_tokens, usage.requests) == (1535, 2)


@pytest.mark.parametrize(
    "words",
    ["This response_format type is unavailable now", "This model does not support response format `json_schema`"],
)
async def test_a_server_that_takes_no_schema_is_told_it_and_asked_for_json(backend, words):
    def reply(request):
        if request.json["response_format"] != {"type": "json_object"}:
            return Fault.http(400, {"error": {"message": words, "type": "invalid_request_error"}})
        told = request.json["messages"][0]["content"]
        return Reply.json({"time": "noon"}) if "JSON" in told and '"time"' in told else "I cannot guess the shape."

    backend.script(then=reply)
    agent = Agent(model=ChatModel("m", base_url=backend.openai_url), output_type=Clock)
    assert [(await agent.run("hi")).output for _ in range(2)] == [Clock("noon")] * 2
    assert len(backend.requests) == 3


@pytest.mark.parametrize(("tokens", "status"), [(4096, "context_length_exceeded"), (12_100, "success")])
async def test_an_answer_to_a_prompt_that_ollama_cut_is_no_success(backend, agent, tokens, status):
    chunk = {"system_fingerprint": "fp_ollama", "choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}
    backend.script(then=Fault.http(200, f"data: {json.dumps(chunk | {'usage': {'prompt_tokens': tokens}})}\n\n"))
    assert (await agent.run("word " * 12_000)).status == status
