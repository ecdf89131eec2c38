"""The latest release's examples that need an extra run unchanged. test_api_examples.py runs its API reference's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import xlsxwriter

from fabrica.testing import Reply
from tests.interop.tracing.test_otel import collector  # noqa: F401
from tests.released.samples import LATEST
from tests.released.test_examples import project  # noqa: F401
from tests.support import code_blocks, program, run_examples
from tests.support.codex_cli import use_codex_cli
from tests.support.fabrics import copy_example
from tests.support.manual import check_commands, commands_in, reply_to
from tests.support.workspace import make, patch

# A terminal, a browser, an empty folder, another server or program, or a value that the reader fills in.
NEEDS_MORE = (
    r"^(chat|login|mcp|router doctor|worker|script-execute|fabric (run|init)|code --continue)|--temporal|--base-url|\$@"
)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", ["langchain", "strands", "pydantic_ai", "openai"])
def test_a_framework(backend, module):
    backend.script("Plum.")
    blocks = code_blocks(LATEST.page("docs/guides/frameworks.md"))
    [example] = [block for block in blocks if f"integrations.{module} " in block]
    exec(example, names := {})
    assert names["answer"].strip() == "Plum."


def test_mcp(backend, cli, monkeypatch):
    page = LATEST.page("docs/guides/mcp.md")
    monkeypatch.setenv("PATH", str(Path(program("mcp-server-everything")).parent), prepend=os.pathsep)
    Path("mcp.json").write_text(code_blocks(page, "json")[0])
    backend.script(Reply.call("mcp__everything__get-sum", a=3, b=9), "12")
    monkeypatch.delenv("TRACKER_TOKEN", raising=False)  # without it, the page's hosted server is never contacted
    run_examples(page)
    assert "is 12" in backend.requests[1].tool_outputs[0]

    (listing, _), (asking, _), *_ = commands_in(page)
    assert cli(*listing).stdout == code_blocks(page, "console")[0].partition("\n")[2]
    backend.script(Reply.call("mcp__everything__get-sum", a=3, b=9), "12")
    assert cli(*asking).stdout == "12\n"


def test_the_command_references_examples(project, cli, home, monkeypatch):  # noqa: F811
    repo, backend = project
    use_codex_cli(backend, home, monkeypatch)
    copy_example()
    make({"my-skill/SKILL.md": "---\nname: my-skill\ndescription: Mine.\n---\nText", "team/skills/.keep": ""})
    with xlsxwriter.Workbook("reviews.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["text", "Good."])
    backend.script(Reply.call("apply_patch", input=patch("*** Add File: fix.py", "+x")), then=reply_to)
    cli("code", "--session", "fix-tests", "--approve", "write", "Fix it")
    Path("policy.toml").write_text(cli("router", "policy", "--from-catalog").stdout)
    commands = commands_in(LATEST.page("docs/reference/commands.md"))
    commands = [(arguments, piped) for arguments, piped in commands if not re.search(NEEDS_MORE, " ".join(arguments))]
    assert len(commands) > 45
    for arguments, piped in sorted(commands, key=lambda command: command[0][0] == "logout"):
        if arguments[0] == "sessions":
            for name in {"notes", "scratch", "refactor"}.intersection(arguments):
                cli("run", "--session", name, "Hello")
        backend.script(then="Done." if arguments[0] == "code" else reply_to)
        check_commands(cli, repo, [([os.path.expanduser(each) for each in arguments], piped)])


def test_tracing(backend, collector):  # noqa: F811
    backend.script("Hello.")
    subprocess.run([sys.executable, "-c", *code_blocks(LATEST.page("docs/guides/tracing.md"))], check=True)
    assert "invoke_agent greeter" in str(collector)


def test_the_pytest_plugin(tmp_path):
    Path("test_it.py").write_text(code_blocks(LATEST.page("packages/pytest-fabrica/README.md"))[0])
    plugin = Path(__file__).parents[3] / "packages/pytest-fabrica/src"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_fabrica.plugin", "test_it.py"]
    command.append(f"--basetemp={tmp_path}")  # or it deletes the large folders of earlier test runs as it exits
    variables = {**os.environ, "PYTHONPATH": str(plugin), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "3 passed" in subprocess.run(command, env=variables, capture_output=True, text=True, check=False).stdout
