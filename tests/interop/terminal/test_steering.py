"""The prompt while a turn runs, and the commands that ask the user to choose."""

import re
import sys
import time
from pathlib import Path

import pytest

from fabrica.testing import Fault, Reply
from tests.support import FABRICA, wait_until
from tests.support.terminal import Terminal, last_lines
from tests.support.typist import check_typing
from tests.support.workspace import make, patch

WAIT = Reply.call("run_command", command="echo waiting$((1+1)); until [ -e go ]; do sleep 0.02; done; rm go")


def code(*flags):
    return Terminal([*FABRICA, "code", *flags])


def add(name):
    return Reply.call("apply_patch", input=patch(f"*** Add File: {name}", "+x"))


def prompts(request):
    return [item["content"][0]["text"] for item in request.items if item.get("role") == "user"]


def test_enter_steers_tab_queues_and_esc_gives_back(backend):
    backend.script(WAIT, "Steered.", WAIT, "Last.")
    with code("--mode", "auto", "One") as terminal:
        terminal.wait_for("│ waiting2")
        terminal.press("later", "Tab", "now", "Enter", "/mode", "Enter")
        for text in ("* auto", "at the next step: now", "afterwards: later"):
            terminal.wait_for(text)
        Path("go").touch()
        wait_until(lambda: "│ waiting2" in terminal.text().partition("› later")[2])
        terminal.press("first", "Enter", "second", "Tab", "third")
        terminal.wait_for("› third")
        terminal.press("Escape")
        terminal.wait_for("› first\n  second\n  third")
        terminal.press("Enter")
        terminal.wait_for("Last.")
    assert "output" in backend.requests[1].items[-2] and prompts(backend.requests[1]) == ["One", "now"]
    assert prompts(backend.requests[-1]) == ["One", "now", "later", "first\nsecond\nthird"]


def test_a_question_waits_while_the_user_types(backend):
    backend.script(WAIT, add("a.txt"), "Done.", "Heard.")
    with code("--approve", "shell", "Go") as terminal:
        terminal.wait_for("│ waiting2")
        terminal.type("also sa")
        terminal.wait_for("› also sa")
        Path("go").touch()
        terminal.wait_for("A question waits")
        time.sleep(1)  # a pause to think, longer than a question waits for quiet
        terminal.type("y")
        assert "[y/N]" not in terminal.wait_for("› also say")
        terminal.press("C-o")
        terminal.answer("[y/N]", "n")
        terminal.wait_for("cached")
        terminal.press(" hi", "Enter")
        terminal.wait_for("Heard.")
    assert prompts(backend.requests[-1]) == ["Go", "also say hi"] and not Path("a.txt").exists()


def test_keys_that_come_just_after_a_question_are_a_message(backend):
    program = (
        "import fabrica.cli.chat.prompt as p, fabrica.cli.main as m; p._QUIET_SECONDS *= 100; m.cli(['code', 'Go'])"
    )
    backend.script(add("a.txt"))
    with Terminal([sys.executable, "-c", program]) as terminal:
        terminal.wait_for("y: yes")
        terminal.press("y", "Enter")
        terminal.wait_for("at the next step: y")
    assert not Path("a.txt").exists()


def test_text_typed_at_any_moment_is_delivered_once_and_approves_nothing(backend):
    check_typing(backend, seed=1, messages=8)


def test_new_lines_the_editor_and_completion(backend, monkeypatch):
    make({"src/net/retry_policy.py": "LIMIT = 30\n", "edit.sh": 'printf " edited" >> "$1"'})
    monkeypatch.setenv("VISUAL", "sh edit.sh")
    backend.script("Seen.")
    with code() as terminal:
        terminal.wait_for_prompt()
        for sequence in ("\x1bOM", "\x1b[13;2u", "\x1b[27;2;13~", "\x1b\r", "\x1b[57441;2u", "\x1b[I"):
            terminal.type(f"a{sequence}")
        terminal.type(" @policy")
        terminal.wait_for("src/net/retry_policy.py")  # in the menu
        terminal.press("Tab", "C-g")
        terminal.wait_for("edited")
        terminal.press("Enter")
        terminal.wait_for("Seen.")
    prompt, attached = prompts(backend.requests[0])
    assert prompt == "a\na\na\na\naa @src/net/retry_policy.py  edited" and "LIMIT = 30" in attached


def test_modes_kept_permissions_rewinding_and_coming_back(backend):
    backend.script(add("a.txt"), "Planned.", add("a.txt"), "Made a.", add("b.txt"), "Made b.", "Instead.")
    with code("--session", "first") as terminal:
        terminal.wait_for("ask mode")
        terminal.press("BTab")
        terminal.wait_for("plan mode ·")
        assert "plan mode allows no changes" in terminal.say("Plan", until="credits (an estimate)")
        terminal.say("/mode ask", until="ask mode")
        terminal.say("Make a", until="[y/N]")
        terminal.answer("[y/N]", "p")
        terminal.say("Make b", until="Made b.")
        terminal.say("/rew", until="3. Plan")
        terminal.press("Down", "Enter")
        terminal.answer("Take back what?", "files")
        terminal.wait_for("removed  b.txt")
        wait_until(lambda: last_lines(terminal.text())[-2] == "› Make b")
        terminal.press(" differently", "Enter")
        assert terminal.wait_for("Instead.").count("an estimate") == 1
    assert prompts(backend.requests[-1]) == ["Plan", "Make a", "Make b differently"]
    assert Path("a.txt").exists() and not Path("b.txt").exists()

    with code("--resume") as terminal:
        terminal.answer("Which session?", "first")
        assert "Continuing session first" in terminal.wait_for("Made b.")
        terminal.say("/permissions", until="1  this project  edits")


def test_long_waits_are_shown_and_ring_the_bell(backend):
    program = """
import fabrica.cli.chat.prompt as prompt, fabrica.cli.terminal.live as live
from fabrica.cli.main import cli
prompt._AWAY_SECONDS = 0
live._SILENT_SECONDS = 0.5
cli(["code", "Go"])
"""
    backend.script(Fault.http(429, headers={"retry-after": "50"}), add("a.txt"), Fault.silence(after="Half"))
    with Terminal([sys.executable, "-c", program]) as terminal:
        wait_until(lambda: re.search(r"Trying again in [1-4]\d s \(Esc stops\)", terminal.text()))
        terminal.press("Escape")
        terminal.wait_for("Stopped.")
        terminal.tmux("set-hook", "-g", "alert-bell", "set -g @rang yes")
        terminal.say("Again", until="[y/N]")
        terminal.answer("[y/N]", "n")
        assert terminal.state("@rang") == "yes"
        wait_until(lambda: "Waiting for the model (" in terminal.text().partition("Half")[2])


@pytest.mark.parametrize("start", ['TERM=dumb exec "$@"', 'exec "$@" 2>log'])
def test_a_question_shows_what_it_is_about_on_any_terminal(backend, start):
    backend.script(add("a.txt"), "Done.")
    with Terminal(["sh", "-c", start, "sh", *FABRICA, "code", "Go"]) as terminal:
        assert "+++ b/a.txt" in terminal.wait_for("[y/N]")
        terminal.press("y", "Enter")
        terminal.wait_for("Done.")
    assert Path("a.txt").exists()


def test_a_single_turn_asks_on_the_terminal_although_its_input_is_piped(backend):
    backend.script(add("a.txt"), add("b.txt"), "Done.")
    with Terminal(["sh", "-c", 'echo y | "$@"', "sh", *FABRICA, "code"]) as terminal:
        terminal.wait_for("a.txt? [y/N]")
        terminal.press("y", "Enter")
        terminal.wait_for("b.txt? [y/N]")
        terminal.type("y\nbut later\n")  # as if pasted
        assert "credits (an estimate)" in terminal.wait_for("[exit 0]")
    assert Path("a.txt").exists() and backend.requests[-1].tool_outputs[-1].endswith("y\nbut later")
