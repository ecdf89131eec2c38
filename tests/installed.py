"""Run by scripts/check-install, with the Python of a fresh installation: the main commands, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fabrica
from fabrica.testing import LoopbackBackend, Reply

ROOT, PROGRAMS = Path(__file__).resolve().parents[1], Path(sys.executable).parent
assert ROOT not in Path(fabrica.__file__).parents
assert Path(fabrica.__file__).with_name("py.typed").exists()

with tempfile.TemporaryDirectory() as home, LoopbackBackend() as backend:
    project = shutil.copytree(ROOT / "examples/team", Path(home, "project"))
    environment = {"HOME": home, "PATH": f"{PROGRAMS}:{os.environ['PATH']}", **backend.login(Path(home, ".codex"))}

    def run(*command, input=""):
        return subprocess.run(
            command, cwd=project, env=environment, input=input, stdout=-1, text=True, check=True
        ).stdout

    if sys.argv[1:] == ["acp"]:
        backend.script("pong")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["fabrica", "acp"], env=environment, **pipes) as server:

            def call(method, **params):
                print(
                    json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                    file=server.stdin,
                    flush=True,
                )
                return next(message["result"] for message in map(json.loads, server.stdout) if "id" in message)

            call("initialize", protocolVersion=1)
            session = call("session/new", cwd=str(project), mcpServers=[])["sessionId"]
            reply = call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "ping"}])
        assert reply == {"stopReason": "end_turn"} and len(backend.requests) == 1
        sys.exit()

    backend.script("pong")
    assert run("fabrica", "run", "ping") == "pong\n"

    run("git", "init", "-q")
    run("git", "add", ".")
    evidence = [{"files": ".fabric", "change": "Describes a team."}]
    draft = {"summary": "A team.", "rationale": "It is new.", "type": "feat", "message": "feat: add a team"}
    backend.script(Reply.json({"evidence": evidence, **draft}))
    assert "feat: add a team" in run("fabrica", "commit-message")
    assert "Conventional Commit" in backend.requests[-1].instructions

    backend.script(then="team work")
    assert "team work" in run("fabrica", "fabric", "run", "announce", "-i", "a topic")

    backend.script(Reply.call("apply_patch", input="*** Begin Patch\n*** Add File: new\n+x\n*** End Patch"), "Added.")
    assert run("fabrica", "code", "--mode", "auto", "--session", "s", "Add a file") == "Added.\n"
    assert (project / "new").read_text() == "x\n"
    run("fabrica", "sessions", "undo", "s")
    assert not (project / "new").exists()

    (project / "rows.csv").write_text("text,mood\nFine,good\nAwful,bad\n")
    backend.script(then="good")
    models = ("-m", "gpt-6-luna", "-m", "gpt-6.2-sol")
    table = json.loads(run("fabrica", "eval", "rows.csv", "--prompt", "{text}", "--expect", "mood", "--json", *models))
    assert [each["accuracy"] for each in table["candidates"]] == [0.5, 0.5]

    spawn = {"task_name": "t", "message": "m", "fork_turns": "none", "agent_type": "reviewer"}
    hook_input = {
        **dict.fromkeys(["session_id", "turn_id", "tool_use_id", "cwd", "model", "transcript_path"], "x"),
        "hook_event_name": "PreToolUse",
        "permission_mode": "default",
        "tool_name": "collaborationspawn_agent",
        "tool_input": {**spawn, "model": "gpt-5.6-sol", "reasoning_effort": "ultra"},
    }
    assert "'ultra' is prohibited" in run("fabrica-router-hook", "pre-tool-use", input=json.dumps(hook_input))

print(f"The installation in {PROGRAMS.parent} works.")
