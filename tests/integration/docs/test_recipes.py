"""Each recipe works as written. The editor's is in tests/interop, since it needs the `acp` extra."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from fabrica.testing import Reply
from tests.support import code_blocks
from tests.support.git import Repo
from tests.support.reviews import answer, claim

PAGE = "docs/recipes.md"


def follow(cli, block):
    """Run the commands of the page's shell block with this number, and return their results."""
    results = []
    for line in code_blocks(PAGE, "sh")[block].replace("\\\n", "").splitlines():
        result = cli(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)
        results.append(result)
    return results


def test_making_a_weeks_quota_last(backend, cli):
    backend.script(then="Done.")
    follow(cli, 0)
    Path(".fabrica.toml").write_text(code_blocks(PAGE, "toml")[0])
    follow(cli, 1)
    assert [request.json["model"] for request in backend.requests] == ["gpt-6-luna", "gpt-6-luna"]
    assert json.loads(cli("usage", "--by", "project", "--json").stdout)["total"]["requests"] == 2


def test_a_reserve_without_the_codex_login_says_once_what_is_missing(backend, cli):
    Path(os.environ["CODEX_HOME"], "auth.json").unlink()
    refused = cli(*shlex.split(code_blocks(PAGE, "sh")[1])[1:])
    assert refused.exit_code == 1 and refused.stderr.count("The provider codex found no Codex login") == 1


def test_labelling_a_spreadsheet(backend, cli):
    from xlsxwriter import Workbook

    with Workbook("tickets.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["text", "label"])
        for number in range(1, 196):
            sheet.write_row(number, 0, [f"Invoice {number} is wrong.", "billing" if number <= 189 else ""])
    backend.script(then=Reply.json({"team": "billing"}))
    (evaluation,) = follow(cli, 2)
    assert "Recommended: gpt-6-luna" in evaluation.stdout
    follow(cli, 3)
    assert len(backend.requests) == 2 * 189 + 6
    preview = cli("batch", "labelled.xlsx", "-p", "{text} {team}", "--dry-run", "--limit", "1")
    assert "Invoice 1 is wrong. billing" in preview.stdout


def test_reviewing_in_ci(backend):
    repo = Repo().commit({"stats.py": ""})
    repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
    repo.commit({"stats.py": "def mean(values):\n    return sum(values) / len(values)\n"})
    backend.script(answer(claim()))
    step = yaml.safe_load(code_blocks(PAGE, "yaml")[0])["jobs"]["review"]["steps"][-1]
    runner = {"GITHUB_BASE_REF": "main", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    provider = {"FABRICA_API_KEY": "canary", "FABRICA_BASE_URL": backend.openai_url}
    environment = {**os.environ, **runner, **step["env"], **provider}
    job = subprocess.run(["sh", "-c", step["run"]], env=environment, capture_output=True, text=True)
    assert job.returncode == 1 and job.stdout.startswith("::error file=stats.py,line=2")


def test_coming_from_another_agent(backend, cli):
    skill = "---\nname: deploy\ndescription: Ship it.\n---\nRun make."
    Repo().commit({"CLAUDE.md": "Use tabs.", ".claude/skills/deploy/SKILL.md": skill})
    assert "deploy" in follow(cli, 5)[-1].stdout
    backend.script(Reply.call("apply_patch", input="*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"), then="Done.")
    assert cli("code", "--mode", "auto", "--json", "Fix the tests").exit_code == 0 and Path("a").exists()
    assert cli("code", "--continue", "Go on").exit_code == 0
    assert all(text in backend.requests[-1].body for text in (b"Use tabs.", b"Ship it.", b"Fix the tests"))
