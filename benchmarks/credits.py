"""The input credits of three scripted tasks, in `fabrica code` and in the real Codex CLI.

Both programs take the same steps in the same project, and the loopback backend bills each request by the documented
rules of the prompt cache. Only the model's replies are scripted.

Run: scripts/isolated .venv/bin/python benchmarks/credits.py [small] [medium] [long] [narrow]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from fabrica import Usage
from fabrica.engine.recovery import SUMMARY_INSTRUCTIONS
from fabrica.models.rates import RATES
from fabrica.testing import LoopbackBackend, Reply
from fabrica.testing.backend import Request

CODEX = Path(__file__).resolve().parents[1] / ".tools/npm/node_modules/.bin/codex"
MODEL = "gpt-6.2-sol"
PROMPT = "Every module rounds the wrong way. Fix them, and run the tests."
TEST = "python3 -B -m unittest -q"
SUMMARY = "Some modules now round correctly, and their tests pass. The others remain. " * 50  # about 1,000 tokens
CODEX_CONFIG = """
model_provider = "loopback"
chatgpt_base_url = "{backend.codex_url}"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, enable_request_compression = false }}
{window}
[model_providers.loopback]
name = "OpenAI"  # under this name it compacts as it does on a subscription, inside the cached conversation
base_url = "{backend.openai_url}"
requires_openai_auth = true
"""


@dataclass(frozen=True)
class Task:
    title: str
    modules: int
    functions: int = 40  # in each module, of about 70 bytes each
    agents_md_bytes: int = 6000
    explores: bool = True
    window: int | None = None  # by default the model's own
    compacts: bool = False

    @property
    def paths(self) -> list[str]:
        return [f"shop/part{number:02}.py" for number in range(self.modules)]


TASKS = {
    "small": Task("A small fix", modules=1, agents_md_bytes=0, explores=False),
    "medium": Task("19 steps, 6 KB AGENTS.md", modules=5),
    "long": Task("250 steps, which fill the Codex CLI's window", modules=82, functions=330, compacts=True),
    "narrow": Task("124 steps, both given a window of 48,000", modules=40, functions=60, window=48_000, compacts=True),
}


def make_project(task: Task, root: Path) -> None:
    (root / "shop").mkdir(parents=True)
    rules = "".join(
        f"- Convention {n}: keep amounts in cents, and name each rule after its number.\n" for n in range(99)
    )
    (root / "AGENTS.md").write_text(f"Run the tests with `{TEST}`.\n{rules[: task.agents_md_bytes]}")
    functions = [
        f'def rule_{n}(cents):\n    """Rule {n}."""\n    return cents + {n}\n\n\n' for n in range(task.functions)
    ]
    tests = "import unittest\nfrom importlib import import_module\n\n\nclass Rounding(unittest.TestCase):\n"
    for path in task.paths:
        (root / path).write_text(f"{''.join(functions)}def total(amount):\n    return int(amount)\n")
        name = Path(path).stem
        tests += f"    def test_{name}(self):\n        self.assertEqual(import_module('shop.{name}').total(1.9), 2)\n\n"
    (root / "test_shop.py").write_text(tests)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)


def steps(task: Task) -> list[tuple[str, str]]:
    """The model's calls, one to a response. The answer follows them."""
    calls = [("list", "."), ("run", TEST), ("search", "int(amount)")] if task.explores else []
    for path in task.paths:
        change = "@@ def total(amount):\n-    return int(amount)\n+    return round(amount)\n"
        patch = f"*** Begin Patch\n*** Update File: {path}\n{change}*** End Patch\n"
        calls += [("read", path), ("patch", patch), ("run", f"{TEST} -k {Path(path).stem}")]
    return [*calls, ("run", TEST)] if task.explores else calls


def fabrica_call(kind: str, text: str) -> Reply:
    if kind == "patch":
        return Reply.call("apply_patch", input=text)
    if kind == "run":
        return Reply.call("run_command", command=text)
    if kind == "search":
        return Reply.call("search_files", pattern=re.escape(text))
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


class ScriptedCoder:
    """Takes the task's steps in order, and gives the same summary whenever a program asks for one."""

    def __init__(self, replies: list[Reply]) -> None:
        self.replies = replies
        self.compactions = 0

    def __call__(self, request: Request) -> Reply:
        if request.json["input"][-1].get("type") == "compaction_trigger":
            self.compactions += 1
            return Reply(other_items=[{"type": "compaction", "encrypted_content": SUMMARY}])
        if SUMMARY_INSTRUCTIONS in json.dumps(request.json["input"][-1]):
            self.compactions += 1
            return Reply(SUMMARY)
        return self.replies.pop(0)


def run_task(program: str, task: Task, folder: Path) -> tuple[list[Usage], int]:
    """The usage of each request, and the number of compactions."""
    root = folder / "project"
    make_project(task, root)
    home = folder / "home"
    call = codex_call if program == "codex" else fabrica_call
    coder = ScriptedCoder([*(call(*step) for step in steps(task)), Reply("Fixed.")])
    with LoopbackBackend().script(then=coder) as backend:
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), **backend.login(home / ".codex")}
        if program == "codex":
            window = f"model_context_window = {task.window}" if task.window else ""
            (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(backend=backend, window=window))
            command = [str(CODEX), "exec", "-s", "workspace-write"]
        else:
            environment["FABRICA_CONTEXT_WINDOW"] = str(task.window or "")
            command = [sys.executable, "-m", "fabrica", "code", "--approve", "write,shell", "--max-steps", "999"]
        command += ["--model", MODEL, PROMPT]
        subprocess.run(command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    subprocess.run(TEST.split(), cwd=root, capture_output=True, check=True)  # it really did the work
    assert not coder.replies and f"Ran {task.modules} test" in json.dumps(backend.requests[-1].json["input"][-1])
    assert bool(coder.compactions) == task.compacts
    return backend.usages, coder.compactions


def input_credits(usages: list[Usage]) -> float:
    return RATES[MODEL].credits(replace(sum(usages, Usage()), output_tokens=0))


def report(program: str, usages: list[Usage], compactions: int) -> None:
    total = sum(usages, Usage())
    fresh = total.input_tokens - total.cached_tokens
    figures = (total.requests, compactions, usages[0].input_tokens, fresh, total.cached_tokens)
    print(f"  {program:<26}{''.join(f'{figure:>13,}' for figure in figures)}{input_credits(usages):>13.3f}")


def main(names: list[str]) -> None:
    version = subprocess.run([CODEX, "--version"], capture_output=True, text=True, check=True).stdout.strip()
    headings = ("requests", "compactions", "first", "fresh", "cached", "credits")
    print(f"{f'Input tokens, {MODEL}':<28}{''.join(f'{heading:>13}' for heading in headings)}")
    for task in map(TASKS.__getitem__, names):
        with tempfile.TemporaryDirectory() as scratch:
            ours, our_compactions = run_task("fabrica", task, Path(scratch, "fabrica"))
            theirs, their_compactions = run_task("codex", task, Path(scratch, "codex"))
        print(f"{task.title}: {input_credits(ours) / input_credits(theirs):.2f} of the Codex CLI's input credits")
        report("fabrica code", ours, our_compactions)
        report(version, theirs, their_compactions)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TASKS))
