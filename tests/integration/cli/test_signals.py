"""A closed terminal and SIGTERM leave things as tidy as Ctrl-C does."""

import os
import pty
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from fabrica.models.chatgpt.store import SignInStore
from fabrica.testing import LoopbackChatGPT, Reply
from tests.support import FABRICA, processes, program, wait_until

STOPS = [signal.SIGINT, signal.SIGHUP, signal.SIGTERM]
COMMAND = Reply.call("run_command", command="touch began; exec sleep 987.65")


def is_sleeping(process):
    return b"987.65" in (process / "cmdline").read_bytes() and (process / "cwd").samefile(".")


@pytest.mark.parametrize("name", ["run", "chat", "code"])
def test_closing_the_terminal_during_a_command(backend, cli, name):
    program("bwrap")
    backend.script(COMMAND)
    terminal, device = pty.openpty()
    command = [*FABRICA, name, "Go", "--tools", "shell", "--approve", "shell", "--session", "s"]
    if name == "code":
        command[-6:-4] = []
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=device, stdout=device, stderr=device) as run:
        os.close(device)
        wait_until(Path("began").exists)
        os.close(terminal)
        run.send_signal(signal.SIGHUP)  # as the shell does, after the kernel
        assert run.wait(30) == 128 + signal.SIGHUP
    assert os.listdir() == ["began"] and not processes(is_sleeping)
    assert "interrupted" in cli("sessions", "list").stdout


@pytest.mark.parametrize("number", STOPS, ids=lambda number: number.name)
def test_a_signal_during_a_refresh_does_not_lose_the_successor(home, monkeypatch, number):
    asked, may_answer = threading.Event(), threading.Event()

    def hold(*_):
        asked.set()
        may_answer.wait(60)

    with LoopbackChatGPT() as service:
        for name, value in service.sign_in(home / "data", expired=True).items():
            monkeypatch.setenv(name, value)
        service.issuer.on_request = hold
        with subprocess.Popen([*FABRICA, "run", "hi"], stdin=subprocess.DEVNULL) as run:
            assert asked.wait(60)
            for each in (number, signal.SIGHUP, signal.SIGTERM):
                run.send_signal(each)
                with pytest.raises(subprocess.TimeoutExpired):
                    run.wait(0.3)
            may_answer.set()
        assert run.returncode - 128 in STOPS and service.issuer.grant_for(SignInStore().read().tokens.access)


def test_nohup_keeps_a_run_going(backend):
    may_answer = threading.Event()
    asked = threading.Event()
    backend.script(lambda _: asked.set() or (may_answer.wait(60) and "Done."))
    with subprocess.Popen(["nohup", *FABRICA, "run", "hi"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as run:
        assert asked.wait(60)
        run.send_signal(signal.SIGHUP)
        may_answer.set()
        assert run.stdout.read() == b"Done.\n"
