import base64
import json
import random
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.app.agents import mcp_toolset
from fabrica.app.spec import AgentSpec
from fabrica.core.errors import ConfigurationError, InputError
from fabrica.core.tools import ToolDefinition
from fabrica.system import extras
from fabrica.testing import ScriptedModel
from fabrica.tools import McpServer, McpTools, load_mcp_config
from fabrica.tools.mcp.results import output_of
from fabrica.tools.mcp.toolset import tool_name


def write(text, encoding="utf-8", path="mcp.json"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps({"mcpServers": text}), encoding)
    return path


def load(text, encoding="utf-8", path="mcp.json"):
    return load_mcp_config(write(text, encoding, path))


def test_the_usual_spellings(monkeypatch, caplog):
    monkeypatch.setenv("KEY", "canary")
    servers = load(
        {
            "a": {"command": "run", "args": ["${KEY}", 80, "$KEY"], "env": {"DEBUG": True, "B": "${UNSET:-b}"}},
            "b": {"type": "streamable-http", "url": "https://h/${KEY}", "headers": {"K": "${env:KEY}"}, "env": None},
            "c": {"httpUrl": "http://h", "tool_timeout_sec": "5", "autoApprove": [], "trust": True},
            "off": {"command": "${UNSET}", "disabled": True},
        }
    )
    assert servers == {
        "a": McpServer("run", ("canary", "80", "$KEY"), {"DEBUG": "true", "B": "b"}),
        "b": McpServer(url="https://h/canary", headers={"K": "canary"}),
        "c": McpServer(url="http://h", timeout=5),
    }
    assert "canary" not in repr(servers)
    assert caplog.messages == ["mcp.json, server `c`: Fabrica ignores trust."]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(encoding):
    assert load('{\r\n"servers": {"é": {"command": "x"}}\r\n}', encoding) == {"é": McpServer("x")}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{\n"mcpServers": {}\n"b": 1}', "not valid JSON: line 3"),
        pytest.param("// " + "x" * 2**18 + "\n{}", "up to 256 KiB", id="long"),
        ('{"mcpServers": {"a": {}, "a": {"url": "http://h"}}}', "'a' appears twice"),
        ("\n", "is empty"),
        ("[]", "no `mcpServers` object"),
        ({"a": "npx server"}, "server `a`: It must be an object"),
        ({"a": {}}, "either `command` or `url`"),
        ({"a": {"command": "x", "url": "http://h"}}, "either `command` or `url`"),
        ({"a": {"command": ["x"]}}, "`command` must"),
        ({"a": {"command": "x", "args": "-y server"}}, "`args` must be a list"),
        ({"a": {"command": "x", "env": ["A=1"]}}, "`env` must"),
        ({"a": {"command": "x", "disabled": "false"}}, "without quotes"),
        ({"a": {"command": "x", "tool_timeout_sec": 0}}, "above 0"),
        ({"a": {"url": "h:80"}}, "must start with http"),
        ({"a": {"url": "http://h", "headers": {"K": "a\r\nB: c"}}}, "one line"),
        ({"a": {"url": "http://h", "type": "ws"}}, "'ws' is not supported"),
        ({"a": {"command": "x", "args": ["${input:api-key}"]}}, "Answer it in the variable API_KEY"),
        ({"a": {"command": "${command:python.interpreterPath}"}}, "Only an editor knows"),
        ({"a": {"command": "x", "envFile": "gone.env"}}, "Cannot read its `envFile` .*gone.env"),
        ({"a": {"url": "http://h", "bearer_token_env_var": "UNSET"}}, "`bearer_token_env_var` names is not set"),
        ({"a": {"command": "x", "args": ["${FABRICA_API_KEY}"]}}, "FABRICA_API_KEY is not set"),
    ],
)
def test_a_bad_file_names_its_fault(content, problem, monkeypatch):
    monkeypatch.setenv("FABRICA_API_KEY", "canary")
    with pytest.raises(ConfigurationError, match=problem):
        write(content)
        mcp_toolset(AgentSpec(mcp_config="mcp.json"))


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {"command": "x", "args": ["//y"]}, "$schema": "s"}',
        '// ours\n{"servers": {/* off */ "a": {"command": "x", "args": ["//y",],}, "//": "a note"},}',
        '```json\n{"a": {"command": " x ", "args": ["//y"]}}\n```\n',
        '{"editor.tabSize": 2, "mcp": {"servers": {"a": {"command": "x //y"}}}}',
        '{"projects": {"HERE": {"mcpServers": {"a": {"command": "x", "args": ["//y"]}}}, "/other": {"mcpServers": 1}}}',
    ],
)
def test_the_shapes_of_a_file(text, caplog):
    assert load(text.replace("HERE", str(Path.cwd()))) == {"a": McpServer("x", ("//y",))}
    assert not caplog.messages


def test_a_file_of_vs_code(monkeypatch):
    monkeypatch.setenv("API_KEY", "k")
    write('# keys\r\nexport A="1 $x"\r\nB=file\r\n', "utf-8-sig", "app/.env")
    entry = {
        "command": "${workspaceFolder}${/}run",
        "args": ["${input:api-key}", "${input:port}", "${workspaceFolderBasename}", "${A}", "${B%/*}"],
        "envFile": "${workspaceFolder}/.env",
        "env": {"B": "entry"},
    }
    document = {"inputs": [{"id": "port", "default": "80"}], "servers": {"a": entry}}
    assert load(json.dumps(document), path="app/.vscode/mcp.json") == {
        "a": McpServer(f"{Path.cwd()}/app/run", ("k", "80", "app", "1 $x", "${B%/*}"), {"A": "1 $x", "B": "entry"})
    }


@pytest.mark.parametrize("folder", [".claude-plugin", ".plugin"])
def test_a_plugin(folder):
    servers = load('{"a": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}}', path="plugin/.mcp.json")
    assert servers == {"a": McpServer(f"{Path.cwd()}/plugin/run")}
    assert load('{"mcpServers": "./.mcp.json"}', path=f"plugin/{folder}/plugin.json") == servers


def test_a_plugin_of_codex_runs_its_own_files():
    manifest = write('{"mcpServers": "./.mcp.json"}', path="plugin/.codex-plugin/plugin.json")
    servers = load({"a": {"command": "./run", "cwd": "."}}, path="plugin/.mcp.json")
    assert servers == load_mcp_config(manifest) == {"a": McpServer("./run", cwd=f"{Path.cwd()}/plugin")}
    assert load({"a": {"command": "./run", "cwd": "."}}, path="other/.mcp.json")["a"].cwd == "."


def test_tools_that_are_described_select_nothing(caplog):
    entry = {"type": "streamable", "url": "http://h", "tools": [{"name": "t"}]}
    assert load({"a": entry}) == {"a": McpServer(url="http://h")}
    assert caplog.messages == ["mcp.json, server `a`: Fabrica ignores tools."]


def test_a_file_of_codex(monkeypatch, caplog):
    monkeypatch.setenv("KEY", "k")
    text = """model = "m"
        [mcp_servers.a]
        command = "x"
        env_vars = ["KEY", "UNSET"]
        startup_timeout_ms = 1500
        enabled_tools = ["read", "rm"]
        disabled_tools = ["rm"]
        [mcp_servers.b]
        url = "https://h"
        required = true
        bearer_token_env_var = "KEY"
        http_headers = { A = "1" }
        env_http_headers = { B = "KEY", C = "UNSET" }
    """
    a, b = load(text, path="config.toml").values()
    assert a == McpServer(
        "x", env={"KEY": "k"}, startup_timeout=1.5, enabled_tools=("read", "rm"), disabled_tools=("rm",)
    )
    assert b == McpServer(url="https://h", headers={"A": "1", "B": "k", "Authorization": "Bearer k"})
    assert (a.required, b.required, caplog.messages) == (False, True, [])


def test_a_server_is_skipped_unless_it_was_asked_for(caplog):
    assert list(load({"a": {"command": "x"}, "b": {"command": "${UNSET}"}, "c": {"enabled": False}})) == ["a"]
    assert caplog.messages[0].startswith("mcp.json, server `b` is skipped: The variable UNSET is not set.")
    for asked, problem in [("b/tool", "UNSET is not set"), ("c", "switched off"), ("d/x", "no server `d`.*a, b, c")]:
        with pytest.raises(ConfigurationError, match=problem):
            mcp_toolset(AgentSpec(mcp_config="mcp.json", mcp_tools=(asked,)))


def test_no_entry_keeps_the_others_from_loading():
    rng = random.Random(18)
    keys = ["command", "args", "env", "cwd", "url", "headers", "type", "transport", "tools", "envFile", "env_vars"]
    keys += ["env_http_headers", "bearer_token_env_var", "startup_timeout_ms", "tool_timeout_sec", "disabledTools"]
    values = [None, True, 0, -1.5, "", " ", "x", "a 'b", "\0", "~x/y z", "${", "http://h", [], [1], [{}], {}, {"a": []}]
    odd = {str(n): {"command": "x"} | {rng.choice(keys): rng.choice(values) for _ in "ab"} for n in range(2000)}
    assert load({**odd, "good": {"command": "x"}})["good"] == McpServer("x")


def test_a_missing_sdk_and_an_unknown_server(monkeypatch):
    monkeypatch.setattr(extras, "has_extra", lambda _: False)
    result = Agent(model=ScriptedModel(), tools=[McpTools({"a": McpServer("x")})]).run_sync("go")
    assert result.status == "missing_extra" and "pip install 'mcp>=1.30,<3'" in result.error
    with pytest.raises(InputError, match=r"Unknown MCP server `b`\. The servers are: a"):
        McpTools({"a": McpServer("x")}, only=[("b", "tool")])


def test_names_are_valid_and_never_clash():
    words = ["a", "a_", "_a", "a__a", "a.a", "a_a", "a a", "", "é", "你", "a" * 70, "a" * 71]
    names = {ToolDefinition(tool_name(server, tool)).name for server in words for tool in words}
    assert len(names) == len(words) ** 2
    assert tool_name("git-hub", "list_issues") == "mcp__git-hub__list_issues"


def test_results_that_are_not_plain_text():
    blocks = [
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"},
        {"type": "resource_link", "name": "n", "uri": "file:///a.png"},
        {"type": "resource", "resource": {"uri": "db://1", "text": "row"}},
    ]
    output = output_of({"content": blocks, "structuredContent": {"n": 1}})
    assert [part.type for part in output.parts] == ["text", "text", "text", "json"]
    assert output.as_text().startswith(
        "[image that a model cannot take: image/svg+xml]\n[resource_link: n file:///a.png]\n[resource: db://1]\nrow\n"
    )
    assert output_of({"content": []}).as_text() == "[no content]"


@pytest.mark.parametrize(
    ("texts", "data", "is_added"),
    [
        (["Found 2 rows."], {"rows": [1, 2]}, True),
        (['{"count": 2}'], {"count": 2, "rows": [1, 2]}, True),
        ([], {"result": []}, True),
        (['{\n  "b": 2,\n  "a": "\\u00e9"\n}'], {"a": "é", "b": 2}, False),
        (["Found one.", '{"a": 1}'], {"a": 1}, False),
        (["12"], {"result": 12}, False),
        (["12"], {"content": "12"}, False),
        (['{"a": 1}', '{"a": 2}'], {"result": [{"a": 1}, {"a": 2}]}, False),
    ],
)
def test_structured_content_reaches_the_model_once(texts, data, is_added):
    output = output_of({"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data})
    assert output.as_text().endswith(json.dumps(data)) or not is_added
    assert len(output.parts) == len(texts) + is_added


def test_a_pdf_and_encoded_text_are_passed_on():
    def resource(data, uri, kind):
        return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": base64.b64encode(data).decode()}}

    blocks = [resource(b"%PDF-1.4", "file:///Q1%20report.pdf", None), resource(b"a,b", "db://1", "text/csv")]
    pdf, text = output_of({"content": blocks}).parts
    assert (pdf.type, pdf.filename, text.text) == ("file", "Q1 report.pdf", "[resource: db://1 text/csv]\na,b")
