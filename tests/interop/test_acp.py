"""`fabrica acp`, driven by a client on the official SDK and by the real acpx."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import acp
import psutil
import pytest
from acp import schema

from fabrica.testing import Fault, Reply
from tests.support import FABRICA, ROOT, code_blocks, missing, wait_until
from tests.support.git import Repo, draft
from tests.support.workspace import TOKEN, make, patch

EDIT = Reply.call("apply_patch", input=patch("*** Update File: a.py", " keep", "-old", "+new", "*** Add File: b", "+b"))
COMMAND = shlex.join([*FABRICA, "acp"])
UNRULY = str(ROOT / "tests/interop/tools/unruly_server.py")


class Editor:
    def __init__(self, *answers):
        self.answers, self.questions, self.updates = list(answers), [], []

    async def request_permission(self, tool_call, options, **_):
        self.questions.append((tool_call, options))
        if not self.answers:
            await asyncio.Event().wait()
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": self.answers.pop(0)})

    async def session_update(self, update, **_):
        self.updates.append(update)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def said(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)


@asynccontextmanager
async def serving(editor, *flags, **capabilities):
    """The process starts in another folder than the sessions', as an editor may start it."""
    options = {"env": dict(os.environ), "cwd": Path.home(), "transport_kwargs": {"stderr": None}}
    async with acp.spawn_agent_process(editor, *FABRICA, "acp", *flags, **options) as (agent, _):
        editor.offer = await agent.initialize(1, schema.ClientCapabilities(**capabilities))
        yield agent


async def start(agent, **more):
    return (await agent.new_session(cwd=os.getcwd(), **{"mcp_servers": [], **more})).session_id


async def say(agent, session, *blocks):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    return (await agent.prompt(session_id=session, prompt=blocks)).stop_reason


def sleeper():
    """A command, and a function that says whether it runs."""
    seconds = f"600.{int.from_bytes(os.urandom(3))}"
    running = lambda: any(each.info["cmdline"] == ["sleep", seconds] for each in psutil.process_iter(["cmdline"]))  # noqa: E731
    return Reply.call("run_command", command=f"echo begun; sleep {seconds}; touch late"), running


async def test_the_sdk_denies_edits_undoes_cancels_and_loads(backend):
    make({"a.py": "keep\nold\n"})
    sleep, is_sleeping = sleeper()
    backend.script(EDIT, "Left alone.", EDIT, "Changed.", sleep, "Welcome back.")
    editor = Editor("no", "yes", "yes")
    async with serving(editor) as agent:
        session = await start(agent)
        assert await say(agent, session, "Edit") == "end_turn" and Path("a.py").read_text() == "keep\nold\n"
        await say(agent, session, "Edit after all")
        assert Path("a.py").read_text() == "keep\nnew\n"
        shown = [(each.path, each.old_text, each.new_text) for each in editor.questions[1][0].content]
        assert shown == [(os.path.abspath("a.py"), "keep\nold\n", "keep\nnew\n"), (os.path.abspath("b"), None, "b\n")]
        assert editor.of("tool_call_update")[-1].content == editor.questions[1][0].content
        await say(agent, session, "/undo")
        assert Path("a.py").read_text() == "keep\nold\n" and not Path("b").exists()

        turn = asyncio.create_task(say(agent, session, "Sleep"))
        await editor.until(lambda: is_sleeping() and "begun" in str(editor.of("tool_call_update")[-1].content))
        await agent.cancel(session_id=session)
        assert await turn == "cancelled" and editor.of("tool_call_update")[-1].status == "failed"
        await editor.until(lambda: not is_sleeping())
        commands = {each.name for each in editor.of("available_commands_update")[0].available_commands}
        assert {"undo", "review"} <= commands and "new" not in commands and editor.of("usage_update")

    editor = Editor()
    async with serving(editor) as agent:
        [listed] = (await agent.list_sessions(cwd=os.getcwd())).sessions
        assert (listed.session_id, listed.title) == (session, "Edit")
        await agent.load_session(cwd=os.getcwd(), session_id=session, mcp_servers=[])
        await editor.until(lambda: len(editor.of("tool_call")) == 3)
        assert editor.said("user_message_chunk") == "EditEdit after allSleep" and "Changed." in editor.said()
        await say(agent, session, "Hello again")
    before, after = backend.requests[-2:]
    assert after.json["input"][: len(before.json["input"])] == before.json["input"]


async def test_modes_options_and_a_cancel_while_a_question_waits(backend):
    make({"a.py": "keep\nold\n"})
    backend.script(EDIT, "Planned.", EDIT)
    editor = Editor()
    async with serving(editor) as agent:
        session = await start(agent)
        await agent.set_session_mode(session_id=session, mode_id="plan")
        options = await agent.set_config_option(session_id=session, config_id="model", value="gpt-6-luna")
        assert [each.current_value for each in options.config_options[:2]] == ["plan", "gpt-6-luna"]
        await say(agent, session, "Plan")
        assert not editor.questions and backend.requests[0].json["model"] == "gpt-6-luna"
        await say(agent, session, "/mode ask")
        turn = asyncio.create_task(say(agent, session, "Do it"))
        await editor.until(lambda: editor.questions)
        await agent.cancel(session_id=session)
        assert await turn == "cancelled" and editor.of("current_mode_update")[-1].current_mode_id == "ask"
        with pytest.raises(acp.RequestError, match="Choose one of"):
            await agent.set_session_mode(session_id=session, mode_id="reckless")
    assert Path("a.py").read_text() == "keep\nold\n"


async def test_what_the_editor_attaches_passes_the_secret_filter(backend):
    make({".env": "KEY=hunter2hunter2\n", "a b.py": f"token = '{TOKEN}'\nsaved = 1\n"})
    uri = Path("a b.py").absolute().as_uri()
    image = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
    backend.script(then="Seen.")
    editor = Editor()
    async with serving(editor) as agent:
        session = await start(agent)
        await say(
            agent,
            session,
            "Look at",
            {"type": "resource_link", "name": "a b.py", "uri": uri},
            {"type": "resource", "resource": {"uri": f"{uri}#L1:2", "text": f"unsaved = '{TOKEN}' # hunter2hunter2"}},
            {"type": "image", "mimeType": "image/png", "data": image},
        )
        secret = {"uri": Path(".env").absolute().as_uri(), "text": "OTHER=abc"}
        await say(
            agent, session, {"type": "resource", "resource": secret}, {"type": "resource_link", "name": "e", **secret}
        )
    request = backend.requests[-1]
    assert editor.said().count(".env is withheld") == 2 and b"OTHER=abc" not in request.body
    assert all(text in request.body for text in (b"saved = 1", b"unsaved = ", b"input_image"))
    assert TOKEN.encode() not in request.body and b"hunter2" not in request.body


async def test_a_bad_link_or_a_refused_load_does_not_end_a_session(backend):
    backend.script("Seen.")
    editor = Editor()
    links = [{"type": "resource_link", "name": "x", "uri": uri} for uri in ("file:///a%00b", "file://[x/a")]
    async with serving(editor) as agent:
        session = await start(agent)
        with pytest.raises(acp.RequestError, match="absolute"):
            await agent.load_session(cwd="relative", session_id=session, mcp_servers=[])
        assert await say(agent, session, "Look", *links) == "end_turn"
    assert editor.said().count("Not attached") == 2


async def test_a_commands_refusal_is_a_message(backend):
    editor = Editor()
    async with serving(editor) as agent:
        session = await start(agent)
        for line in ("/undo", "/mode fast", "/review", "/nope"):
            assert await say(agent, session, line) == "end_turn"
    assert all(text in editor.said() for text in ("undo", "no mode fast", "not a git repository", "not a command"))


async def test_the_editors_mcp_servers_failures_and_signing_in(backend, home):
    servers = [
        schema.McpServerStdio(name=name, command=sys.executable, args=["-S", UNRULY, mode], env=[])
        for name, mode in (("good", "plain"), ("bad", "crash"))
    ]
    echo = lambda request: Reply.call(next(t["name"] for t in request.json["tools"] if "echo" in t["name"]))  # noqa: E731
    backend.script(echo, "Echoed.", Fault.usage_limit(), Reply.call("list_files"), Reply.call("list_files"))
    editor = Editor()
    async with serving(editor, "--max-steps", "2", auth={"terminal": True}) as agent:
        assert editor.offer.auth_methods[0].args == ["--login"]
        session = await start(agent, mcp_servers=servers)
        assert await say(agent, session, "Echo") == "end_turn" and "echo" in backend.requests[-1].tool_outputs[0]
        with pytest.raises(acp.RequestError, match="limit"):
            await say(agent, session, "More")
        assert await say(agent, session, "List") == "max_turn_requests"
        (home / ".codex/auth.json").unlink()
        with pytest.raises(acp.RequestError) as refusal:
            await start(agent)
    assert refusal.value.code == -32000


def test_stdout_holds_only_protocol_and_closing_stdin_ends_a_command(backend):
    repo = Repo().stage()
    repo.script(".git/hooks/pre-commit", "echo from the hook; cat")
    sleep, is_sleeping = sleeper()
    backend.script(draft(), sleep)
    with subprocess.Popen([*FABRICA, "acp", "--mode", "auto"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def write(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def call(method, **params):
            write(id="mine", method=method, params=params)
            while (message := json.loads(server.stdout.readline())).get("id") != "mine":
                if "id" in message:
                    write(id=message["id"], result={"outcome": {"outcome": "selected", "optionId": "yes"}})
            return message["result"]

        assert call("initialize", protocolVersion=2)["protocolVersion"] == 1
        session = call("session/new", cwd=os.getcwd(), mcpServers=[])["sessionId"]
        call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "/commit"}])
        assert repo.git("rev-list", "--count", "HEAD") == "1"
        write(id=1, method="session/prompt", params={"sessionId": session, "prompt": [{"type": "text", "text": "Go"}]})
        wait_until(is_sleeping, 60)
        rest, _ = server.communicate(timeout=30)
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in rest.splitlines())
    assert server.returncode == 0 and not is_sleeping()


def test_acpx_denies_edits_cancels_and_loads(backend):
    programs = ROOT / ".tools/npm-acp/node_modules/.bin"
    if not programs.exists():
        missing("acpx is not installed: run scripts/install-tools")
    environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}

    def acpx(*words):
        command = [programs / "acpx", "--agent", COMMAND, "--ttl", "60", *words]
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)

    def running(last_word):
        mine = [each for each in psutil.process_iter(["cmdline", "cwd"]) if each.info["cwd"] == os.getcwd()]
        return [each for each in mine if (each.info["cmdline"] or [])[-1:] == [last_word]]

    def end_the_helper():
        """It keeps the agent open between prompts. With a short `--ttl`, it could end before a prompt reached it."""
        for helper in running("__queue-owner"):
            with suppress(psutil.NoSuchProcess):
                helper.terminate()
        wait_until(lambda: not running("__queue-owner") and not running("acp"), 60)

    def output(*words):
        return acpx(*words).communicate(timeout=90)[0]

    make({"a.py": "keep\nold\n"})
    sleep, is_sleeping = sleeper()
    backend.script(EDIT, "Left alone.", EDIT, "Changed.", sleep, "Welcome back.")
    assert "Left alone." in output("--deny-all", "exec", "Edit") and Path("a.py").read_text() == "keep\nold\n"
    output("sessions", "new")
    assert "Changed." in output("--approve-all", "Edit") and Path("a.py").read_text() == "keep\nnew\n"
    turn = acpx("--approve-all", "Sleep")
    wait_until(is_sleeping, 60)
    output("cancel")
    assert "cancelled" in turn.communicate(timeout=60)[0]

    wait_until(lambda: not is_sleeping(), 60)
    end_the_helper()  # so that the next prompt has to load the session
    assert "Welcome back." in output("Hello again") and b"Changed." in backend.requests[-1].body
    end_the_helper()


@pytest.mark.parametrize("page", ["docs/guides/editors.md", "docs/recipes.md"])
async def test_the_manuals_configuration_starts_the_agent(backend, page):
    arguments = json.loads(code_blocks(page, "json")[0])["agent_servers"]["Fabrica"]["args"]
    backend.script("Hello.")
    editor = Editor()
    async with acp.spawn_agent_process(editor, *FABRICA, *arguments, env=dict(os.environ)) as (agent, _):
        await agent.initialize(1)
        assert await say(agent, await start(agent), "Hi") == "end_turn"
        await editor.until(lambda: editor.said().startswith("Hello."))
