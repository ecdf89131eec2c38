"""Third parties' recordings of the real backend. They are not ours to ship: FABRICA_RECORDINGS names their folder."""

import json
import random

import pytest

from fabrica import Agent, FileMessage
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.models import TextDelta
from fabrica.models.dialects.responses import ResponsesReader
from fabrica.models.failures import http_failure
from fabrica.testing import Fault
from tests.support import RECORDINGS, chunked, needs_recordings

pytestmark = needs_recordings
STREAMS = sorted(RECORDINGS.parent.glob("*/*/*.sse"))  # those of the public API lie beside the backend's


def independent_reading(stream):
    """From the events that the reader ignores, so that the two can disagree."""
    events = [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: ")]

    def of_kind(*kinds):
        return [event for event in events if event["type"].removeprefix("response.") in kinds]

    names = [event["item"]["name"] for event in of_kind("output_item.added") if "name" in event["item"]]
    calls = of_kind("function_call_arguments.done", "custom_tool_call_input.done")
    arguments = [json.loads(call["arguments"]) if "arguments" in call else {"input": call["input"]} for call in calls]
    usage = of_kind("completed")[0]["response"]["usage"]
    return {
        "text": "".join(event["text"] for event in of_kind("output_text.done")),
        "calls": list(zip(names, arguments, strict=True)),
        "summaries": [event["text"] for event in of_kind("reasoning_summary_text.done")],
        "searches": [event["item_id"] for event in of_kind("web_search_call.completed")],
        "citations": [event["annotation"]["url"] for event in of_kind("output_text.annotation.added")],
        "usage": (usage["input_tokens"], usage["total_tokens"], usage["output_tokens_details"]["reasoning_tokens"]),
    }


def our_reading(chunks):
    reader = ResponsesReader("m", "codex/m")
    events = [event for chunk in [*chunks, b""] if not reader.response for event in reader.feed(chunk)]
    response = reader.response
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == response.text
    return {
        "text": response.text,
        "calls": [(call.tool_name, call.arguments) for call in response.tool_calls],
        "summaries": [text for item in response.items for text in getattr(item, "summary", ())],
        "searches": [event.id for event in events if event in response.items],
        "citations": [citation.url for item in response.items for citation in getattr(item, "citations", ())],
        "usage": (response.usage.input_tokens, response.usage.total_tokens, response.usage.reasoning_tokens),
    }


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: f"{path.parent.name}-{path.name[0]}")
def test_a_recording_replays_however_it_is_chunked(path):
    stream = path.read_bytes()
    expected = independent_reading(stream)
    assert expected["text"] or expected["calls"]
    for seed, longest in enumerate((2, 7, 100, 1500, 10**6)):
        assert our_reading(chunked(stream, random.Random(seed), longest)) == expected


def received_items(path):
    events = [json.loads(line[5:]) for line in path.read_text().splitlines() if line.startswith("data:")]
    return [event["item"] for event in events if event["type"] == "response.output_item.done"]


def accepted_request(name):
    return json.loads((RECORDINGS / f"{name}.exchange.json").read_text())["request"]["body"]


async def test_a_free_text_round_trip_is_what_the_real_backend_accepted(backend):
    accepted = accepted_request("custom-tool-roundtrip/2")
    definition = ToolDefinition("execute_code", accepted["tools"][0]["description"], free_text=True)
    backend.script(*[Fault.http(200, path.read_bytes()) for path in sorted(RECORDINGS.glob("custom-tool-*/*.sse"))])
    result = await Agent(tools=[RegisteredTool(definition, lambda arguments: "27")]).run("3**3?")
    sent = backend.requests[1].json
    assert (sent["tools"], backend.requests[1].items[1:]) == (
        accepted["tools"],
        accepted["input"][2:],
    ) and "27" in result.output


async def test_a_pdf_is_sent_as_the_real_backend_accepted_it(backend):
    text, file = accepted_request("pdf-input/1")["input"][1]["content"]
    backend.script("ok")
    await Agent().run(FileMessage(file["file_data"], text["text"], filename=file["filename"]))
    assert backend.requests[0].items[0]["content"] == [text, file]


async def test_our_second_request_replays_what_the_real_backend_sent(backend):
    def city_temperature(city: str) -> str:
        return f"{city}: 21 degrees Celsius"

    folder = RECORDINGS / "reasoning-tool-roundtrip"
    backend.script(Fault.http(200, (folder / "1.response.sse").read_bytes()), then="done")
    await Agent(tools=[city_temperature]).run("How warm is Lisbon?")
    accepted = accepted_request("reasoning-tool-roundtrip/2")["input"]
    *replayed, result = backend.requests[1].items[1:]
    assert (replayed, result) == (received_items(folder / "1.response.sse"), accepted[-1])


def test_the_recorded_401_is_a_login_failure():
    body = (RECORDINGS / "unauthorized/1.response.json").read_bytes()
    assert http_failure(401, {}, body).code == "authentication_failed"
