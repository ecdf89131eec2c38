"""The latest release's examples that need an extra run unchanged. test_api_examples.py runs its API reference's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.testing import Reply
from tests.interop.tracing.test_otel import collector  # noqa: F401
from tests.released.samples import LATEST
from tests.support import code_blocks, program, run_examples


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", ["langchain", "strands", "pydantic_ai", "openai"])
def test_a_framework(backend, module):
    backend.script("Plum.")
    blocks = code_blocks(LATEST.page("docs/guides/frameworks.md"))
    [example] = [block for block in blocks if f"integrations.{module} " in block]
    exec(example, names := {})
    assert names["answer"].strip() == "Plum."


def test_mcp(backend, monkeypatch):
    page = LATEST.page("docs/guides/mcp.md")
    monkeypatch.setenv("PATH", str(Path(program("mcp-server-everything")).parent), prepend=os.pathsep)
    Path("mcp.json").write_text(code_blocks(page, "json")[0])
    backend.script(Reply.call("mcp__everything__get-sum", a=3, b=9), "12")
    run_examples(page)
    assert "is 12" in backend.requests[1].tool_outputs[0]


def test_tracing(backend, collector):  # noqa: F811
    backend.script("Hello.")
    subprocess.run([sys.executable, "-c", *code_blocks(LATEST.page("docs/guides/tracing.md"))], check=True)
    assert "invoke_agent greeter" in str(collector)


def test_the_pytest_plugin():
    Path("test_it.py").write_text(code_blocks(LATEST.page("packages/pytest-fabrica/README.md"))[0])
    plugin = Path(__file__).parents[3] / "packages/pytest-fabrica/src"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_fabrica.plugin", "test_it.py"]
    variables = {**os.environ, "PYTHONPATH": str(plugin), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "3 passed" in subprocess.run(command, env=variables, capture_output=True, text=True, check=False).stdout
