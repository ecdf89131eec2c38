"""Each kind of answer, through each adapter, for each kind of call."""

import sys
from pathlib import Path

import pytest

from fabrica import PAUSE, Agent
from fabrica.coding import coding_agent
from fabrica.core.approval import Decision
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import McpServer, McpTools
from fabrica.tools.permissions import Permissions
from tests.support.workspace import patch

SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if request["method"] == "initialize":
        info = {"name": "marks", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "mark", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        open(sys.argv[1], "a").write("x\\n")
        reply = {"result": {"content": [{"type": "text", "text": "marked"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
CONSENTS = {"yes": True, "no": False, "reason": "Not on a Friday.", "pause": PAUSE}
DECISIONS = {**{name: Decision.of(consent) for name, consent in CONSENTS.items()}, "always": Decision("always")}
ASKED_FIRST = ("patch", "command", "child's patch")  # a person is asked about these, and about no plain tool
PATCH = Reply.call("apply_patch", input=patch("*** Add File: mark", "+x"))


def mark() -> str:
    with open("mark", "a") as file:
        file.write("x\n")
    return "marked"


def report(request):
    return request.items[-1].result_text


def subject(kind):
    """The model's call, and the tools that it needs beyond the coding agent's."""
    if kind == "tool":
        return Reply.call("mark"), [mark]
    if kind == "patch":
        return PATCH, []
    if kind == "command":
        return Reply.call("run_command", command="cp /dev/null mark"), []
    if kind == "mcp":
        server = McpServer(sys.executable, ["-S", "-c", SERVER, str(Path("mark").absolute())])
        return lambda request: Reply.call(request.tools[-1].name), [McpTools({"s": server})]
    if kind == "child":
        child = Agent(model=ScriptedModel(Reply.call("mark"), report), tools=[mark])
    else:
        child = coding_agent(model=ScriptedModel(PATCH, report))
    return Reply.call("helper", task="Mark it."), [child.as_tool("helper")]


def adapter(name, answer, asked):
    def approve(call):
        return call.tool_name == "helper" or asked.append(call) or CONSENTS[answer]

    if name == "approve=":
        return {"approve": approve}
    if name == "ask=":
        return {"ask": lambda question, preview: asked.append(preview) or CONSENTS[answer]}
    if name == "--approve":
        return {"approved": ["write", "shell"] if answer == "yes" else []}
    return {"approve": Permissions(lambda request: asked.append(request) or DECISIONS[answer])}


KINDS = ("tool", "patch", "command", "mcp", "child", "child's patch")
CASES = [
    *[("approve=", answer, kind) for answer in CONSENTS for kind in KINDS],
    *[("ask=", answer, kind) for answer in CONSENTS for kind in KINDS],
    *[("person", answer, kind) for answer in DECISIONS for kind in KINDS],
    *[("--approve", answer, kind) for answer in ("yes", "no") for kind in KINDS[:-1]],
]


@pytest.mark.parametrize(("name", "answer", "kind"), CASES)
async def test_an_answer(name, answer, kind):
    asked = []
    call, tools = subject(kind)
    options = adapter(name, answer, asked)
    agent = coding_agent(model=ScriptedModel(call, report), tools=tools, session="s", **options)
    has_a_say = name == "approve=" or kind in ASKED_FIRST

    result = await agent.run("go")

    assert len(asked) == (has_a_say and name != "--approve")
    if answer == "pause" and has_a_say:
        assert result.status == "paused" and not Path("mark").exists()
        [waiting] = result.pending
        assert waiting.tool_name != "helper"
        result = await agent.run(approvals={waiting.call_id: True})
        assert len(asked) == 1
    is_denied = has_a_say and answer in ("no", "reason")
    assert result.succeeded and Path("mark").exists() != is_denied
    assert ("Error" in result.output) == is_denied
    assert (CONSENTS["reason"] in result.output) == (is_denied and answer == "reason")
    if answer == "always":
        assert len(options["approve"].rules()) == has_a_say


@pytest.mark.parametrize("has_sandbox", [True, False])
@pytest.mark.parametrize(("answer", "runs"), [(None, False), ("no", False), ("yes", True), ("pause", True)])
async def test_a_yes_after_a_pause_does_not_lift_the_sandbox_unasked(monkeypatch, has_sandbox, answer, runs):
    if not has_sandbox:
        monkeypatch.setattr("fabrica.tools.shell.commands.why_no_commands", lambda *_, **__: "no bubblewrap")
    call = Reply.call("run_command", command="touch mark", access="unsandboxed" if has_sandbox else "sandbox")
    questions = []
    ask = answer and (lambda question, preview: questions.append(question) or CONSENTS[answer])
    agent = coding_agent(model=ScriptedModel(call, report), session="s", approve=lambda call: PAUSE, ask=ask)
    [waiting] = (await agent.run("go")).pending

    result = await agent.run(approvals={waiting.call_id: True})

    assert result.succeeded and Path("mark").exists() == runs
    assert ["outside the sandbox" in each for each in questions] == [True] * bool(answer)
