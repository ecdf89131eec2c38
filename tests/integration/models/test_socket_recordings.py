"""Recordings of real WebSockets: servers' frames against our client, and the Codex CLI's against our backend."""

import json

import aiohttp
import pytest
import yaml
from aiohttp import web

from fabrica import Agent
from fabrica.models import CodexModel, ResponsesModel
from tests.support import RECORDINGS, collect, needs_recordings
from tests.support.relay import relayed, serving

pytestmark = needs_recordings
SOCKET = RECORDINGS.parent / "socket"


def get_temperature(city: str) -> str:
    return f"25°C in {city}"


def lines_of(name):
    return [json.loads(line) for line in (SOCKET / name).read_text().splitlines()]


def responses_in(frames):
    """The server's frames, grouped by the request that they answer. None stands for a request."""
    responses = []
    for frame in frames:
        if frame is None:
            responses.append([])
        else:
            responses[-1].append(frame)
    return responses


def replaying(responses, asked):
    async def handle(request):
        if "upgrade" not in request.headers:
            return web.Response(status=404)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            asked.append(message.json())
            for frame in responses.pop(0):
                await socket.send_json(frame)
        return socket

    return serving(handle)


async def test_the_codex_backends_answer_and_quota(backend):
    lines = lines_of("codex-backend/ws-warmup-and-turn.jsonl")
    frames = [line["frame"] if line["from"] == "server" else None for line in lines]
    _warm_up, answer = responses_in(frames)
    async with replaying([answer], []) as origin:
        model = CodexModel("gpt-5.5", base_url=origin, transport="websocket")
        events = await collect(Agent(model=model).run_stream("Say hi"))
    assert [event.text for event in events if event.event_type == "text_delta"] == ["Hi", "."]
    [used] = [event for event in events if event.event_type == "usage"]
    assert used.usage.total_tokens == answer[-1]["response"]["usage"]["total_tokens"]
    windows = [(window.name, window.used_percent, window.window_minutes) for window in used.quota.windows]
    assert windows[:3] == [(None, 0, 300), (None, 5, 10080), ("GPT-5.3-Codex-Spark", 0, 300)]
    assert (used.quota.windows[0].resets_at, events[-1].response) == (1779963904, "Hi.")


@pytest.mark.parametrize("forgets", [False, True])
async def test_the_public_apis_tool_run_and_its_refusal_of_a_stale_id(forgets):
    steps = yaml.safe_load((SOCKET / "public-api/ws-tool-roundtrip.yaml").read_text())["interactions"]
    call, answer = responses_in([step["data"] if step["direction"] == "received" else None for step in steps])
    refusal = [json.loads((SOCKET / "public-api/ws-previous-response-not-found.json").read_text())]
    asked = []
    async with replaying([call, refusal, answer] if forgets else [call, answer], asked) as origin:
        model = ResponsesModel("gpt-4o-mini", base_url=origin, transport="websocket", max_retries=0)
        result = await Agent(model=model, tools=[get_temperature]).run("What is the temperature in Paris?")
    assert result.output == answer[-1]["response"]["output"][0]["content"][0]["text"]
    assert asked[1]["previous_response_id"] == call[-1]["response"]["id"]
    assert [item["output"] for item in asked[1]["input"]] == ["25°C in Paris"]
    assert [len(frame["input"]) for frame in asked] == ([1, 1, 3] if forgets else [1, 1])


async def test_the_public_apis_refusal_of_a_handshake(backend):
    recorded = yaml.safe_load((SOCKET / "public-api/ws-handshake-401.yaml").read_text())["then"]

    async def refuse(request):
        return web.Response(status=recorded["status"], text=recorded["body"])

    backend.script("by POST")
    async with relayed(backend) as relay:
        relay.handshake = refuse
        model = CodexModel(base_url=relay.codex_url, transport="websocket")
        assert (await Agent(model=model).run("hi")).output == "by POST"
    assert "HTTP 401" in model.socket_health.failure


@pytest.mark.parametrize("name", ["compact", "errors", "lite", "steer", "tools"])
async def test_our_backend_serves_the_frames_of_the_codex_cli(backend, name):
    frames = [line["body"] for line in lines_of(f"cli/{name}.jsonl") if line["dir"] == "client" and "body" in line]
    frames = [frame for frame in frames if frame["type"] == "response.create"]
    backend.script(then="ok")
    latest = None
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{backend.openai_url}/responses") as socket:
        for frame in frames:
            link = {"previous_response_id": latest} if "previous_response_id" in frame else {}
            await socket.send_json({**frame, **link, "tools": []})  # the recording has none
            while (event := await socket.receive_json())["type"] != "response.completed":
                assert event["type"] != "error", event
            latest = event["response"]["id"]
    assert len(backend.requests) == sum(frame.get("generate", True) for frame in frames) > 1
