"""What one scripted task of 20 steps sends from `fabrica code` and from the Codex CLI, and what a snapshot costs.

Run: scripts/isolated .venv/bin/python benchmarks/coding.py [bytes] [snapshots]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fabrica.coding.undo.snapshots import Snapshots, TurnRecorder
from fabrica.testing import LoopbackBackend, Reply
from fabrica.testing.backend import Request

CODEX = Path(__file__).resolve().parents[1] / ".tools/npm/node_modules/.bin/codex"
MODEL = "gpt-6.2-sol"
PROMPT = "Every module rounds the wrong way. Fix them, and run the tests."
MODULES = [f"shop/{name}.py" for name in ("cart", "tax", "refund", "coupon", "invoice")]
TEST = "python3 -B -m unittest -q"
FILES = 50_000
ROUNDS = 11


def make_project(root: Path) -> None:
    (root / "shop").mkdir(parents=True)
    (root / "AGENTS.md").write_text(f"Run the tests with `{TEST}`.\n")
    helpers = "".join(f'def rule_{n}(cents):\n    """Rule {n}."""\n    return cents + {n}\n\n\n' for n in range(40))
    tests = "import unittest\nfrom importlib import import_module\n\n\nclass Rounding(unittest.TestCase):\n"
    for module in MODULES:
        (root / module).write_text(f"{helpers}def total(amount):\n    return int(amount)\n")
        name = Path(module).stem
        tests += f"    def test_{name}(self):\n        self.assertEqual(import_module('shop.{name}').total(1.9), 2)\n\n"
    (root / "test_shop.py").write_text(tests)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)


def steps() -> list[tuple[str, str]]:
    """Nineteen calls. The answer is the twentieth step."""
    calls = [("list", "."), ("run", TEST), ("search", "int(amount)")]
    for module in MODULES:
        change = "@@ def total(amount):\n-    return int(amount)\n+    return round(amount)\n"
        patch = f"*** Begin Patch\n*** Update File: {module}\n{change}*** End Patch\n"
        calls += [("read", module), ("patch", patch), ("run", f"{TEST} -k {Path(module).stem}")]
    return [*calls, ("run", TEST)]


def fabrica_call(kind: str, text: str) -> Reply:
    if kind == "patch":
        return Reply.call("apply_patch", input=text)
    if kind == "run":
        return Reply.call("run_command", command=text)
    if kind == "search":
        return Reply.call("search_files", pattern=text.replace("(", r"\(").replace(")", r"\)"))
    return Reply.call("read_file" if kind == "read" else "list_files", path=text)


def codex_call(kind: str, text: str) -> Reply:
    """With this model, the Codex CLI offers its tools inside one JavaScript tool."""
    commands = {"list": "git ls-files -co", "search": f"grep -rnF '{text}' shop", "read": f"cat {text}", "run": text}
    if kind == "patch":
        script = f"text(await tools.apply_patch({json.dumps(text)}))"
    else:
        script = f"text((await tools.exec_command({json.dumps({'cmd': commands[kind]})})).output)"
    call = {"type": "custom_tool_call", "call_id": f"call_{os.urandom(4).hex()}", "name": "exec", "input": script}
    return Reply(other_items=[call])


def run_task(program: str, folder: Path) -> list[Request]:
    root = folder / program / "project"
    make_project(root)
    home = folder / program / "home"
    home.mkdir()
    with LoopbackBackend() as backend:
        environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
        if program == "codex":
            provider = f'{{name="loopback",wire_api="responses",base_url="{backend.openai_url}"}}'
            command = [str(CODEX), "exec", "-s", "workspace-write", "-c", "model_provider=loopback"]
            command += ["-c", f"model_providers.loopback={provider}"]
            command += ["-c", "features.plugins=false", "-c", "analytics.enabled=false"]
            backend.script(*(codex_call(*step) for step in steps()), "Fixed.")
        else:
            environment |= backend.login(home / ".codex")
            command = [sys.executable, "-m", "fabrica", "code", "--approve", "write,shell"]
            backend.script(*(fabrica_call(*step) for step in steps()), "Fixed.")
        command += ["--model", MODEL, PROMPT]
        subprocess.run(command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    subprocess.run(TEST.split(), cwd=root, capture_output=True, check=True)  # it really did the work
    assert len(backend.requests) == 20 and "Ran 5 tests" in json.dumps(backend.requests[-1].json["input"][-1])
    return backend.requests


def prompt_of(request: Request) -> bytes:
    """What a model reads, in its order. A prompt cache covers the part that is the same as last time."""
    parts = [request.json.get("instructions"), request.json.get("tools"), *request.json["input"]]
    return b"".join(json.dumps(part, separators=(",", ":"), ensure_ascii=False).encode() for part in parts if part)


def shared_length(one: bytes, other: bytes) -> int:
    differences = (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return next(differences, min(len(one), len(other)))


def measures(requests: Sequence[Request]) -> tuple[int, int, int]:
    prompts = [prompt_of(request) for request in requests]
    pairs = zip([b"", *prompts], prompts, strict=False)
    uncovered = sum(len(prompt) - shared_length(previous, prompt) for previous, prompt in pairs)
    return len(requests[0].body), sum(len(request.body) for request in requests), uncovered


def compare_bytes(folder: Path) -> None:
    ours = measures(run_task("fabrica", folder))
    theirs = measures(run_task("codex", folder))
    version = subprocess.run([CODEX, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(f"{'Bytes of JSON, before compression':<38}{'fabrica code':>14}{version:>20}{'ratio':>8}")
    labels = ("The first request", "All 20 requests", "Not covered by the previous prefix")
    for label, mine, other in zip(labels, ours, theirs, strict=True):
        print(f"{label:<38}{mine:>14,}{other:>20,}{mine / other:>8.2f}")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare_snapshots(folder: Path) -> None:
    root = folder / "large"
    for number in range(FILES):
        path = root / f"package{number // 1000}/module{number // 20 % 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 40)
    (root / ".gitignore").write_text("__pycache__/\n*.py[cod]\n.venv\nbuild/\n")

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
        subprocess.run(["git", *settings, *arguments], cwd=root, capture_output=True, check=True)

    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    snapshots = Snapshots(folder / "sessions/one", root)
    first = timed(TurnRecorder(snapshots).before_call)
    statuses = []
    later = []
    for number in range(ROUNDS):
        (root / f"package{number}/module0/file{number * 1000}.py").write_text("changed\n")
        statuses.append(timed(lambda: git("status")))
        later.append(timed(TurnRecorder(snapshots).before_call))
    assert len(snapshots.turns()) == ROUNDS
    next_session = timed(TurnRecorder(Snapshots(folder / "sessions/two", root)).before_call)
    status = statistics.median(statuses)
    snapshot = statistics.median(later)
    print(f"{FILES:,} files: the first snapshot takes {first:.1f} s, and the next session's first {next_session:.1f} s")
    print(f"A later one takes {snapshot * 1000:.0f} ms, git status {status * 1000:.0f} ms: {snapshot / status:.1f}x")


if __name__ == "__main__":
    scenarios = {"bytes": compare_bytes, "snapshots": compare_snapshots}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or scenarios:
            scenarios[name](Path(scratch))
