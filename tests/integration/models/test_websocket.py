"""The WebSocket transport: what it sends, and how it gives way to POST."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from fabrica import Agent
from fabrica.core.errors import ConfigurationError
from fabrica.models import ChatGPTModel, CodexModel, ResponsesModel
from fabrica.models.transports import websocket
from fabrica.system.loops import loop_local
from fabrica.testing import Fault, LoopbackChatGPT, Reply
from tests.support import FABRICA, collect, wait_until
from tests.support.clock import skip_ahead, through_silences
from tests.support.relay import check_several_faults, relayed

CALL = Reply(calls=[("add", {"a": 3, "b": 9})], reasoning="Adding.")
pytestmark = pytest.mark.usefixtures("quick_retries")


async def add(a: int, b: int) -> int:
    return a + b


def ways(backend):
    """How each request came: by POST, whole in a frame, or as only its new items."""
    frames = [request.frame and json.loads(request.frame) for request in backend.requests]
    return ["post" if not each else "new" if "previous_response_id" in each else "whole" for each in frames]


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_a_run_with_tools_sends_only_what_is_new_and_then_closes(backend):
    backend.script(CALL, CALL, "12")
    events = await collect(Agent("Add.", tools=[add]).run_stream("3 + 9?"))
    assert (events[-1].response, ways(backend), backend.connections) == ("12", ["whole", "new", "new"], 1)
    last = backend.requests[-1]
    frame = json.loads(last.frame)
    assert [item["type"] for item in frame["input"]] == ["function_call_output"]
    assert frame["tools"] == last.json["tools"] and frame["stream"] is True
    assert last.headers["x-client-request-id"] == last.headers["session-id"] == frame["prompt_cache_key"]
    quota = next(event.quota for event in events if event.event_type == "usage")
    assert [window.used_percent for window in quota.windows] == [12, 3]
    await until(lambda: backend.open_connections == 0)


async def test_the_history_that_the_server_remembers_is_the_one_that_a_post_would_send(backend):
    first = Reply("One.", reasoning="Hm.", commentary="Looking.", calls=CALL.calls, citations=[("https://a.test", "A")])
    backend.script(first, "12", "again")
    result = await Agent("Add.", tools=[add]).run("3 + 9?")
    await Agent("Add.", model=CodexModel(transport="http"), tools=[add]).run("more", history=result.history)
    remembered, posted = (request.json["input"] for request in backend.requests[1:])
    assert ways(backend) == ["whole", "new", "post"] and posted[: len(remembered)] == remembered


async def test_sign_in_with_chatgpt_chains_too(home, monkeypatch):
    with LoopbackChatGPT() as backend:
        for name, value in backend.sign_in(home).items():
            monkeypatch.setenv(name, value)
        backend.script(CALL, "12")
        assert (await Agent(model=ChatGPTModel(), tools=[add]).run("3 + 9?")).output == "12"
        assert ways(backend) == ["whole", "new"] and "stream" not in json.loads(backend.requests[1].frame)


async def test_the_turns_of_a_session_share_a_socket_until_something_else_changes(backend):
    backend.script(then="ok")
    for instructions in ("Be kind.", "Be kind.", "Be brief.", "Be brief."):
        await Agent(instructions, session="talk").run("hi")
    assert (ways(backend), backend.connections) == (["whole", "new", "whole", "new"], 1)


async def test_another_login_never_gets_a_sessions_socket(backend, home):
    backend.script(then="ok")
    await Agent(session="talk").run("hi")
    backend.login(home / ".codex")
    await Agent(session="talk").run("hi")
    assert (ways(backend), backend.connections) == (["whole", "whole"], 2)


@pytest.mark.parametrize("limit", ["_MAX_AGE_SECONDS", "_TOOL_SECONDS"])
async def test_an_old_socket_is_retired(backend, monkeypatch, limit):
    monkeypatch.setattr(f"fabrica.models.transports.websocket.{limit}", 0)
    backend.script(CALL, "12")
    assert (await Agent(tools=[add]).run("3 + 9?")).output == "12"
    assert ways(backend) == ["whole", "whole"]
    await until(lambda: backend.open_connections == 0)


async def test_who_uses_the_socket(backend, monkeypatch):
    backend.script(then="ok")
    await Agent().run("hi")
    await Agent(model=CodexModel(transport="http"), tools=[add]).run("hi")
    await Agent(model=ResponsesModel("m", base_url=backend.openai_url), tools=[add]).run("hi")
    await Agent(model=ResponsesModel("m", base_url=backend.openai_url, transport="websocket")).run("hi")
    monkeypatch.setenv("FABRICA_TRANSPORT", "http")
    await Agent(tools=[add]).run("hi")
    assert ways(backend) == ["post", "post", "post", "whole", "post"]
    with pytest.raises(ConfigurationError, match="auto, http, websocket"):
        CodexModel(transport="ws").prepare()


def test_a_batch_stays_on_post_even_with_tools(backend, cli):
    backend.script(then="ok")
    Path("rows.csv").write_text("name\nAda\nGrace\n")
    assert cli("batch", "rows.csv", "-p", "Greet {name}", "-o", "out.csv", "--tools", "read").exit_code == 0
    assert ways(backend) == ["post", "post"]


async def test_runs_beyond_the_limit_of_sockets_go_by_post(backend, monkeypatch):
    monkeypatch.setattr("fabrica.system.pool._MAX_SOCKETS", 2)
    all_started = asyncio.Barrier(4)

    async def meet() -> None:
        await all_started.wait()

    backend.script(then=lambda request: "done" if request.tool_outputs else Reply.call("meet"))
    agent = Agent(tools=[meet])
    assert all(result.succeeded for result in await asyncio.gather(*(agent.run("hi") for _ in range(4))))
    assert ways(backend).count("new") == 2 and ways(backend).count("post") >= 2


async def test_pings_are_answered_while_a_tool_runs(backend):
    async def ping() -> str:
        await relay.sockets[0].ping(b"there?")
        return (await relay.pongs.get()).decode()

    backend.script(Reply.call("ping"), lambda request: request.tool_outputs[-1])
    async with relayed(backend) as relay:
        result = await Agent(model=CodexModel(base_url=relay.codex_url), tools=[ping], timeout=30).run("hi")
    assert (result.output, ways(backend)) == ("there?", ["whole", "new"])


async def test_a_socket_that_closes_while_a_tool_runs_is_replaced(backend):
    async def hang_up() -> None:
        await relay.sockets[0].close()
        idle = loop_local(websocket._Idle)
        await until(lambda: not idle)

    backend.script(Reply.call("hang_up"), "done")
    async with relayed(backend) as relay:
        model = CodexModel("gpt-6.2-sol", base_url=relay.codex_url, max_retries=0)
        assert (await Agent(model=model, tools=[hang_up]).run("hi")).output == "done"
    assert ways(backend) == ["whole", "whole"]


@pytest.mark.parametrize("status", [200, 302, 307, 401, 403, 404, 426, 429, 500, 501, "silence"])
async def test_a_refused_handshake_costs_nothing_and_is_not_repeated(backend, status, monkeypatch):
    monkeypatch.setattr("fabrica.system.http._HANDSHAKE_SECONDS", 0.2 if status == "silence" else 30)
    handshakes = []

    async def refuse(request):
        handshakes.append(request)
        if status == "silence":
            await asyncio.Event().wait()
        return web.Response(status=status, headers={"location": f"{backend.codex_url}/codex/responses"})

    backend.script(CALL, "12", CALL, "12")
    async with relayed(backend) as relay:
        relay.handshake = refuse
        agent = Agent(model=CodexModel(base_url=relay.codex_url, max_retries=0), tools=[add])
        events = await collect(agent.run_stream("3 + 9?")) + await collect(agent.run_stream("3 + 9?"))
    assert not {"retry", "task_failed"} & {event.event_type for event in events}
    assert (ways(backend), len(handshakes)) == (["post"] * 4, 1)


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({0: "drop"}, ["post", "post"]),
        ({0: 1009}, ["post", "post"]),
        ({0: 1011}, ["post", "post"]),
        ({0: "unknown"}, ["post", "post"]),
        ({0: "stale"}, ["whole", "new"]),
        ({0: "time limit"}, ["whole", "new"]),
        ({0: "stale", 1: "stale, in words"}, ["post", "post"]),
    ],
)
async def test_a_frame_that_was_never_taken_needs_no_retry_to_be_sent_again(backend, faults, expected):
    backend.script(CALL, "12")
    async with relayed(backend, faults) as relay:
        result = await Agent(model=CodexModel(base_url=relay.codex_url, max_retries=0), tools=[add]).run("3 + 9?")
    assert (result.output, ways(backend)) == ("12", expected)


async def test_a_request_too_large_for_a_frame_goes_by_post(backend, monkeypatch):
    monkeypatch.setattr("fabrica.models.transports.frames.MAX_FRAME_BYTES", 2000)
    backend.script("ok")
    assert (await Agent(tools=[add]).run("word " * 500)).output == "ok"
    assert ways(backend) == ["post"]


@pytest.mark.parametrize(
    "fault",
    [
        Fault.http(500),
        Fault.http(503, {"detail": "Down"}),
        Fault.http(400, {"detail": "No"}),
        Fault.http(403, "<html>"),
        Fault.http(200, "data: {\n\n"),
        Fault.rate_limit(),
        Fault.usage_limit(),
        Fault.failed("invalid_prompt"),
        Fault.failed("server_error", after="Half"),
        Fault.incomplete("Half"),
        Fault.cut(),
        Fault.cut("Half"),
        Fault.silence("Half"),
    ],
)
async def test_a_lasting_fault_ends_as_by_post_after_as_many_requests(backend, fault):
    backend.script(then=fault)
    endings = []
    for transport in ("http", "auto"):
        backend.requests.clear()
        model = CodexModel(transport=transport, max_retries=2, idle_timeout=200)
        result = await through_silences(Agent(model=model, tools=[add]).run_stream("hi"), 200 * (fault.then == "hang"))
        endings.append((result.status, len(backend.requests), result.usage))
    assert endings[0] == endings[1] and ways(backend)[0] == "whole"


async def test_the_backend_remembers_only_the_latest_response_of_each_connection(backend):
    async def ask(socket, previous=None):
        message = {"role": "user", "content": [{"type": "input_text", "text": "hi"}]}
        frame = {"type": "response.create", "model": "m", "input": [message], "previous_response_id": previous}
        await socket.send_json(frame)
        while (event := await socket.receive_json())["type"] not in ("error", "response.completed"):
            pass
        return event["error"]["code"] if "error" in event else event["response"]["id"]

    backend.script(then="ok")
    url = f"{backend.openai_url}/responses"
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as one, session.ws_connect(url) as other:
        first = await ask(one)
        second = await ask(one, first)
        refusals = [await ask(other, second), await ask(one, first), await ask(one, second)]  # an error evicts it
    assert refusals == ["previous_response_not_found"] * 3
    assert [len(request.json["input"]) for request in backend.requests] == [1, 3]


async def test_several_faults_in_one_run_change_nothing(backend):
    await check_several_faults(backend, runs=12)


@pytest.mark.parametrize(
    "call",
    [
        "agent.run_sync('hi')",
        "asyncio.run(agent.run('hi'))",
        "asyncio.new_event_loop().run_until_complete(agent.run('hi'))",
    ],
)
def test_an_idle_socket_neither_holds_up_the_exit_nor_makes_a_noise(backend, call):
    backend.script("ok")
    source = f"import asyncio, fabrica; agent = fabrica.Agent(session='talk'); print({call}.output)"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr, ways(backend)) == ("ok\n", "", ["whole"])


def test_ctrl_c_ends_a_run_whose_server_no_longer_reads(backend):
    released = threading.Event()
    backend.script(lambda request: released.wait(120) and "late")
    with subprocess.Popen([*FABRICA, "run", "hi", "--tools", "read"], stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: backend.requests)
        process.send_signal(signal.SIGINT)
        try:
            assert (process.wait(20), ways(backend)) == (130, ["whole"])
        finally:
            released.set()


@pytest.mark.parametrize("at", [0, "the second request"])
async def test_a_frame_that_is_swallowed_goes_by_post_without_waiting_for_the_idle_timeout(backend, monkeypatch, at):
    async def swallow_the_next() -> None:
        relay.faults[len(relay.frames)] = lambda: None
        monkeypatch.setattr("fabrica.models.transports.websocket._ACCEPT_SECONDS", 0.1)

    backend.script(Reply.call("swallow_the_next"), "done")
    async with relayed(backend) as relay:
        if at == 0:
            await swallow_the_next()
        model = CodexModel(base_url=relay.codex_url, max_retries=0)
        result = await Agent(model=model, tools=[swallow_the_next], timeout=20).run("hi")
    assert (result.status, ways(backend)) == ("success", ["post" if at == 0 else "whole", "post"])


@pytest.mark.parametrize(("minutes", "status"), [(4, "success"), (60, "idle_timeout")])
async def test_a_silent_response_gets_more_time_while_the_server_pings(backend, minutes, status):
    async def think(request):
        socket = web.WebSocketResponse(autoping=False, timeout=0.01)
        await socket.prepare(request)
        await socket.receive()
        await socket.send_json({"type": "response.created"})
        await socket.send_json({"an event": "with no type"})
        with suppress(ConnectionError):
            for _ in range(minutes):
                await socket.ping()
                await socket.receive()
                skip_ahead(60)
            item = {"type": "message", "content": [{"text": "Done."}]}
            await socket.send_json({"type": "response.completed", "response": {"output": [item]}})
        return socket

    async with relayed(backend) as relay:
        relay.handshake = think
        model = CodexModel(base_url=relay.codex_url, max_retries=0, idle_timeout=100)
        assert (await Agent(model=model, tools=[add]).run("hi")).status == status


async def test_a_response_that_was_cut_is_not_paid_for_on_a_second_socket(backend):
    backend.script(Fault.cut("Twel"), "12")
    assert (await Agent(tools=[add]).run("3 + 9?")).output == "12"
    assert ways(backend) == ["whole", "post"]
