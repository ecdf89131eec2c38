"""The adapter for macOS, with the real sandbox-runtime. On Linux that confines with bubblewrap, and not Seatbelt."""

import os
import socket
from pathlib import Path

import pytest

from fabrica.core.approval import Decision
from fabrica.system.sandbox import runners, srt
from fabrica.tools.permissions import Permissions
from tests.support import TOOLS, program
from tests.support.shell import Shell
from tests.support.workspace import commit_all, make


@pytest.fixture(autouse=True)
def as_on_a_mac(monkeypatch):
    monkeypatch.setenv("PATH", f"{TOOLS.resolve()}/npm-sandbox/node_modules/.bin:{os.environ['PATH']}")
    program("srt")
    monkeypatch.setattr(runners, "BUBBLEWRAP", runners.SRT)


def test_it_holds_the_same_policy(home, tmp_path):
    assert srt.problem() is None
    make({"tests/key.pem": "fixture"})
    commit_all()
    make({".env": "private", "[x]/.env": "private", home / "note": "private", tmp_path / "note": "private"})
    make({home / ".cargo/registry/crate": "crate", home / ".cargo/credentials.toml": "private"})
    make({home / ".npmrc": "fund=false\n_authToken=private\n"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        fine = ["touch here ~/mine $TMPDIR/x", "grep fixture tests/key.pem", "grep crate ~/.cargo/registry/crate"]
        fine += ["grep fund ~/.npmrc", "git status", "test \"$(echo 'a  b')\" = 'a  b'"]
        refused = [f"grep private {name}" for name in (".env", "?x?/.env", f"{home}/note", f"{tmp_path}/note")]
        refused += [f"grep -R private ~/.cargo ~/.npmrc {home}/.cargo", "touch ~/.cargo/registry/new", "touch .git/x"]
        refused += ["echo >.fabrica.toml", f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"]
        lines = [f"({each}) >/dev/null 2>&1 && echo {at}" for at, each in enumerate(fine + refused)]
        result = Shell().run("\n".join([*lines, "exit 3"]))
    assert result.details.output.split() == [str(at) for at in range(len(fine))], result.result_text
    assert result.details.exit_code == 3
    assert Path("here").exists() and not (home / "mine").exists()


def test_plan_mode_changes_nothing():
    result = Shell(approved=[], ask=Permissions(mode="plan")).run("echo ran; touch new")
    assert result.details.output.startswith("ran\n") and result.details.exit_code == 1 and not os.listdir()


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('shift 3; exec "$@"', "wrote outside its folder and read a secret and connected to a server"),
        ("echo broken >&2", "did not run (broken)"),
    ],
)
def test_a_runner_that_fails_the_probe_is_not_trusted(script, complaint, tmp_path, monkeypatch):
    make({tmp_path / "srt": f"#!/bin/sh\n{script}"})
    (tmp_path / "srt").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert complaint in srt.problem()
    asked = []
    shell = Shell(ask=Permissions(lambda request: asked.append(request.kind) or Decision("no")))
    assert (shell.run("ls").status, asked) == ("denied", ["unsandboxed"])
