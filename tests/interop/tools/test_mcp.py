"""The MCP client against real servers. Each test runs on SDK 2.x, and in CrewAI's environment on 1.x."""

import json
import os
import random
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.testing import Reply
from fabrica.tools import McpServer, McpTools, load_mcp_config, workspace_tools
from tests.interop.tools.local_servers import MARK, UNRULY, listing, no_server_is_left, servers, unruly  # noqa: F401
from tests.support import code_blocks, fabrica, program, run_examples, wait_until
from tests.support.mcp_client import failure, results, sdk_major, write_config  # noqa: F401
from tests.support.tool_schemas import random_schema


@pytest.fixture
def http_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command, env = [program("mcp-server-everything"), "streamableHttp"], {**os.environ, "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(listening)
            yield process, f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


async def test_server_everything_through_an_agent(monkeypatch):
    monkeypatch.setenv("FABRICA_API_KEY", "canary")
    echo, total, image, wrong, weather, links, env = await results(
        [McpTools({"all": McpServer(Path(program("mcp-server-everything")), env=MARK)})],
        ("mcp__all__echo", {"message": "grüß 你好"}),
        ("mcp__all__get-sum", {"a": 3, "b": 9}),
        ("mcp__all__get-tiny-image", {}),
        ("mcp__all__get-sum", {"a": "three"}),
        ("mcp__all__get-structured-content", {"location": "Chicago"}),
        ("mcp__all__get-resource-links", {"count": 2}),
        ("mcp__all__get-env", {}),
    )
    assert not servers()
    assert echo.result_text == "Echo: grüß 你好"
    assert "12" in total.result_text
    assert image.images[0].startswith("data:image/png;base64,iVBOR")
    assert wrong.status == "tool_failure" and "expected number" in wrong.result_text
    assert "temperature" in json.loads(weather.result_text)
    assert links.result_text.count("[resource_link: ") == 2
    assert MARK["RUN_MARK"] in env.result_text and "canary" not in env.result_text


def test_the_command_line(backend):
    config = {"mcpServers": {"all": {"command": str(program("mcp-server-everything")), "env": MARK}}}
    Path("mcp.json").write_text(json.dumps(config))
    backend.script(Reply(calls=[("mcp__all__get-sum", {"a": 3, "b": 9}), ("mcp__all__get-tiny-image", {})]), "12")
    done = fabrica("run", "--mcp-config", "mcp.json", "3 + 9?")
    assert (done.returncode, done.stdout) == (0, "12\n"), done.stderr
    assert "is 12" in backend.requests[1].tool_outputs[0]
    assert not backend.refusals and not servers()


def test_the_docs(backend, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(program('mcp-server-everything')).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("TRACKER_TOKEN", raising=False)
    Path("mcp.json").write_text(code_blocks("docs/guides/mcp.md", "json")[0])
    line, _, output = code_blocks("docs/guides/mcp.md", "console")[0].partition("\n")
    assert fabrica(*line.split()[2:]).stdout == output
    backend.script(Reply.call("mcp__everything__get-sum", a=3, b=9), "12")
    run_examples("docs/guides/mcp.md")
    assert "is 12" in backend.requests[1].tool_outputs[0]


async def test_streamable_http_and_its_death(http_server):
    process, url = http_server
    toolset = McpTools({"web": McpServer(url=url, timeout=10)})
    [echo] = await results([toolset], ("mcp__web__echo", {"message": "hi"}))
    assert echo.result_text == "Echo: hi"

    def kill():
        process.kill()
        return str(process.wait())

    _, *after = await results([toolset, kill], ("kill", {}), *[("mcp__web__echo", {"message": "hi"})] * 2)
    assert [each.status for each in after] == ["tool_failure"] * 2
    assert all("`web` cannot be reached" in each.result_text for each in after), [each.result_text for each in after]
    assert "`web` cannot be reached" in (await failure(toolset)).error


async def test_an_http_refusal_names_the_status_and_no_secret():
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["authorization"])
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        refused = await failure(McpTools({"web": McpServer(url=f"http://a:canary@127.0.0.1:{server.server_port}")}))
        assert seen.pop() == "Basic YTpjYW5hcnk=" and "canary" not in refused.error
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mcp?key=canary"
        result = await failure(McpTools({"web": McpServer(url=url, headers={"Authorization": "Bearer canary"})}))
    assert seen == ["Bearer canary"]
    assert result.error == "The MCP server `web` answered HTTP 401. Check its `headers`."


async def test_a_url_that_leads_to_a_web_page():
    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Sign in</p>")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        result = await failure(McpTools({"web": McpServer(url=f"http://127.0.0.1:{server.server_port}/")}))
        server.shutdown()
    assert result.status == "mcp_failed" and "text/html" in result.error


async def test_pages_and_names_that_would_clash():
    server = McpServer(sys.executable, ["-S", UNRULY, "plain"], MARK)
    toolset = McpTools({"s": server, "t": server})
    async with toolset.open() as tools:
        assert len({tool.definition.name for tool in tools}) == 18
        called = [json.loads((await tool.handler({})).as_text())[0] for tool in tools[:5]]
    assert called == ["echo", "read_file", "a.b", "a_b", "x" * 100]
    Path("f").write_text("ours")
    ours, theirs = await results(
        [toolset, *workspace_tools(".")], ("read_file", {"path": "f"}), ("mcp__t__read_file", {"path": None})
    )
    assert (ours.result_text, theirs.result_text) == ("1\tours", '["read_file", {"path": null}]')


async def test_a_server_that_refuses_hangs_and_dies():
    calls = [(f"mcp__s__{name}", {}) for name in ("refuse", "hang", "echo", "die", "echo")]
    refused, hung, alive, died, dead = await results([unruly("litter", timeout=1)], *calls)
    assert refused.result_text == "Error: The MCP server `s` failed: no such row."
    assert (hung.status, alive.status) == ("timeout", "success")
    for each in (died, dead):
        assert "exited with code 3" in each.result_text and each.result_text.endswith("out of memory")


async def test_odd_replies_neither_hang_a_call_nor_reach_the_log(caplog):
    replies = [
        {"result": {"content": [{"type": "text", "text": "é \ud83d"}]}},
        {"error": "no"},
        {"result": {"content": 1}},
    ]
    calls = [("mcp__s__echo", {"reply": json.dumps(reply)}) for reply in replies]
    cut, no_code, no_list = [each.result_text for each in await results([unruly(timeout=20)], *calls)]
    assert (cut, no_code) == ("é ?", "Error: The MCP server `s` failed: its reply is not valid JSON-RPC.")
    assert no_list.endswith("sent a reply that breaks the protocol: content: Input should be a valid list.")
    assert not caplog.records


async def test_half_an_emoji_in_the_arguments_fails_only_that_call():
    cut, whole = await results([unruly(timeout=20)], ("mcp__s__echo", {"a": "\ud83d"}), ("mcp__s__echo", {"a": "😀"}))
    assert (cut.status, whole.status) == ("invalid_arguments", "success")


async def test_a_message_past_the_limit():
    [flood] = await results([unruly()], ("mcp__s__flood", {}))
    assert "over 64 MiB" in flood.result_text


ODD_TOOLS = [
    {"name": "php", "inputSchema": {"type": "object", "properties": []}, "outputSchema": 3},
    {"name": "untyped", "inputSchema": {"properties": {"rows": {"type": "array"}}}, "description": 7},
    {"name": "either", "inputSchema": {"anyOf": [{"required": ["id"]}, {"required": ["title"]}]}},
    {"name": "bare", "annotations": []},
    {"name": "scalar", "inputSchema": {"type": "string"}},
    {"description": "no name"},
    None,
]


def test_odd_tools_are_repaired_or_skipped_and_so_are_servers(backend):
    write_config(s=listing(ODD_TOOLS), gone={"command": "no-such-program"}, unset={"command": "${UNSET}"})
    calls = [("php", {}), ("untyped", {"rows": [1]}), ("either", {"arguments": {"id": 3}}), ("bare", {})]
    backend.script(Reply(calls=[(f"mcp__s__{name}", arguments) for name, arguments in calls]), "done")
    done = fabrica("run", "--mcp-config", "mcp.json", "go")
    assert (done.returncode, done.stdout, backend.refusals) == (0, "done\n", []), done.stderr
    received = [json.loads(output) for output in backend.requests[1].tool_outputs]
    assert received == [["php", {}], ["untyped", {"rows": [1]}], ["either", {"id": 3}], ["bare", {}]]
    for warning in ("`scalar` of the MCP server `s`", "`#6`", "`gone` could not be started", "UNSET is not set"):
        assert warning in done.stderr


async def test_random_schemas_never_end_a_run(backend):
    rng = random.Random(18)
    write_config(s=listing([{"name": f"t{n}", "inputSchema": random_schema(rng)} for n in range(100)]))
    backend.script(lambda request: Reply.call(request.json["tools"][0]["name"]), "done")
    result = await Agent(tools=[McpTools(load_mcp_config("mcp.json"))]).run("go")
    assert result.succeeded and not backend.refusals, result.error
    assert len(backend.requests[0].json["tools"]) > 60


def test_the_list_and_the_selection(backend):
    odd = listing(ODD_TOOLS) | {"disabledTools": ["bare", "bear"]}
    write_config(**{"io.x/s": odd, "gone": {"command": "no-such-program"}, "off": {"disabled": True}})
    done = fabrica("mcp", "list", "--mcp-config", "mcp.json", "--json")
    odd, gone, off = json.loads(done.stdout)["servers"]
    assert (done.returncode, odd["status"], gone["status"], off["status"]) == (1, "ok", "failed", "disabled")
    assert [tool["name"] for tool in odd["tools"]] == ["php", "untyped", "either"]
    assert [tool["name"] for tool in odd["not_offered"]] == ["scalar", "#6", "#7", "bear"]
    backend.script("done")
    done = fabrica("run", "--mcp-config", "mcp.json", "--mcp-tool", "io.x/s/either", "go")
    assert (done.returncode, done.stderr) == (0, "")
    [sent] = backend.requests[0].json["tools"]
    assert odd["tools"][2]["tokens"] == pytest.approx(len(json.dumps(sent, separators=",:")) / 4, abs=10)


async def test_a_misspelt_tool_in_the_configuration(caplog):
    async with unruly(enabled_tools=["echo", "ecco"], disabled_tools=["dye"]).open() as tools:
        assert len(tools) == 1
    [warning] = caplog.messages
    assert "`ecco`" in warning and "the server has no such tool" in warning


def test_the_list_of_a_file_with_no_servers(cli):
    write_config()
    assert cli("mcp", "list", "--mcp-config", "mcp.json").stdout == "mcp.json has no servers.\n"


async def test_a_server_inherits_the_proxy_and_the_authorities(monkeypatch):
    inherited = {"https_proxy": "http://127.0.0.1:9", "ALL_PROXY": "socks://127.0.0.1:9", "NODE_EXTRA_CA_CERTS": "/ca"}
    for name, value in {**inherited, "no_proxy": "ours", "OTHER_KEY": "canary"}.items():
        monkeypatch.setenv(name, value)
    script = f'env > seen; exec "{sys.executable}" -S "{UNRULY}" plain'
    await results([McpTools({"s": McpServer("sh", ["-c", script], {"NO_PROXY": "its own"})})])
    seen = dict(line.split("=", 1) for line in Path("seen").read_text().splitlines())
    assert seen.items() >= {**inherited, "NO_PROXY": "its own"}.items()
    assert not seen.keys() & {"no_proxy", "OTHER_KEY"}


async def test_a_server_that_opens_only_with_discovery():
    if version("mcp").startswith("1."):
        assert "speaks only a newer protocol" in (await failure(unruly("modern"))).error
    else:
        [echo] = await results([unruly("modern")], ("mcp__s__echo", {"a": 1}))
        assert echo.result_text == '["echo", {"a": 1}]'


async def test_discovery_over_http_repeats_the_marked_arguments_in_headers():
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}

    class Modern(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(405)

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            result = {
                "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
                "tools/list": {"tools": [{"name": "where", "inputSchema": schema}, None]},
                "tools/call": {"content": [{"type": "text", "text": str(self.headers["mcp-param-region"])}]},
            }.get(self.headers["mcp-method"])
            reply = {"error": {"code": -32022, "message": "Unsupported protocol version"}}
            if result:
                reply = {"result": result | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}
            self.wfile.write(b"HTTP/1.0 %d \r\nContent-Type: application/json\r\n\r\n" % (200 if result else 400))
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode())

    with HTTPServer(("127.0.0.1", 0), Modern) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        toolset = McpTools({"web": McpServer(url=f"http://127.0.0.1:{server.server_port}/")})
        if version("mcp").startswith("1."):
            assert "answered HTTP 400" in (await failure(toolset)).error
        else:
            [where] = await results([toolset], ("mcp__web__where", {"region": "eu"}))
            assert where.result_text == "eu"
        server.shutdown()


async def test_what_a_tool_says_of_itself(caplog):
    def seen_by(*users):
        return {"name": "-".join(users) or "nobody", "_meta": {"ui": {"visibility": users}}}

    reader = {"name": "reader", "annotations": {"readOnlyHint": True}, "_meta": {"ui": 1}}
    write_config(s=listing([seen_by("app"), seen_by(), seen_by("model", "app"), reader]))
    toolset = McpTools(load_mcp_config("mcp.json"))
    async with toolset.open() as tools:
        offered = {tool.definition.name: tool.read_only for tool in tools}
    assert offered == {"mcp__s__model-app": False, "mcp__s__reader": True}
    assert (toolset.server_of("mcp__s__reader"), toolset.server_of("read_file"), caplog.text) == ("s", None, "")
