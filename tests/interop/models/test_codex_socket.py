"""The real Codex CLI, as a client of the loopback backend's WebSocket."""

import json
import subprocess

from fabrica.testing import Reply
from tests.support import require_loopback_only
from tests.support.codex_cli import use_codex_cli


def test_it_completes_a_tool_run_and_sends_only_what_is_new(backend, home, monkeypatch):
    require_loopback_only()
    use_codex_cli(backend, home, monkeypatch)
    with (home / ".codex/config.toml").open("a") as config:
        config.write("supports_websockets = true\n")
    backend.script(Reply.call("exec_command", cmd="echo $((6 * 7))", login=False), "The answer is in.")
    command = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "-m", "gpt-5.5", "Compute."]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stdout.strip()) == (0, "The answer is in."), done.stderr
    first, second = backend.requests
    frame = json.loads(second.frame)
    assert first.frame and frame["previous_response_id"] and len(frame["input"]) == 1
    assert "\n42" in second.tool_outputs[-1]
