import os
import sys
from pathlib import Path

import pytest

from fabrica.testing import Fault
from tests.support.git import MESSAGE, Repo, draft, prompts

HOOK = ".git/hooks/prepare-commit-msg"


def test_a_plain_commit_gets_a_message_and_an_existing_one_is_left_alone(repo, cli, backend, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "true")
    assert cli("git-hook", "install", "--match-history").exit_code == 0
    repo.stage({"fabrica/__init__.py": "raise SystemExit('the repository ran')"}).git("commit", "-m", "mine")
    repo.stage().git("commit", "--amend")
    assert (repo.last_message(), backend.requests) == ("mine", [])
    backend.script(draft("fix: a\n\n#123 is why"))
    repo.write({"hello.py": "by commit -a\n"}).git("commit", "--all", "--verbose")
    assert repo.last_message() == "fix: a\n\n #123 is why"
    assert "+by commit -a" in prompts(backend)[0] and "The branch is main" in prompts(backend)[0]


@pytest.mark.parametrize("fault", ["outage", "uninstalled"])
def test_a_failure_warns_and_lets_the_commit_go_on(repo, cli, backend, monkeypatch, fault):
    if fault == "uninstalled":
        monkeypatch.setattr(sys, "executable", "/gone/python")
    cli("git-hook", "install")
    backend.script(then=Fault.http(503, "down", {"retry-after": "0"}))
    monkeypatch.setenv("GIT_EDITOR", "echo by hand >")
    assert "Warning: Fabrica wrote no message" in repo.stage().git("commit", check=False)
    assert repo.last_message() == "by hand" and len(backend.requests) <= 2


@pytest.mark.parametrize(
    ("source", "text", "filled"),
    [
        ("template", "; advice\r\n\r\n", True),
        ("template", "TICKET: \n", False),
        ("template", "#1 is text here\n", False),
        *((source, "", False) for source in ("message", "merge", "squash", "commit")),
    ],
)
def test_which_commits_get_a_message(repo, cli, source, text, filled):
    repo.stage().write({".git/MSG": text}).git("config", "core.commentChar", ";")
    assert cli("git-hook", "run", ".git/MSG", source).exit_code == 0
    assert Path(".git/MSG").read_bytes().decode() == f"{MESSAGE}\n" * filled + text


def test_install_follows_hooks_path_from_a_subfolder(repo, cli):
    repo.write({"sub/a": ""}).git("config", "core.hooksPath", "my hooks")
    os.chdir("sub")
    hook = repo.path / "my hooks/prepare-commit-msg"
    assert cli("git-hook", "install").stdout == cli("git-hook", "install").stdout == f"Installed {hook}.\n"
    assert os.access(hook, os.X_OK)
    assert cli("git-hook", "uninstall").exit_code == cli("git-hook", "uninstall").exit_code == 0
    assert not hook.exists()
    repo.git("config", "core.hooksPath", os.devnull)
    assert "core.hooksPath" in cli("git-hook", "install").stderr


@pytest.mark.parametrize("kind", ["foreign", "edited", "link"])
def test_someone_elses_hook_is_never_touched(repo, cli, kind):
    cli("git-hook", "install")
    if kind == "link":
        os.unlink(HOOK)
        os.symlink("missing", HOOK)
    else:
        repo.write({HOOK: (Path(HOOK).read_text() if kind == "edited" else "") + "echo mine\n"})
    before = repo.state()
    assert cli("git-hook", "install").exit_code == cli("git-hook", "uninstall").exit_code == 1
    assert repo.state() == before


@pytest.mark.parametrize("folder", [".githooks", ".husky"])  # the second as husky 8 has it
def test_a_hook_that_the_team_shares_runs_only_in_a_clone_that_asked_for_it(repo, cli, backend, monkeypatch, folder):
    monkeypatch.setenv("GIT_EDITOR", "true")
    repo.git("config", "core.hooksPath", folder)
    assert cli("git-hook", "install").stderr == ""
    assert sys.executable not in Path(folder, "prepare-commit-msg").read_text()
    repo.stage().git("commit")
    repo.git("config", "--unset", "fabrica.python")  # as in a teammate's clone
    assert "Fabrica" not in repo.stage({"a": ""}).git("commit", check=False)
    assert (repo.last_message(), len(backend.requests)) == (MESSAGE, 1)


def test_a_global_hook_sends_only_the_repositories_that_installed_it(repo, cli, backend, home):
    (home / ".gitconfig").write_text(f"[core]\nhooksPath = {home / 'hooks'}\n")
    assert cli("git-hook", "install").exit_code == 0
    Repo(home / "other").stage().git("-c", "core.editor=echo mine >", "commit")
    assert backend.requests == []
    repo.stage().git("-c", "core.editor=true", "commit")
    assert len(backend.requests) == 1
