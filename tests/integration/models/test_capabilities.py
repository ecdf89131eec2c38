"""Search, files, free-text tools, settings and unknown items, on each dialect."""

import asyncio
import json
import urllib.request

import pytest

from fabrica import Agent, FabricaError, FileMessage, TextMessage, ToolOutput
from fabrica.core.errors import ContentError
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.models import ChatModel, CodexModel, LocalModel, ModelRequest, ResponsesModel
from fabrica.testing import Fault, Reply
from fabrica.tools import WebSearch
from tests.support import collect

PDF = b"%PDF-1.4\n%%EOF\n"
PDF_URL = "data:application/pdf;base64,JVBERi0xLjQKJSVFT0YK"
SHOUT = RegisteredTool(
    ToolDefinition("shout", free_text=True, grammar="start: /.+/"), lambda arguments: arguments["input"].upper()
)
both = pytest.mark.parametrize("kind", [ChatModel, ResponsesModel])


def endpoint(kind, backend, **options):
    return kind("m", base_url=backend.openai_url, **options)


def unsupported(message, **details):
    return Fault.http(400, {"error": {"message": message, **details}})


async def test_a_search_is_offered_shown_cited_and_replayed(backend):
    backend.script(Reply("See this.", searches=["python"], citations=[("https://python.org/", "Python")]), "Yes.")
    agent = Agent(tools=[WebSearch(live=True, allowed_domains=["python.org"])])
    events = await collect(agent.run_stream("hi"))
    result = events[-1].result
    assert [event.event_type for event in events[:3]] == ["tool", "tool", "text_delta"]
    assert [(each.url, each.title) for each in result.citations] == [("https://python.org/", "Python")]
    await agent.run("Sure?", history=result.history)
    sent = backend.requests[1].json
    filters = {"allowed_domains": ["python.org"]}
    assert sent["tools"] == [{"type": "web_search", "external_web_access": True, "filters": filters}]
    assert sent["input"][1]["action"] == {"type": "search", "query": "python"}
    assert sent["input"][2]["content"][0]["annotations"][0]["end_index"] == len("See this.")


async def test_a_provider_without_search_refuses_before_it_sends(backend):
    with pytest.raises(FabricaError, match="cannot search"):
        await endpoint(ChatModel, backend).complete(ModelRequest("", [TextMessage("hi")], web_search=WebSearch()))
    assert (backend.requests, LocalModel().can_search) == ([], False)


async def test_pdfs_in_a_message_and_in_a_result(backend):
    def fetch() -> ToolOutput:
        return ToolOutput.file(PDF, "b.pdf")

    for model in (CodexModel(), endpoint(ChatModel, backend)):
        backend.script(Reply.call("fetch"), "ok")
        assert (await Agent(model=model, tools=[fetch]).run(FileMessage(PDF, filename="a.pdf"))).output == "ok"
    first, second = ({"filename": name, "file_data": PDF_URL} for name in ("a.pdf", "b.pdf"))
    items = backend.requests[1].json["input"]
    assert [items[0]["content"][-1], items[2]["output"][-1]] == [
        {"type": "input_file", **each} for each in (first, second)
    ]
    messages = backend.requests[3].json["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "user"]
    assert [messages[at]["content"][-1] for at in (0, 3)] == [
        {"type": "file", "file": each} for each in (first, second)
    ]
    with pytest.raises(ContentError, match="no images or PDFs"):
        await LocalModel().complete(ModelRequest("", [FileMessage(PDF_URL)]))


async def test_a_free_text_tool_is_custom_or_else_a_function_and_its_history_moves_between_them(backend):
    backend.script(Reply.call("shout", input='a "b"\n'), "ok", Reply.call("shout", input="c"), then="ok")
    result = await Agent(tools=[SHOUT]).run("hi")
    result = await Agent(model=endpoint(ChatModel, backend), tools=[SHOUT]).run("more", history=result.history)
    assert (await Agent(tools=[SHOUT]).run("more", history=result.history)).succeeded
    chat, last = backend.requests[-2:]
    assert last.json["tools"][0]["format"] == {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    assert chat.json["tools"][0]["function"]["parameters"]["required"] == ["input"]
    assert chat.tool_outputs == last.tool_outputs == ['A "B"\n', "C"]
    kinds = [item["type"] for item in last.json["input"] if "call_id" in item]
    assert kinds == ["custom_tool_call", "custom_tool_call_output", "function_call", "function_call_output"]


async def test_a_server_without_custom_tools_gets_a_function(backend):
    backend.script(unsupported("'type' of tool must be 'function'"), Reply.call("shout", input="a"), "ok")
    await Agent(model=endpoint(ResponsesModel, backend), tools=[SHOUT]).run("hi")
    assert [request.json["tools"][0]["type"] for request in backend.requests] == ["custom", "function", "function"]
    assert backend.requests[-1].tool_outputs == ["A"]


async def test_an_unknown_item_goes_back_to_its_model_alone_and_an_open_turn_goes_on(backend):
    unknown = {"type": "hologram", "id": "hg_1", "beams": [1, 2]}
    backend.script(Reply("First,", other_items=[unknown], end_turn=False), then="done")
    result = await Agent().run("hi")
    assert (result.output, backend.requests[1].items[1]) == ("done", unknown)
    for other in ("gpt-6-luna", endpoint(ChatModel, backend)):
        await Agent(model=other).run("more", history=result.history)
        assert b"hologram" not in backend.requests[-1].body


@both
async def test_an_incomplete_answer_keeps_its_text_and_usage(backend, kind):
    backend.script(Fault.incomplete("Half an", output_tokens=77))
    result = await Agent(model=endpoint(kind, backend)).run("hi")
    assert (result.status, result.output_text, result.usage.output_tokens) == ("incomplete", "Half an", 77)


@pytest.mark.parametrize(("kind", "limit"), [(ChatModel, "max_tokens"), (ResponsesModel, "max_output_tokens")])
async def test_settings_are_sent_and_the_agents_outrank_the_models(backend, kind, limit):
    backend.script("ok")
    model = endpoint(kind, backend, temperature=1, top_p=0.5, extra_body={limit: 1})
    await Agent(model=model, model_settings={"temperature": 0, "max_output_tokens": 9}).run("hi")
    assert [backend.requests[0].json[key] for key in ("temperature", "top_p", limit)] == [0, 0.5, 9]
    with pytest.raises(TypeError, match="temprature"):
        endpoint(kind, backend, temprature=1)


async def test_the_subscription_ignores_sampling_settings_with_one_warning(backend, caplog):
    backend.script(then="ok")
    agent = Agent(model_settings={"temperature": 0, "verbosity": "high"})
    assert [(await agent.run("hi")).output for _ in range(2)] == ["ok", "ok"]
    assert (caplog.text.count("`temperature`"), backend.requests[1].json["text"]) == (1, {"verbosity": "high"})


async def test_settings_that_a_server_refuses_are_renamed_or_dropped_with_one_warning_each(backend, caplog):
    refusals = {
        "max_tokens": unsupported("'max_tokens' is not supported. Use 'max_completion_tokens'.", param="max_tokens"),
        "temperature": unsupported("Unsupported value: only the default (1) is.", param="temperature"),
        "seed": unsupported('Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
    }
    backend.script(then=lambda request: next((refusals[key] for key in refusals if key in request.json), "ok"))
    agent = Agent(model=endpoint(ChatModel, backend, temperature=0, seed=1, max_output_tokens=9))
    assert [result.output for result in await asyncio.gather(agent.run("hi"), agent.run("hi"))] == ["ok", "ok"]
    backend.requests.clear()
    await agent.run("hi")
    assert [request.json["max_completion_tokens"] for request in backend.requests] == [9]
    assert [caplog.text.count(f"`{name}`") for name in ("temperature", "seed", "max_output_tokens")] == [1, 1, 0]


async def test_extra_body_joins_the_agents_tools_and_format(backend):
    hosted = {"type": "code_interpreter"}
    extra = {"tools": [hosted], "text": {"verbosity": "low"}, "include": ["more"]}
    backend.script(then=Reply.json({"value": 1}))
    for kind in (ResponsesModel, ChatModel):
        await Agent(model=endpoint(kind, backend, extra_body=extra), tools=[SHOUT], output_type=dict[str, int]).run(
            "hi"
        )
        assert [tool == hosted for tool in backend.requests[-1].json["tools"]] == [False, True]
    sent = backend.requests[0].json
    assert (sent["text"].keys(), len(sent["include"]), extra["tools"]) == ({"format", "verbosity"}, 2, [hosted])
    with pytest.raises(FabricaError, match="extra_body"):
        ChatModel("m", extra_body={"messages": []})


async def test_the_model_that_served_is_reported(backend, caplog):
    completed = json.dumps({"type": "response.completed", "response": {"output": [], "end_turn": False}})
    backend.script(Fault.http(200, f"data: {completed}\n\n", {"OpenAI-Model": "gpt-6-luna"}), "ok")
    result = await Agent().run("hi")
    assert list(result.usage_by_model) == ["gpt-6-luna", "gpt-6.2-sol"]
    assert "gpt-6-luna answer instead of gpt-6.2-sol" in caplog.text


def test_the_endpoint_answers_json_unless_asked_to_stream(backend):
    def post(path):
        with urllib.request.urlopen(f"{backend.openai_url}/{path}", b'{"model": "m"}') as reply:
            assert reply.headers["content-type"] == "application/json"
            return json.load(reply)

    backend.script("one", Reply.call("add", a=1), Fault.failed("invalid_prompt"))
    assert post("responses")["output"][0]["content"][0]["text"] == "one"
    [call] = post("chat/completions")["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "add", "arguments": '{"a": 1}'}
    with pytest.raises(OSError, match="400"):
        post("responses")
