"""The commands in the manual. All must parse, and those that no test of their own subject runs are run here."""

from pathlib import Path

import pytest
import yaml

from fabrica.cli.main import cli as root
from fabrica.testing import Reply
from tests.support import ROOT, code_blocks
from tests.support.manual import check_commands, commands_in, example_project, parse

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.fixture
def project(home, monkeypatch):
    with example_project(home, monkeypatch, {"reviews.csv": "text\nGood.\n"}) as project:
        yield project


def test_every_command_in_the_manual_parses():
    commands = [arguments for page in PAGES for arguments, _ in commands_in(page)]
    assert len(commands) > 150
    for arguments in commands:
        parse(root, arguments)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "README.ko.md",
        "docs/guides/run.md",
        "docs/guides/review.md",
        "docs/guides/commits.md",
        "docs/guides/sign-in.md",
        "docs/reference/git-tools.md",
    ],
)
def test_a_pages_commands_work(project, cli, page):
    repo, backend = project
    check_commands(cli, repo, commands_in(page))
    assert backend.requests


@pytest.mark.parametrize("page", ["docs/guides/run.md", "docs/guides/sessions.md"])
def test_a_page_opens_with_two_answers(backend, cli, page):
    answers = code_blocks(page, "console")[0].splitlines()[1::2]
    backend.script(*answers)
    printed = [cli(*arguments, input=piped).stdout for arguments, piped in list(commands_in(page))[:2]]
    assert "".join(printed).splitlines() == answers


def test_the_coding_agent_in_a_script_prints_what_its_page_shows(backend, cli):
    page = "docs/guides/code.md"
    _, reply, summary = code_blocks(page, "console")[0].split("\n", 2)
    Path("retry.py").write_text("delay = 512\n")
    patch = "*** Begin Patch\n*** Update File: retry.py\n-delay = 512\n+delay = 30\n*** End Patch"
    backend.script(Reply.call("apply_patch", input=patch), reply)
    arguments, _ = list(commands_in(page))[-1]
    result = cli(*arguments, input="1 failed")
    assert result.stdout == f"{reply}\n" and result.stderr.endswith(summary)


def test_the_commands_for_other_servers_work(backend, cli):
    backend.script(then="Hello.")
    for arguments, _ in commands_in("docs/guides/models.md"):
        assert cli(*arguments, "--base-url", backend.openai_url).stdout == "Hello.\n"
    assert [request.json["model"] for request in backend.requests] == ["gpt-6.2-sol", "qwen3"]


def test_the_pre_commit_example_names_a_hook_that_we_ship():
    (example,) = yaml.safe_load(code_blocks("docs/guides/review.md", "yaml")[0])["repos"][0]["hooks"]
    shipped = {hook["id"]: hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
    assert shipped[example["id"]]["args"] == example["args"]
