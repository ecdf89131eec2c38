import os
import shlex
import signal
from pathlib import Path

import psutil
import pytest

from fabrica.testing import Fault, Reply
from tests.support import FABRICA, wait_until
from tests.support.git import Repo, draft
from tests.support.terminal import Terminal


def code(*flags, **size):
    return Terminal([*FABRICA, "code", *flags], **size)


def run(command, **more):
    return Reply.call("run_command", command=command, **more)


def edit(old, new):
    return Reply.call("apply_patch", input=f"*** Begin Patch\n*** Update File: a.txt\n-{old}\n+{new}\n*** End Patch")


def enter(terminal, after, typed):
    wait_until(lambda: terminal.text().rstrip().endswith(after))
    terminal.type(typed)
    terminal.press("Enter")


def texts(request):
    return [
        part["text"] for item in request.items if item.get("role") != "developer" for part in item.get("content", ())
    ]


@pytest.mark.parametrize("columns", [80, 200])
def test_approvals_live_output_diffs_and_undo(backend, columns):
    Path("AGENTS.md").write_text("Be tidy.\n")
    Path("a.txt").write_text("one\n")
    waiting = "echo ' started'; until [ -e go ]; do sleep 0.02; done; rm go; echo broke; exit 3"
    backend.script(run(waiting), edit("one", "two"), edit("two", "three"), run("rm a.txt"), "Done.")
    with code(columns=columns) as terminal:
        assert "Instructions: AGENTS.md" in terminal.say("Fix it", until="[y/N]")
        assert "always" not in terminal.text()  # a compound command
        terminal.answer("[y/N]", "y")
        assert "Running" in terminal.wait_for("│  started")
        Path("go").touch()
        terminal.answer("a.txt? [y/N]", "a")
        terminal.wait_for("$ rm a.txt")
        terminal.answer("[y/N]", "keep that file:\nit is mine")  # as if pasted
        terminal.wait_for("1 file changed, +1 -1")
        shown = terminal.wait_for_prompt()
        assert "  │  started\n  │ broke\n  └ exit code 3" in shown and "Running" not in shown and "context " in shown
        assert [shown.count(line) for line in ("\n+two\n", "\n+three\n", "$ rm a.txt")] == [1, 1, 1]
        assert "\x1b[32m+three" in terminal.tmux("capture-pane", "-p", "-e", "-S", "-")

        terminal.say("/diff", until="-one\n+three")
        Path("a.txt").write_text("mine\n")
        terminal.say("/undo", until="Redo can bring them back.")
        terminal.answer("[y/N]", "y")
        terminal.wait_for("restored a.txt")
        terminal.say("/redo", until="Brought back 1 file")
        assert Path("a.txt").read_text() == "mine\n"
        terminal.say("/undo", until="Take them back too? Redo can bring them back. [y/N]\nEnter")
        terminal.answer("[y/N]", "y")
        terminal.say("/exit", until="To come back: fabrica code --session code-")
    assert Path("a.txt").read_text() == "one\n"
    assert backend.requests[-1].tool_outputs[-1].endswith("keep that file:\nit is mine")


def test_a_git_hook_can_print_and_ask_during_a_commit(backend):
    repo = Repo().stage()
    hook = Path(".git/hooks/pre-commit")
    hook.parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\necho Checked; printf "Sure?"; read answer </dev/tty; [ "$answer" = very ]\n')
    hook.chmod(0o755)
    backend.script(draft())
    with code() as terminal:
        terminal.say("/commit", until="[y/N]")
        terminal.answer("[y/N]", "y")
        enter(terminal, "Sure?", "very")
        terminal.wait_for("Committed as")
        assert "[y/N] y\nChecked\nSure?very\nCommitted as" in terminal.wait_for_prompt()
    assert repo.git("status", "--short") == "" and len(backend.requests) == 1


def test_leaving_the_sandbox_is_asked_despite_approve_and_the_model_can_ask_too(backend):
    question = Reply.call("ask_user", question="Which\x1b[2J one?", options=["red", "blue"])
    backend.script(run("touch ~/out", access="unsandboxed"), question, "Done.")
    with code("--approve", "shell", "Go") as terminal:
        assert "outside the sandbox" in terminal.wait_for("[y/N]")
        terminal.answer("[y/N]", "a")
        terminal.wait_for("cannot be allowed for always")
        terminal.answer("[y/N]", "")
        terminal.answer("your own answer:", "2")
        assert "The agent asks: Which one?\n  1. red\n  2. blue" in terminal.wait_for("Done.")
    assert backend.requests[-1].tool_outputs == ["Error: The user denied this call.", "blue"]


def test_esc_stops_a_turn_and_keeps_its_text_its_changes_and_what_was_typed(backend):
    backend.script(Fault.silence(after="Half an ans"), run("touch made; echo busy; sleep 60"), edit("x", "y"), "Fine.")
    Path("a.txt").write_text("x\n")
    with code("--approve", "shell") as terminal:
        terminal.say("One", until="Half an ans")
        terminal.press("T", "Right", "w", "x", "BSpace", "o")  # an arrow key starts with Esc, and stops nothing
        terminal.wait_for("› Two")
        terminal.press("Escape")
        terminal.wait_for("Stopped.")
        terminal.press("Enter")
        terminal.wait_for("│ busy")
        terminal.press("Escape")
        terminal.wait_for("created made")
        terminal.say("Three", until="[y/N]")
        terminal.press("Escape")
        terminal.say("Four", until="Fine.")
    assert texts(backend.requests[-1]) == ["One", "Half an ans", "Two", "Three", "Four"]
    assert backend.refusals == [] and Path("a.txt").read_text() == "x\n"


def test_esc_works_after_ctrl_z_and_sigterm_leaves_the_terminal_as_it_was(backend):
    backend.script(run("echo first; sleep 60"), run("echo second; sleep 60"))
    with Terminal(["env", "PS1=% ", "bash", "--norc"]) as terminal:
        enter(terminal, "%", shlex.join([*map(str, FABRICA), "code", "--approve", "shell", "Go"]))
        terminal.wait_for("│ first")
        terminal.press("C-z")
        wait_until(lambda: "Stopped" in terminal.text())
        terminal.press("fg", "Enter")
        wait_until(lambda: "│ first" in terminal.text().partition("% fg")[2])
        terminal.press("Escape")
        terminal.say("Again", until="│ second")
        shell = psutil.Process(int(terminal.state("pane_pid"))).children()[0]
        os.kill(shell.children()[0].pid, signal.SIGTERM)
        enter(terminal, "%", "stty -a")
        assert not {"-icanon", "-echo"} & set(terminal.wait_for("echoctl").split())


def test_undo_stays_in_the_workspace_and_a_stopped_command_of_the_users_is_passed_on(backend, cli):
    Path("other").mkdir()
    Path("a.txt").write_text("x\n")
    Path("other/re\u0301sume\u0301.txt").write_text("one\ntwo\nthree\n")
    backend.script(edit("x", "y"), "Done.", Reply.call("read_file", path="résumé.txt", max_lines=2), "Seen.")
    cli("code", "--session", "s", "--approve", "write", "Edit")
    with code("--session", "s", "--workspace", "other") as terminal:
        terminal.say("/undo", until="nothing to undo")
        terminal.say("!echo up$((1+1)); sleep 60", until="up2")
        terminal.press("Escape")
        shown = terminal.say("See @résumé.txt", until="Seen.")
    assert "└ 2 lines" in shown and "/resume" not in shown and Path("a.txt").read_text() == "y\n"
    command, _, attached = texts(backend.requests[-1])[-3:]
    assert "up2\n[stopped]" in command and "three" in attached
