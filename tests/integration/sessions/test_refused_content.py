"""What a provider refuses must not spoil the session, and an unfinished answer is not lost."""

import asyncio
from contextlib import aclosing

import pytest

from fabrica import Agent, FileMessage, ImageMessage, TextMessage, ToolOutput
from fabrica.engine.recovery import SUMMARY_INSTRUCTIONS
from fabrica.sessions import Session
from fabrica.testing import Fault, Reply

PNG = b"\x89PNG\r\n\x1a\n"
PDF = b"%PDF-1.4"
BAD_IMAGE = Fault.http(
    400, {"error": {"code": "invalid_value", "param": "input", "message": "The image data is invalid."}}
)
TOO_LARGE = Fault.http(413, "Request Entity Too Large")


def refusing(marker, fault, otherwise="ok"):
    return lambda request: fault if marker in request.body else otherwise


@pytest.mark.parametrize(
    ("message", "marker", "fault"),
    [
        (ImageMessage(PNG, "Look"), b"data:image", BAD_IMAGE),
        (FileMessage(PDF, "Look"), b"data:application", TOO_LARGE),
        (TextMessage("huge " * 5000), b"huge", TOO_LARGE),
        (TextMessage("forbidden"), b"forbidden", Fault.failed("bio_policy")),
    ],
    ids=["image", "file", "text", "policy"],
)
async def test_after_a_refused_prompt_a_plain_one_works(backend, message, marker, fault):
    backend.script(then=refusing(marker, fault))
    agent = Agent(session="s")
    refused = await agent.run(message)
    assert not refused.succeeded and "left out of this conversation" in refused.error and len(backend.requests) == 1
    assert (await agent.run("Hello")).output == "ok" and len(backend.requests) == 2
    assert marker.decode() in str(Session("s").export())  # the original is kept


@pytest.mark.parametrize(
    ("output", "marker", "fault"),
    [
        (ToolOutput.image(PNG), b"data:image", BAD_IMAGE),
        (ToolOutput.file(PDF), b"data:application", TOO_LARGE),
        ("huge " * 5000, b"huge", TOO_LARGE),
    ],
    ids=["image", "file", "text"],
)
async def test_what_a_tool_returned_is_left_out_and_the_run_goes_on(backend, caplog, output, marker, fault):
    def look() -> object:
        return output

    backend.script(Reply.call("look"), then=refusing(marker, fault))
    assert (await Agent(session="s", tools=[look]).run("Look")).output == "ok"
    assert b"left out" in backend.requests[-1].body and "left out of this conversation" in caplog.text


async def test_an_older_image_that_has_become_unusable_goes_too(backend):
    backend.script("seen", then=refusing(b"example.com", BAD_IMAGE))
    agent = Agent(session="s")
    await agent.run(ImageMessage("https://example.com/expires.png"))
    assert (await agent.run("And now?")).output == "ok"


async def test_a_conversation_that_outgrows_a_gateway_is_compacted(backend):
    def answer(request):
        return TOO_LARGE if len(request.body) > 20_000 and SUMMARY_INSTRUCTIONS not in str(request.json) else "ok"

    backend.script(then=answer)
    agent = Agent(session="s")
    assert [(await agent.run(f"{number} " + "word " * 400)).status for number in range(14)] == ["success"] * 14


async def test_an_incomplete_response_keeps_its_text_and_usage(backend):
    backend.script(Fault.incomplete("The first half"))
    result = await Agent(session="s").run("go")
    assert (result.status, result.output_text, result.usage.requests) == ("incomplete", "The first half", 1)
    assert Session("s").export()["usage"]["requests"] == 1


async def test_a_response_that_does_not_end_the_turn_gets_another_request(backend):
    backend.script(Reply("So far", end_turn=False), "All of it")
    assert (await Agent().run("go")).output == "All of it"
    assert backend.requests[1].json["input"][-1]["role"] == "assistant"


@pytest.mark.parametrize("stop", ["cancel", "close"])
async def test_a_stopped_turn_keeps_what_was_said_but_not_as_the_answer(backend, stop):
    backend.script(Fault.silence("Half"), "Whole")
    agent, heard = Agent(session="s"), asyncio.Event()

    async def listen():
        async with aclosing(agent.run_stream("go")) as events:
            async for _ in events:
                heard.set()
                if stop == "close":
                    return

    task = asyncio.create_task(listen())
    await heard.wait()
    if stop == "cancel":
        task.cancel()
    await asyncio.wait([task])
    assert Session("s").export()["items"][-1]["text"] == "Half"
    assert (await agent.run()).output == "Whole"


async def test_a_server_that_ignores_the_schema_is_shown_it_when_we_ask_again(backend):
    backend.script(then=lambda request: '{"value": 3}' if '"integer"' in str(request.items) else "Three!")
    assert (await Agent("Count.", output_type=int).run("go")).output == 3
    assert [request.instructions for request in backend.requests] == ["Count.", "Count."]


async def test_compact_summarises_on_demand(backend):
    backend.script(*[f"answer{number} " + "word " * 200 for number in range(4)], then="short")
    agent = Agent(session="s")
    for number in range(4):
        await agent.run(f"turn{number}")
    done = await agent.compact()
    assert done.tokens_after < done.tokens_before and sum(each.requests for each in done.usage_by_model.values()) == 1
    assert Session("s").export()["status"] == "success"
    await agent.run("next")
    assert b"turn1" in backend.requests[-1].body and b"answer1" not in backend.requests[-1].body
