"""The examples in the latest release's user docs run unchanged. tests/interop has those that need an extra."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from fabrica.cli.main import cli as root
from fabrica.fabric.runners import registry
from fabrica.testing import Reply
from tests.released.samples import LATEST
from tests.support import code_blocks, run_examples
from tests.support.fabrics import copy_example, play_example
from tests.support.improviser import ANSWER
from tests.support.manual import check_commands, commands_in, example_project, parse, reply_to
from tests.support.skills import make_skill


def page(name):
    return str(LATEST.page(name if name.startswith("README") else f"docs/{name}"))


@pytest.fixture
def project(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"references/example.md": "Example", "scripts/check.py": "import sys; print(sys.argv[1:])"}
    make_skill("python-testing", files, text=code_blocks(page("guides/skills.md"), "markdown")[0])
    reviews = code_blocks(page("guides/batch.md"), "csv")[0]
    with example_project(home, monkeypatch, {"reviews.csv": reviews, "receipts.csv": "scan\nreport.pdf\n"}) as project:
        yield project


@pytest.mark.parametrize(
    ("name", "replies", "printed"),
    [
        ("README.md", [], ANSWER),
        ("README.ko.md", [], ANSWER),
        ("guides/agents.md", [], "result_text='Cancelled.\\n{\"refund\": 12.5}'"),
        ("guides/batch.md", [], "3 of 3"),
        ("guides/code.md", ["Fixed."], "Fixed."),
        ("guides/commits.md", [], "feat: "),
        ("guides/models.md", [], "plus 5-hour 12.0 300"),
        ("guides/review.md", [], ""),
        ("guides/router.md", [], ""),
        ("guides/sessions.md", [], ""),
        ("guides/sign-in.md", ["pong"], "pong"),
        ("guides/skills.md", [], "['--fast']"),
        ("guides/testing.md", [], '+      "text": "3 + 8?"'),
        ("guides/tools.md", [Reply.call("write_file", path="new.md", content="Hello\n"), "Fixed."], "+Hello"),
        ("background/router-internals.md", [], '"deny"'),
        ("reference/api.ko.md", [], ANSWER * 2),
        ("reference/git-tools.md", [Reply.call("git_staged_diff"), "Fine."], "+version = 2"),
        ("reference/migrating.md", [], '{"left": 3}'),
        ("reference/troubleshooting.md", [], "invalid_"),
    ],
)
def test_a_pages_python(project, capsys, name, replies, printed):
    _, backend = project
    backend.script(*replies, then=reply_to)
    names = run_examples(page(name), input=lambda prompt: "y")
    assert printed in capsys.readouterr().out
    if name in ("guides/review.md", "guides/router.md", "guides/sessions.md"):  # they print nothing here
        assert backend.requests and getattr(names.get("result"), "status", "success") == "success"


def test_the_applications_page(backend, capsys):
    backend.script(Reply.call("my_orders"), "Two orders.", Reply.json({"order": 2}), Reply.json({"order": 42}))
    backend.script(Reply.call("refund", order=42), "Done.", Reply.call("transfer_to_billing"), "Let me look.")
    backend.script(Reply.json({"value": ["cast iron", "tin"]}))
    run_examples(page("guides/applications.md"))
    assert capsys.readouterr().out == "".join(code_blocks(page("guides/applications.md"), "text"))


def test_the_tutorials_program(backend, capsys):
    backend.script(Reply.call("stock", item="kettle"), Reply.json({"can_ship": False, "reason": "Only 3."}))
    exec(code_blocks(page("tutorial.md"), 'python title="shop.py"')[0], {"__name__": "__main__"})
    assert capsys.readouterr().out == "Decision(can_ship=False, reason='Only 3.')\n"


def test_teams(backend, cli, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    guide = page("guides/fabric.md")
    (_, *printed), (resumed, *_) = (block.splitlines() for block in code_blocks(guide, "console"))
    Path("new").mkdir()
    with chdir("new"):
        assert cli("fabric", "init").output.splitlines() == printed
    copy_example()
    for block, name in zip(code_blocks(guide, "yaml"), ("manifest", "agents", "tasks"), strict=False):
        Path(f".fabric/{name}.yaml").write_text(block)
    backend.script(then=play_example)
    for line in [*code_blocks(guide, "sh")[0].splitlines()[1:], resumed.removeprefix("$ ")]:
        assert cli(*shlex.split(line)[1:]).exit_code == 0, line

    monkeypatch.setattr(registry, "_RUNTIMES", dict(registry.runtime_specs()))
    monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))  # where a runtime's class is looked up
    script = "".join(code_blocks(page("reference/fabric-api.md")))
    exec(script, vars(main))
    assert capsys.readouterr().out.splitlines() == re.findall(r"(?m)^# => (.*)", script)


def test_every_command_parses():
    commands = [arguments for each in LATEST.page(".").rglob("*.md") for arguments, _ in commands_in(each)]
    assert len(commands) > 150
    for arguments in commands:
        parse(root, arguments)


GUIDES = ["run", "review", "commits", "batch", "sessions", "skills", "router", "sign-in", "tools", "code"]
OTHER_PAGES = ["README.md", "README.ko.md", "tutorial.md", "reference/git-tools.md"]


@pytest.mark.parametrize("name", [*(f"guides/{name}.md" for name in GUIDES), *OTHER_PAGES])
def test_a_pages_commands(project, cli, name):
    repo, backend = project
    if name in ("guides/tools.md", "guides/code.md"):  # to try every tool would take a sandbox
        backend.script(then="Done.")
    check_commands(cli, repo, commands_in(page(name)))


def test_the_commands_for_other_servers(backend, cli):
    backend.script(then="Hello.")
    for arguments, _ in commands_in(page("guides/models.md")):
        assert cli(*arguments, "--base-url", backend.openai_url).stdout == "Hello.\n"
    assert [request.json["model"] for request in backend.requests] == ["gpt-6.2-sol", "qwen3"]
