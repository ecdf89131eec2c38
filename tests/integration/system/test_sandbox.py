import asyncio
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from fabrica.system.sandbox.bubblewrap import Sandbox, sandbox_problem
from fabrica.system.sandbox.enclosure import SandboxError
from fabrica.system.sandbox.places import installation
from fabrica.system.secret_paths import private_paths
from fabrica.system.settings import load_settings
from tests.support import missing, wait_until
from tests.support.shell import is_running


def confined(folder, **options):
    return Sandbox(folder, private=private_paths(load_settings()), **options)


@pytest.fixture(autouse=True)
def bubblewrap():
    if problem := sandbox_problem():
        missing(problem)


@pytest.fixture
def work():
    return Path.cwd()


def allowed(sandbox, *commands):
    """Those of the shell commands that succeed."""
    script = 'for each; do (eval "$each") >/dev/null 2>&1 && echo "$each"; done'
    return sandbox.run(["sh", "-c", script, "sh", *commands]).stdout.decode().splitlines()


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("# kept")


def escaping_child():
    """A marker, and a command that starts a child with it in a session of its own."""
    marker = uuid.uuid4().hex
    return marker, f"setsid sh -c 'touch started; sleep 60; : {marker}' >/dev/null 2>&1 &"


def test_the_system_is_read_only_and_tmp_is_private(work):
    name = f"/tmp/{uuid.uuid4().hex}"
    fine = ["cat /etc/passwd", "touch here", f"touch {name}"]
    refused = ["test -w /usr", "test -w /etc", "touch /new", "touch ../new", "cat /etc/shadow", "ls /var"]
    assert allowed(confined(work), *fine, *refused, "grep 'CapEff.*[1-9]' /proc/self/status") == fine
    assert os.listdir() == ["here"] and not os.path.exists(name)


def test_holes_cannot_be_changed_moved_or_created(work):
    write(".git/config", "sub/.git/config", "config/.env", "secrets/key")
    protect = [work / each for each in (".git", "sub/.git", ".fabrica.toml", "new/deep/settings")]
    sandbox = confined(work, protect=protect, hide=[work / "config/.env", work / "secrets", work / "absent"])
    fine = ["cat .git/config", "touch sub/file config/file absent"]
    refused = ["echo > .git/config", "mv .git x", "mv sub x", "mv config x", "cat config/.env", "rm config/.env"]
    refused += ["ln config/.env x", "cat secrets/key", "touch secrets/new", "echo > .fabrica.toml", "mkdir -p new/deep"]
    assert allowed(sandbox, *fine, *refused, "rmdir .fabrica.toml", "umount .git") == fine
    assert sorted(os.listdir()) == [".git", "absent", "config", "secrets", "sub"]


async def test_a_missing_hole_stays_closed_while_any_sandbox_needs_it(work):
    sandbox = confined(work, protect=[work / "settings"])
    script = "touch started; until [ -e go ]; do sleep 0.01; done; echo > settings"
    first = asyncio.create_task(asyncio.to_thread(sandbox.run, ["sh", "-c", script]))
    await asyncio.to_thread(wait_until, Path("started").exists)
    sandbox.run(["true"])
    Path("go").touch()
    assert (await first).returncode != 0
    assert sorted(os.listdir()) == ["go", "started"]


def test_credentials_are_hidden_wherever_they_are(work, monkeypatch):
    write("codex/config.toml", "vault/linked.json", "other-auth.json", "xdg/fabrica/config.toml", "plain")
    Path("codex/auth.json").symlink_to("../vault/linked.json")
    monkeypatch.setenv("CODEX_HOME", str(work / "codex"))
    monkeypatch.setenv("FABRICA_CODEX_AUTH_FILE", str(work / "other-auth.json"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(work / "xdg"))
    files = ["codex/config.toml", "vault/linked.json", "other-auth.json", "xdg/fabrica/config.toml", "plain"]
    assert allowed(confined(work), *(f"cat {name}" for name in files)) == ["cat plain"]


def test_settings_cannot_be_planted_in_a_writable_home(home):
    assert allowed(confined(home), "touch .codex/x", "mkdir -p .config/fabrica/x", "touch ok") == ["touch ok"]
    assert os.listdir(home) == ["ok"]


def test_a_grant_works_as_spelled_and_its_links_lead_nowhere(work, home):
    write(home / "real/file", home / "canary")
    (home / "link").symlink_to("real")
    (home / "real/out").symlink_to("../canary")
    commands = [f"cat {home}/link/file", f"cat {home}/link/out"]
    assert allowed(confined(work, read=[home / "link"]), *commands) == commands[:1]


def test_granting_a_device_does_not_break_it(work):
    assert allowed(confined(work, read=[Path(os.devnull)]), "cat /dev/null") == ["cat /dev/null"]


def test_a_socket_file_outside_the_grants_is_out_of_reach(work, home, monkeypatch):
    monkeypatch.chdir(home)  # a socket's path must be short
    connect = [sys.executable, "-c", "import socket, os, sys; os.chdir(sys.argv[1]); socket.socket(1).connect('s')"]
    python = installation(Path(sys.executable))
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("s")
        server.listen()
        assert confined(work, read=python, network=True).run([*connect, str(home)]).returncode == 1
        assert confined(work, read=[*python, home]).run([*connect, str(home)]).returncode == 0


@pytest.mark.parametrize("prefix", [".", ".local", ".cargo"])
def test_an_interpreter_does_not_bring_the_users_files(work, home, prefix):
    write(home / prefix / "bin/tool", home / prefix / "private")
    if prefix != ".cargo":
        (home / prefix / "lib").mkdir()
    commands = [f"cat {home / prefix}/bin/tool", f"cat {home / prefix}/private"]
    assert allowed(confined(work, read=installation(home / prefix / "bin/tool")), *commands) == commands[:1]


@pytest.mark.parametrize("ending", ["exit", "timeout"])
def test_no_child_is_left(work, ending):
    marker, start = escaping_child()
    wait = "until [ -e started ]; do sleep 0.01; done" if ending == "exit" else "sleep 60"
    result = confined(work).run(["sh", "-c", f"{start} {wait}"], timeout=60 if ending == "exit" else 1)
    assert (result.timed_out, is_running(marker)) == (ending == "timeout", False)


def test_killing_the_caller_leaves_no_child_and_the_next_run_tidies_up(work):
    marker, start = escaping_child()
    code = "import sys; from pathlib import Path; from fabrica.system.sandbox.bubblewrap import Sandbox; "
    code += "Sandbox(Path(), protect=[Path('hole')], private=()).run(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", code, "sh", "-c", f"{start} sleep 60"]) as caller:
        wait_until(Path("started").exists)
        caller.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(marker))
    confined(work, protect=[work / "hole"]).run(["true"])
    assert os.listdir() == ["started"]


def test_a_failure_to_start_is_not_the_commands_failure(work):
    assert confined(work).run(["false"]).returncode == 1
    with pytest.raises(SandboxError, match="could not start"):
        confined(work).run(["no-such-program"])


def test_the_probe_runs_the_program(work, monkeypatch):
    Path("bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    Path("bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f".:{work}/none")
    assert "not installed" in sandbox_problem()
    monkeypatch.setenv("PATH", str(work))
    assert "No permissions to create new namespace" in sandbox_problem()
    with pytest.raises(SandboxError) as refusal:
        confined(work).run(["true"])
    assert refusal.value.code == "sandbox_unavailable"
