"""How MCP servers start, are waited for and end. Each test runs on SDK 2.x, and in CrewAI's environment on 1.x."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.app.conversation import Conversation, User
from fabrica.app.spec import AgentSpec
from fabrica.core.errors import ToolsetClosedError
from fabrica.core.threads import in_thread, run_sync
from fabrica.system.settings import load_settings
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import McpServer, McpTools, load_mcp_config
from tests.interop.tools.local_servers import MARK, UNRULY, listing, no_server_is_left, servers, unruly  # noqa: F401
from tests.support import FABRICA, wait_until
from tests.support.mcp_client import failure, results, sdk_major, write_config  # noqa: F401


async def test_only_starts_the_servers_that_it_names():
    known = {"s": McpServer(sys.executable, ["-S", UNRULY, "plain"], MARK), "other": McpServer("no-such-program")}
    async with McpTools(known, only=[("s", "echo")]).open() as tools:
        assert [tool.definition.name for tool in tools] == ["mcp__s__echo"]
    assert "has no tool `ecco`. Its tools are: echo, " in (await failure(McpTools(known, only=[("s", "ecco")]))).error
    assert "`other` could not be started: no-such-program: No such file" in (await failure(McpTools(known))).error


@pytest.mark.parametrize(
    ("mode", "seconds", "message"),
    [
        ("crash", 30, "exited with code 1, after it wrote:\nno such database"),
        ("mute", 0.3, "did not start within 0.3 s"),
        ("endless", 30, "lists its tools without end"),
    ],
)
async def test_a_server_that_does_not_start(mode, seconds, message):
    result = await failure(unruly(mode, startup_timeout=seconds))
    assert result.status == "mcp_failed" and message in result.error


@pytest.mark.parametrize(("script", "seconds"), [("echo Give a key; exit 2", 30), ("echo Give a key >&2; sleep 60", 1)])
async def test_a_server_that_does_not_start_is_quoted(script, seconds):
    result = await failure(McpTools({"s": McpServer("sh", ["-c", script], MARK, startup_timeout=seconds)}))
    assert result.error.endswith("it wrote:\nGive a key")


@pytest.mark.parametrize("mode", ["stubborn", "litter"])
async def test_no_process_outlives_the_run(mode):
    async with unruly(mode).open():
        assert len(servers()) == 2


@pytest.mark.parametrize("mode", ["mute", "litter"])
async def test_cancelling_a_run(mode):
    model = ScriptedModel(Reply.call("mcp__s__hang"))
    run = asyncio.create_task(Agent(model=model, tools=[unruly(mode)]).run("go"))
    await in_thread(wait_until, lambda: len(servers()) == 2 and (mode == "mute" or model.requests))
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run


async def test_a_stream_that_is_closed_by_another_task():
    events = Agent(model=ScriptedModel(Reply.call("mcp__s__echo")), tools=[unruly()]).run_stream("go")
    await asyncio.ensure_future(anext(events))
    assert servers()
    await asyncio.ensure_future(events.aclose())
    assert not servers()


async def test_many_runs_at_once_and_calls_from_another_loop():
    toolset = unruly()
    runs = await asyncio.gather(*(results([toolset], ("mcp__s__echo", {"n": n})) for n in range(8)))
    assert [json.loads(result.result_text)[1]["n"] for [result] in runs] == list(range(8))
    async with toolset.open() as tools:
        assert (await in_thread(run_sync, tools[0].handler({"n": 1}))).as_text() == '["echo", {"n": 1}]'


def test_no_process_outlives_kill_9(backend):
    entry = {"command": sys.executable, "args": [UNRULY, "stubborn"], "env": MARK}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    backend.script(Reply.call("mcp__s__hang"))
    with subprocess.Popen([*FABRICA, "run", "--mcp-config", "mcp.json", "go"], stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: backend.requests)
            assert len(servers()) == 2
        finally:
            process.kill()


async def test_a_server_is_skipped_only_if_nothing_depends_on_it():
    write_config(a=listing([{"name": "t"}]), b={"command": "./later"}, c={"command": "./later", "required": True})
    a, b, c = load_mcp_config("mcp.json").values()
    off = McpTools({"a": replace(a, disabled_tools=["t"])}, only=[("a", "t")])
    assert "`t` switched off" in (await failure(off)).error
    assert (await failure(McpTools({"b": b}))).status == "mcp_failed"
    assert (await failure(McpTools({"a": a, "b": b}, only=["a", "b"]))).status == "mcp_failed"
    assert (await failure(McpTools({"a": a, "c": c}))).status == "mcp_failed"
    Path("later").write_text(f'#!/bin/sh\nrm later; exec "{sys.executable}" -S "{UNRULY}" plain')
    Path("later").chmod(0o700)
    toolset = McpTools({"a": a, "b": b})
    await results([toolset])
    assert "`b` could not be started" in (await failure(toolset)).error


async def test_a_dead_server_says_that_it_must_be_opened_again():
    async with unruly().open() as tools:
        for name in ("die", "echo"):
            with pytest.raises(ToolsetClosedError):
                await next(tool for tool in tools if tool.definition.name.endswith(name)).handler({})


def waiting_for(file):
    """A server that starts once there is such a file."""
    script = f'until [ -e {file} ]; do sleep 0.02; done; exec "{sys.executable}" -S "{UNRULY}" plain'
    return {"command": "sh", "args": ["-c", script], "env": MARK}


async def test_a_server_that_exits_or_hangs_does_not_hold_up_the_others(caplog):
    write_config(
        slow=waiting_for("go"), gone={"command": "false"}, mute=waiting_for("never"), up=listing([{"name": "t"}])
    )
    async with McpTools(load_mcp_config("mcp.json"), patience=0.5).open() as tools:
        assert [tool.definition.name for tool in tools] == ["mcp__up__t"]
        Path("go").touch()
        await in_thread(wait_until, lambda: len(tools) == 10 and "`gone` exited with code 1" in caplog.text)
        assert (await tools[1].handler({})).as_text() == '["echo", {}]'
    assert "`slow` has not started yet" in caplog.text and "`mute` has not started yet" in caplog.text


@pytest.mark.parametrize("wish", [{"required": True}, {"startup_timeout_sec": 90}])
async def test_a_slow_server_is_waited_for_if_the_file_says_so(wish):
    write_config(slow=waiting_for("go") | wish, up=listing([{"name": "t"}]))
    asyncio.get_running_loop().call_later(1, Path("go").touch)
    async with McpTools(load_mcp_config("mcp.json"), patience=0).open() as tools:
        assert len(tools) == 10


async def test_a_chat_takes_the_tools_of_a_slow_server_when_they_come(backend, monkeypatch):
    monkeypatch.setattr("fabrica.app.conversation._CHAT_PATIENCE", 0)
    write_config(slow=waiting_for("go"), up=listing([{"name": "t"}]))
    backend.script(then="ok")
    async with Conversation(AgentSpec(mcp_config="mcp.json"), load_settings(), "late", User()) as conversation:
        assert [update async for update in conversation.send("first")]
        Path("go").touch()
        await in_thread(wait_until, lambda: conversation.servers.server_of("mcp__slow__echo"))
        assert [update async for update in conversation.send("second")]
    assert [b"mcp__slow__echo" in request.body for request in backend.requests] == [False, True]


def test_code_goes_on_without_a_server_that_exits_and_one_that_hangs(backend, cli, monkeypatch):
    monkeypatch.setattr("fabrica.app.conversation._TURN_PATIENCE", 1)
    write_config(mute=waiting_for("never"), gone={"command": "false"}, up=listing([{"name": "t"}]))
    backend.script(Reply.call("mcp__up__t"), "done")
    done = cli("code", "--mcp-config", "mcp.json", "go")
    assert (done.exit_code, done.stdout, backend.requests[1].tool_outputs) == (0, "done\n", ['["t", {}]'])
    assert "`mute` has not started yet" in done.stderr and "`gone`" in done.stderr
