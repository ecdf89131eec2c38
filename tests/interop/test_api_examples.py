"""Every example in a public docstring runs, as the API reference shows it. So do those of the latest release."""

import ast
import asyncio
import importlib
import inspect
import json
import os
import re
import sys
import textwrap
from contextlib import asynccontextmanager
from dataclasses import make_dataclass
from pathlib import Path
from unittest import mock

import pytest

from fabrica import Agent
from fabrica.batch import Temporal, evaluate_sync, run_batch, run_batch_sync, serve_batches
from fabrica.fabric import compose_fabric_agent, find_fabric_agent
from fabrica.testing import Reply
from tests.released.samples import LATEST
from tests.support import ROOT, program
from tests.support.batches import PNG, temporal_server, write_prompts
from tests.support.codex_cli import use_codex_cli
from tests.support.fabrics import copy_example
from tests.support.git import Repo, draft
from tests.support.improviser import ANSWER
from tests.support.reviews import answer
from tests.support.skills import make_skill

REFERENCE = ROOT / "docs/reference"
# What an example takes for granted, besides the names of its own module.
EVERYWHERE = ("fabrica", "fabrica.models", "fabrica.tools", "fabrica.fabric", "fabrica.testing")
FRAMEWORKS = {
    "crewai": "import crewai",
    "langchain": "from langchain.agents import create_agent",
    "openai": "import agents",
    "pydantic_ai": "import pydantic_ai",
    "strands": "import strands",
}


def examples(reference):
    """A block right below a heading is a signature. Any other is an example."""
    for page in sorted([reference / "api.md", *reference.glob("api/*.md")]):
        module = "fabrica" if page.stem == "api" else f"fabrica.{page.stem}"
        for name, section in re.findall(r"(?ms)^#+ ([\w.]+)\n(.*?)(?=^#+ |\Z)", page.read_text()):
            for code in re.findall(r"(?ms)(?<!\A\n)^```python\n(.*?)^```", section):
                yield pytest.param(module, code, id=name, marks=pytest.mark.crewai if "crewai" in code else ())


TODAY = list(examples(REFERENCE))
RELEASED = list(examples(LATEST.page("docs/reference")))
ALL = [each for each in RELEASED if each.values not in [now.values for now in TODAY]] + TODAY
ON_TEMPORAL = {each.id: each.values[1] for each in ALL if "Temporal(" in each.values[1]}


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def reply_to(request):
    fields = request.json.get("text", {}).get("format", {}).get("schema", {}).get("properties", {})
    if "findings" in fields:
        return answer()
    return draft() if "message" in fields else ANSWER


@pytest.fixture
def project(backend, home, monkeypatch):
    """The files that the examples name, in a repository with a branch and staged work."""
    copy_example()
    make_skill("python-testing")
    servers = json.dumps({"mcpServers": {"docs": {"command": "true"}, "tracker": {"command": "true"}}})
    repo = Repo()
    repo.commit({"reviews.csv": "text,mood\nGood.,good\n", "invoice.pdf": "%PDF-1.4", "docs/index.md": ""})
    repo.commit({"mcp.json": servers, ".vscode/mcp.json": servers, "chart.png": PNG})
    repo.commit({"policy.toml": (ROOT / "src/fabrica/router/default_policy.toml").read_text()})
    repo.git("switch", "-qc", "feature")
    repo.commit({"app.py": "print(1)\n"})
    repo.stage({"app.py": "print(2)\n"})
    use_codex_cli(backend, home, monkeypatch)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")  # the router's hook
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
    with mock.patch.dict(os.environ):  # one example signs in
        yield backend.script(then=reply_to)
    assert backend.refusals == []


def names_for(module, code, backend):
    names = {"asyncio": asyncio, "os": os, "Path": Path, "asynccontextmanager": asynccontextmanager}
    names |= {"backend": backend, "tmp_path": Path.home(), "add": add, "lookup": add, "get_weather": add}
    names |= dict.fromkeys(["Customer", "Invoice", "Order"], object)
    for each in map(importlib.import_module, (*EVERYWHERE, module)):
        names |= {name: getattr(each, name) for name in each.__all__}
    exec(FRAMEWORKS.get(module.rpartition(".")[2], ""), names)
    names["billing"] = Agent(name="billing")
    names["agent"] = compose_fabric_agent(find_fabric_agent("announce")) if module == "fabrica.fabric" else Agent()
    if "history_to_json(" in code:
        names["result"] = Agent().run_sync("Name a metal.")
    if "report.total" in code:
        names["report"] = run_batch_sync(Agent(), ["Hello"], "hello.jsonl")
    if "row.output.mood" in code:
        backend.script(Reply.json({"mood": "good"}))
        names["report"] = run_batch_sync(Agent(output_type=make_dataclass("Review", [("mood", str)])), ["Good."])
    if "evaluation.recommended" in code:
        names["evaluation"] = evaluate_sync(["gpt-6.2-sol", "gpt-6-luna"], "reviews.csv", prompt="Mood? {text}")
    return names


def start(code, names):
    """Returns a coroutine if the example awaits something."""
    if code.startswith("return "):
        code = f"def tool():\n{textwrap.indent(code, '    ')}\ntool()"
    return eval(compile(code, "example", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("module", "code"), [each for each in ALL if each.id not in ON_TEMPORAL])
def test_an_example_runs(project, module, code):
    names = names_for(module, code, project)
    if inspect.iscoroutine(running := start(code, names)):
        asyncio.run(running)
    results = [value for value in names.values() if hasattr(value, "succeeded") and not isinstance(value, type)]
    assert all(each.succeeded for each in results)


async def test_the_temporal_examples_run(project):
    write_prompts("prompts.jsonl", 2)
    names = names_for("fabrica.batch", "", project)
    with temporal_server(program("temporal")) as address:
        serve, submit = (ON_TEMPORAL[name].replace("localhost:7233", address) for name in ("serve_batches", "Temporal"))
        serving = (start(serve, names), serve_batches(Agent(), Temporal(address)))
        workers = asyncio.gather(*serving, return_exceptions=True)  # so that a cancel waits for both
        await start(submit, names)
        brief = await run_batch(Temporal(address, task_queue="brief"), ["Hello"], "brief.jsonl")
        workers.cancel()
        await asyncio.gather(workers, return_exceptions=True)
        assert asyncio.all_tasks() == {asyncio.current_task()}  # one that outlives its server warns in later tests
    assert (names["report"].succeeded, brief.succeeded) == (2, 1)
    assert project.requests[-1].instructions == "Answer briefly."


def test_the_examples_are_found():
    assert len(TODAY) > 55 and len(RELEASED) > 55 and ON_TEMPORAL.keys() == {"serve_batches", "Temporal"}
