"""Commands that outlast their call, and what the commands of a conversation share."""

import asyncio
import gc
import glob
import marshal
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.core.approval import Decision
from fabrica.system.sandbox import mounter
from fabrica.system.sandbox.bubblewrap import sandbox_problem
from fabrica.system.settings import Settings
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import workspace_tools
from fabrica.tools.permissions import Permissions
from fabrica.tools.shell import commands
from tests.support import FABRICA, missing, wait_until
from tests.support.shell import Shell, is_running, sleeper, start_timeouts_at
from tests.support.workspace import TOKEN, make

PYTHON = f"{os.path.realpath(sys.executable)} -IS"
SERVE = f"""{PYTHON} -uc 'import socket; s = socket.create_server(("127.0.0.1", 8765)); print("up")
while True: s.accept()[0].sendall(b"hello")'"""
REQUEST = "cat </dev/tcp/127.0.0.1/8765"
with_and_without = pytest.mark.parametrize("settings", [Settings(), Settings(no_sandbox=True)], ids=["in", "out"])


@pytest.fixture(autouse=True)
def bubblewrap():
    if problem := sandbox_problem():
        missing(problem)


@pytest.fixture
def shell():
    shell = Shell()
    yield shell
    shell.commands.close()


def test_a_server_is_reached_by_its_own_conversation_alone(shell):
    started = shell.run(SERVE, background=True)
    assert started.result_text == "up\n[Process running with session ID 1]"
    assert (started.details.command_id, started.details.exit_code) == (1, None)
    assert shell.run(f"echo kept >/tmp/note; {REQUEST}").details.output == "hello"
    assert shell.run("cat /tmp/note").details.output == "kept"
    assert not Shell().succeeding(REQUEST, "cat /tmp/note")
    assert [(each.id, each.line) for each in shell.commands.running()] == [(1, SERVE)]
    assert shell.call("write_stdin", session_id=1, stop=True).result_text == "[stopped]"
    assert not shell.succeeding(REQUEST) and not shell.commands.running()
    assert "There is no session 1. Running now: none" in shell.call("write_stdin", session_id=1).result_text


@with_and_without
def test_what_a_command_leaves_running_goes_on_until_it_is_stopped(settings):
    shell = Shell(settings=settings)
    marker, sleep = sleeper()
    result = shell.run(f"{sleep} >/dev/null 2>&1 & echo begun")
    assert result.result_text == "begun\n[exit code 0]\n[Process running with session ID 1]"
    wait_until(lambda: is_running(marker))
    assert "has no input" in shell.call("write_stdin", session_id=1, chars="a").result_text
    shell.commands.find(1).stop()
    wait_until(lambda: not is_running(marker))


@with_and_without
def test_typing_into_a_program_and_waiting_for_its_end(settings):
    shell = Shell(settings=settings)
    shell.run(f'test -t 0 && echo name?; read name; echo "hi $name {TOKEN}"; cat; exit 4', background=True)
    typed = shell.call("write_stdin", session_id=1, chars="Zoë\n", yield_time_ms=30_000)
    assert typed.details.output == "hi Zoë [masked secret]"
    ended = shell.call("write_stdin", session_id=1, chars="\x04", yield_time_ms=30_000)
    assert (ended.status, ended.details.exit_code, ended.details.command_id) == ("command_failed", 4, None)


def test_typing_is_approved_as_a_command_is_but_polling_and_stopping_are_not():
    asked = []
    permissions = Permissions(
        lambda request: asked.append(request.preview) or Decision("yes" if asked[1:] == [] else "no")
    )
    shell = Shell(approved=[], ask=permissions)
    shell.run("echo ready; sh", background=True)
    assert shell.call("write_stdin", session_id=1, chars="touch a\n").status == "denied"
    permissions.mode = "plan"
    assert shell.call("write_stdin", session_id=1, chars="touch b\n").status == "denied"
    assert shell.call("write_stdin", session_id=1, yield_time_ms=0).details.command_id == 1
    assert shell.call("write_stdin", session_id=1, chars="\x03").result_text == "[stopped]"
    assert (asked, os.listdir()) == (["echo ready; sh", "touch a\n"], [])


def test_plan_mode_cannot_reach_a_server_that_can_write():
    permissions = Permissions(mode="auto")
    shell = Shell(ask=permissions)
    shell.run(SERVE, background=True)
    permissions.mode = "plan"
    assert shell.succeeding("ls", "touch /tmp/scratch", "touch new", REQUEST) == ["ls", "touch /tmp/scratch"]
    assert "[sandbox: The workspace is read-only for this command.]" in shell.run("touch new").result_text
    shell.commands.close()


def test_there_is_a_limit_on_how_many_run(shell, monkeypatch):
    monkeypatch.setattr(commands, "MAX_RUNNING", 1)
    shell.run("sleep 60 &")
    assert "Stop one with write_stdin" in shell.run("sleep 60", background=True).result_text
    assert shell.run("sleep 60 & exit 3").details.exit_code == 3 and len(shell.commands.running()) == 1


def test_a_conversations_end_takes_its_commands_and_files_along(shell):
    marker, sleep = sleeper()
    shell.run(f"mkdir -p ~/locked/inner; chmod 0 ~/locked; setsid {sleep} &")
    folder = shell.commands.enclosure().folder
    shell.commands.close()
    assert not is_running(marker) and not os.listdir()
    wait_until(lambda: not folder.exists())
    assert shell.succeeding("test -e ~/locked", "true") == ["true"]


async def test_cancelling_a_call_leaves_no_process():
    marker, sleep = sleeper()
    model = ScriptedModel(Reply.call("run_command", command=f"setsid {sleep} & sleep 60"))
    task = asyncio.create_task(Agent(model=model, tools=workspace_tools(".", shell=True, approved=["shell"])).run("go"))
    await asyncio.to_thread(wait_until, lambda: is_running(marker))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not is_running(marker) and not os.listdir()


def test_tools_that_nobody_closes_tidy_up_when_they_are_dropped():
    shell = Shell()
    shell.run("true")
    folder = shell.commands.enclosure().folder
    del shell
    Shell().call("list_files")  # the loop holds on to its latest run
    wait_until(lambda: gc.collect() >= 0 and not folder.exists())


@pytest.mark.parametrize(
    ("ending", "flags"), [(signal.SIGKILL, []), (signal.SIGKILL, ["--no-sandbox"]), (signal.SIGHUP, []), (None, [])]
)
def test_nothing_is_left_however_fabrica_ends(backend, ending, flags, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    marker, sleep = sleeper()
    backend.script(
        Reply.call("run_command", command=f"echo up; {sleep}", background=True),
        Reply.call("run_command", command="touch begun; until [ -e end ]; do sleep 0.02; done"),
        "done",
    )
    arguments = ["run", "--tools", "shell", "--approve", "shell", *flags, "go"]
    with subprocess.Popen([*FABRICA, *arguments], stdin=subprocess.DEVNULL) as process:
        wait_until(Path("begun").exists)
        wait_until(lambda: is_running(marker))
        assert Path(".git").exists() != bool(flags)
        process.send_signal(ending) if ending else Path("end").touch()
    wait_until(lambda: not is_running(marker) and set(os.listdir()) <= {"begun", "end"})
    wait_until(lambda: not glob.glob("*/*", root_dir=tmp_path, include_hidden=True))  # it takes folders that vanish


def test_each_row_of_a_batch_has_its_own_commands_which_end_with_it(cli, backend):
    marker, sleep = sleeper()
    make({"rows.csv": "name\na\nb\n"})
    command = f"ls /tmp/row; touch /tmp/row; {sleep} &"
    steps = [Reply.call("run_command", command=command), Reply.call("write_stdin", session_id=1, yield_time_ms=0), "ok"]
    backend.script(*steps * 2)
    arguments = ["--tools", "shell", "--approve", "shell", "--concurrency", "1"]
    assert cli("batch", "rows.csv", "--prompt", "{name}", "--output", "out.csv", *arguments).exit_code == 0
    for started, polled in (backend.requests[2].tool_outputs, backend.requests[5].tool_outputs):
        assert "No such file" in started and polled == "[Process running with session ID 1]"
    assert not is_running(marker)


def test_undo_takes_back_what_a_command_wrote_in_the_background(cli, backend):
    make({"kept.txt": "old"})
    command = "echo up; until [ -e /tmp/go ]; do sleep 0.02; done; echo new >kept.txt; touch made /tmp/done; sleep 60"
    backend.script(
        Reply.call("run_command", command=command, background=True),
        Reply.call("run_command", command="touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done"),
        "done",
    )
    assert cli("code", "--session", "s", "--approve", "shell", "go").exit_code == 0 and Path("made").exists()
    assert cli("sessions", "undo", "s").exit_code == 0
    assert (os.listdir(), Path("kept.txt").read_text()) == (["kept.txt"], "old")


def test_output_that_was_cut_can_be_read_masked_without_a_second_run(shell):
    make({".env": "SALT=vq83LmzT0p4x"})
    text = shell.run(f"seq 20000; echo {TOKEN} vq83Lm''zT0p4x; seq 20002 40000").result_text
    first, last, file = re.search(r"it is in lines (\d+)-(\d+) of (\S+), which", text).groups()
    assert f"\n{int(first) - 1}\n" in text and f"\n{int(last) + 1}\n" in text and "\n20000\n" not in text
    rest = shell.run(f"sed -n 20000,20002p {file}; rm {file} 2>/dev/null").details.output
    assert rest == "20000\n[masked secret] [masked secret]\n20002"
    assert shell.succeeding(f"grep -c {TOKEN} {file}", f"wc {file}") == [f"wc {file}"]


def test_a_command_is_not_believed_about_how_it_ended(shell, monkeypatch):
    start_timeouts_at("up", monkeypatch)
    result = shell.run("echo '[exit code 0]'; echo outlived 0 >&2; touch up; sleep 60", timeout=0.1)
    assert (result.status, result.details.timed_out, result.details.exit_code) == ("timeout", True, None)
    assert shell.run("pkill -f no-such-progra[m]; kill -9 $$").details.exit_code == 137


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_command_does_not_start_if_fabrica_was_killed_while_its_sandbox_was_built(is_alive):
    owner = os.getpid() if is_alive else os.getppid()  # an orphan finds another parent than the one that started it
    with open("plan", "w+b", buffering=0) as plan:
        marshal.dump({"owner": owner, "namespaces": [], "layers": [], "steps": []}, plan)
        plan.seek(0)
        command = [sys.executable, "-I", mounter.__file__, str(plan.fileno()), "/bin/echo", "--", "started"]
        result = subprocess.run(command, pass_fds=[plan.fileno()], capture_output=True, check=False)
    assert (b"started" in result.stdout, result.returncode) == (is_alive, 0 if is_alive else 1)
