import json
import sys
import threading
from pathlib import Path

import pytest

from fabrica.sessions import Session
from fabrica.testing import Fault, Reply
from tests.support import FABRICA, wait_until
from tests.support.terminal import Terminal

# Set the title and the clipboard, clear the screen, leave it, hide the cursor, move it, colour, ring, overwrite.
ESCAPES = "\x1b]0;owned\x07\x1b]52;c;b3duZWQ=\x07\x1b[2J\x1b[3J\x1b[?1049h\x1b[?25l\x1b[9A\x1b[45m\x9b45m\x1bc\a\r\b"


def chat(*flags, **size):
    return Terminal([*FABRICA, "chat", *flags], **size)


def prompts(request):
    return [item["content"][0]["text"] for item in request.json["input"] if item.get("role") == "user"]


@pytest.mark.parametrize("columns", [80, 200])
def test_a_conversation_with_tools_approvals_and_hostile_output(backend, tmp_path, columns):
    Path("a.txt").write_text(f"before{ESCAPES}after\n")
    answer = f"# Report\n\n{'word ' * 70}**end** 日本語 A{ESCAPES}B &#27;[45m &#x202e;\n\n```\ncode{ESCAPES}\n```\n"
    backend.script(
        Reply(calls=[("read_file", {"path": "a.txt"}), (f"x{ESCAPES}", {ESCAPES: ESCAPES})], commentary=ESCAPES),
        Reply.call("write_file", path="yes.txt", content=f"new{ESCAPES}\n"),
        Reply.call("write_file", path="no.txt", content="x"),
        Reply(answer, used_percent=41),
        Fault.http(400, {"detail": f"Refused{ESCAPES}."}),
    )
    with chat("--tools", "read,write", columns=columns) as terminal:
        terminal.wait_for("gpt-6.2-sol · 5-hour 12% used · weekly 3% used")
        terminal.tmux("set", "-g", "set-clipboard", "on")
        terminal.tmux("pipe-pane", f"cat > {tmp_path}/raw")
        title = terminal.state("pane_title")
        assert "+new\\x1b]0;owned" in terminal.say("Look", until="yes.txt? [y/N]")
        terminal.press("y", "Enter")
        terminal.wait_for("no.txt? [y/N]")
        terminal.press("Enter")
        terminal.wait_for("5-hour 41% used")
        terminal.say("More", until="Refused")
        shown = terminal.wait_for_prompt()
        states = [terminal.state(name) for name in ("pane_title", "alternate_on", "cursor_flag", "window_bell_flag")]
        assert states == [title, "0", "1", "0"] and terminal.tmux("list-buffers") == ""
        terminal.press("C-d")
        assert "fabrica chat --session chat-" in terminal.wait_for("[exit 0]")

    raw = (tmp_path / "raw").read_text()
    assert "Report" in raw
    assert not [each for each in ("\x1b]", "\x1b[2J", "\x1b[45m", "\x9b", "\x1bc", "\a", "\u202e") if each in raw]
    assert shown.startswith("New session") and '• read_file path="a.txt"' in shown and "Working" not in shown
    assert shown.count("word") == 70 and "end 日本語" in shown and "**" not in shown
    assert columns - 6 < max(len(line) for line in shown.splitlines() if "word" in line) <= columns
    assert (Path("yes.txt").exists(), Path("no.txt").exists()) == (True, False)


def test_ctrl_c_stops_the_turn_and_not_the_chat(backend):
    write = Reply.call("write_file", path="a.txt", content="x")
    backend.script(Fault.silence(after="Half an ans"), "Whole.", write, "Fine.")
    with chat("--tools", "write") as terminal:
        terminal.say("One", until="Half an ans")
        terminal.press("C-c")
        terminal.wait_for("Stopped.")
        terminal.say("/resume", until="Whole.")
        terminal.say("Two", until="[y/N]")
        terminal.press("C-c")
        terminal.say("yes", until="Fine.")  # a message, and no late answer to the question
        terminal.wait_for_prompt()
        terminal.type("never sent")
        terminal.press("C-c", "C-c")
        terminal.wait_for("leaves the chat")
        terminal.say("/exit", until="[exit 0]")
    assert prompts(backend.requests[-1]) == ["One", "Two", "yes"]
    assert backend.refusals == [] and not Path("a.txt").exists()


def test_what_is_typed_ahead_approves_nothing(backend):
    typed = threading.Event()
    backend.script(lambda _: typed.wait(60) and Reply.call("write_file", path="a.txt", content="x"), "Fine.")
    with chat("--tools", "write", "Go") as terminal:
        wait_until(lambda: backend.requests)
        terminal.press("y", "Enter")
        terminal.wait_for("at the next step: y")
        typed.set()
        terminal.answer("[y/N]", "n")
        terminal.wait_for("Fine.")
    assert not Path("a.txt").exists()


def test_commands_multi_line_input_history_and_coming_back(backend):
    backend.script("First.", "Second.", "Third.", "Fourth.")
    with chat("--session", "mine") as terminal:
        terminal.say("/help", until="Alt-Enter")
        terminal.say("/nope", until="not a command")
        terminal.say("/model", until="* gpt-6.2-sol")
        terminal.say("/model gpt-0", until="There is no model gpt-0")
        terminal.say("/model gpt-6-luna", until="gpt-6-luna · 5-hour")
        terminal.press("a", "M-Enter", "b", "C-j", "c", "\\", "Enter")
        terminal.tmux("set-buffer", "d\ne", ";", "paste-buffer", "-p")
        terminal.press("Enter")
        terminal.wait_for("First.")
        assert "1 request" in terminal.say("/usage", until="Plan: plus")
        terminal.say("/etc/hosts is what?", until="Second.")
        terminal.say("/exit", until="[exit 0]")
    assert backend.requests[0].json["model"] == "gpt-6-luna"

    with chat("--continue") as terminal:
        assert "Continuing session mine" in terminal.wait_for("Second.")
        terminal.wait_for_prompt()
        terminal.press("Up")
        terminal.wait_for("› /etc/hosts")
        terminal.press("Enter")
        terminal.wait_for("Third.")
        terminal.say("/new", until="New session")
        terminal.say("Afresh", until="Fourth.")
    assert prompts(backend.requests[2]) == ["a\nb\nc\nd\ne", "/etc/hosts is what?", "/etc/hosts is what?"]
    assert prompts(backend.requests[3]) == ["Afresh"] and len(Session("mine").export()["items"]) == 6


def test_an_mcp_server_keeps_its_state_between_turns(backend):
    Path("server.py").write_text("""
import itertools, json, sys
calls = itertools.count(1)
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = {
            "initialize": lambda: {"protocolVersion": message["params"]["protocolVersion"],
                                   "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": lambda: {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]},
            "tools/call": lambda: {"content": [{"type": "text", "text": f"call {next(calls)}"}]},
        }.get(message["method"], dict)()
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
""")
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": {"command": sys.executable, "args": ["server.py"]}}}))

    def count(request):
        return Reply.call(request.json["tools"][0]["name"])

    backend.script(count, Fault.silence(after="Hm"), count, "Counted.")
    with chat("--mcp-config", "mcp.json") as terminal:
        terminal.say("Count", until="Hm")
        terminal.press("C-c")
        terminal.say("Again", until="Counted.")
        terminal.say("/exit", until="[exit 0]")
    assert backend.requests[-1].tool_outputs == ["call 1", "call 2"]


def test_an_answer_taller_than_the_screen_is_printed_once_through_resizes():
    program = """
import asyncio
from fabrica import Agent, AssistantMessage
from fabrica.cli.terminal.live import LiveView
from fabrica.cli.terminal.render import show_updates
from fabrica.core.ports import Model, ModelResponse, TextDelta

class Slow(Model):
    name = "slow"

    async def stream(self, request):
        lines = [f"- <{n}> 日本語のテキスト 🙂 {'and so on ' * 5}\\n" for n in range(40)]
        lines += ["\\n```python\\n", *(f"x = '<{n}>'\\n" for n in range(40, 80)), "```\\n"]
        lines += [f"\\n<{n}> {'prose ' * 20}\\n" for n in range(80, 100)]
        for line in lines:
            yield TextDelta(line)
            await asyncio.sleep(0.03)
        yield ModelResponse((AssistantMessage("".join(lines)),), self.name)

asyncio.run(show_updates(Agent(model=Slow()).run_stream("Go"), LiveView()))
"""
    with Terminal([sys.executable, "-c", program], columns=100, rows=20) as terminal:
        for mark, columns in [("<20>", 60), ("<50>", 120), ("<85>", 70)]:
            terminal.wait_for(mark)
            terminal.tmux("resize-window", "-x", columns)
        shown = terminal.wait_for("[exit 0]")
        assert terminal.state("cursor_flag") == terminal.state("wrap_flag") == "1"
    assert [line.split("<")[1].split(">")[0] for line in shown.splitlines() if "<" in line] == [*map(str, range(100))]


def test_resuming_a_finished_session_shows_its_answer(cli, backend):
    backend.script("The **answer**.")
    cli("run", "--session", "s", "Go")
    with Terminal([*FABRICA, "sessions", "resume", "s"]) as terminal:
        assert "The answer." in terminal.wait_for("[exit 0]")


def test_the_way_back_keeps_the_provider_and_the_workspace(backend):
    Path("sub").mkdir()
    backend.script("Hello.")
    flags = ["--session", "s", "--provider", "chat", "--model", "m", "--base-url", backend.openai_url]
    flags += ["--tools", "read", "--workspace", str(Path("sub").absolute())]
    with chat(*flags, columns=400) as terminal:
        terminal.say("Hi", until="Hello.")
        assert f"fabrica chat {' '.join(flags)}\n" in terminal.say("/exit", until="[exit 0]")


def test_files_commands_effort_sources_and_compaction(backend):
    Path("src/deep").mkdir(parents=True)
    Path("src/deep/retry logic.py").write_text("LIMIT = 30\n")
    Path(".env").write_text("SALT=vq83LmzT0p4x\n")
    found = Reply("Found.", searches=["backoff"], citations=[("https://example.com/a", "Backoff")])
    backend.script("word " * 400, found, "The summary.")
    with chat("--tools", "web") as terminal:
        terminal.say("Read @.env", until="withheld")
        terminal.wait_for("\n› Read @.env\ngpt")  # it was not sent, so it is back in the prompt
        terminal.press("C-c")
        terminal.say("/effort enormous", until="has no effort")
        terminal.say("/effort High", until="gpt-6.2-sol high")
        terminal.say("!cat .env; echo out$((1+1)); exit 4", until="exit code 4")
        terminal.wait_for_prompt()
        terminal.type("Is @property in @ret")
        terminal.press("Tab")
        terminal.wait_for('@"src/deep/retry logic.py"')
        terminal.press("?", "Enter")
        terminal.wait_for("word word")
        shown = terminal.say("Search", until="1. Backoff https://example.com/a")
        assert "• web_search" in shown and "backoff" in shown
        terminal.say("/compact", until="The conversation went from")
        terminal.say("/usage", until="cached, 0%)")
    command, prompt, attached = prompts(backend.requests[0])
    assert "out2\n[exit code 4]" in command and "vq83LmzT0p4x" not in command
    assert prompt.startswith("Is @property") and "LIMIT = 30" in attached
    assert backend.requests[0].json["reasoning"]["effort"] == "high"
