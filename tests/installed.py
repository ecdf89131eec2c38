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
