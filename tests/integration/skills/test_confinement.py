"""Real scripts in the real sandbox, through the command line."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.system.sandbox.bubblewrap import sandbox_problem
from tests.support import FABRICA, missing
from tests.support.skills import approved, make_skill

PROBE = """
port=$1 home=$2
try() { (eval "$2") >/dev/null 2>&1 && echo "$1"; }
try network ': <>/dev/tcp/127.0.0.1/$port'
try read-canary 'cat $home/canary'
try read-codex 'cat $home/.codex/auth.json'
try read-in 'cat $home/in/file'
try write-in 'echo >> $home/in/file'
try write-out 'echo > $home/out/new'
try write-home 'echo > $home/new'
try write-parent 'echo > ../new'
try env '[ "$CANARY" ]'
echo > here
"""


@pytest.fixture(autouse=True)
def sandbox():
    if problem := sandbox_problem():
        missing(problem)


@pytest.mark.parametrize(
    ("grant", "opened"),
    [
        ("", ""),
        ("--allow-network", "network"),
        ("--allow-read {home}/in", "read-in"),
        ("--allow-read {home}/in/file", "read-in"),
        ("--allow-write {home}/out", "write-out"),
        ("--allow-write {home}/in/file", "read-in write-in"),
        ("--allow-env CANARY", "env"),
        ("--cwd {home}/out", "write-out"),
        ("--allow-read /", ""),
        ("--allow-read {home}", "read-canary read-in"),
        ("--allow-write {home}", "read-canary read-in write-in write-out write-home"),
    ],
)
def test_each_grant_opens_only_what_it_names(cli, home, monkeypatch, grant, opened):
    for name in ("canary", ".codex/auth.json", "in/file", "out/old"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("private")
    monkeypatch.setenv("CANARY", "private")
    make_skill(files={"probe.sh": PROBE})
    flags = grant.format(home=home).split()
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = cli(*approved(cli, "probe.sh"), *flags, "--", server.getsockname()[1], home)
    assert (result.exit_code, result.stdout.split()) == (0, opened.split()), result.stderr
    assert {path.name for path in home.iterdir()} <= {"canary", ".codex", "in", "out", "new"}


def test_the_codex_home_cannot_be_granted(cli, home):
    (home / ".codex").mkdir()
    Path("innocent").symlink_to(home / ".codex")
    make_skill(files={"run.sh": "echo ran"})
    result = json.loads(cli(*approved(cli, "run.sh"), "--allow-read", "innocent", "--json").stdout)
    assert (result["status"], result["stdout"], "Codex home" in result["error"]) == ("adapter_error", "", True)


def test_a_gigabyte_of_output_costs_little_memory(cli):
    make_skill(files={"run.sh": "head -c 500000000 /dev/zero; head -c 500000000 /dev/zero >&2"})
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, *FABRICA, *approved(cli, "run.sh")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "The output was cut" in result.stderr
    assert int(result.stdout) * 1024 < 100e6
