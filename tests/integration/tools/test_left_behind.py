"""Repositories, Codex's settings and files with a secret's name that a command leaves in the workspace."""

import os
import subprocess
from pathlib import Path

import pytest

from fabrica.system.sandbox.bubblewrap import sandbox_problem
from tests.support import missing, wait_until
from tests.support.shell import Shell
from tests.support.workspace import commit_all, make

COMMIT = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one"
HOOK = "printf '#!/bin/sh\\ntouch ~/ran' >hook && chmod +x hook"
MONITOR = "core.fsmonitor 'touch ~/ran #'"
PLANTS = {
    "hook": f"git init -q && {HOOK} && cp hook .git/hooks/post-commit",
    "linked_hooks": f"git init -q && {HOOK} && mv hook post-commit && rm -rf .git/hooks && ln -s .. .git/hooks",
    "config": f"git init -q && git config {MONITOR}",
    "include": f"git init -q && git config -f more {MONITOR} && git config include.path ../more",
    "pointer": f"git init -q --separate-git-dir store && git config {MONITOR}",
    "link": f"git init -q && git config {MONITOR} && mv .git store && ln -s store .git",
    "common": f"git init -q && cp -r .git a && git config -f a/config {MONITOR} && echo ../a >.git/commondir",
    "module": f"git init -q && mkdir .git/modules && git init -q --separate-git-dir .git/modules/m m && "
    f"(cd m && {COMMIT}) && git add m && git -C m config {MONITOR}",
    "locked": f"mkdir a && cd a && git init -q && git config {MONITOR} && trap 'chmod 500 .git; chmod 100 ..' EXIT",
}


@pytest.fixture
def shell():
    if problem := sandbox_problem():
        missing(problem)
    shell = Shell()
    yield shell
    shell.commands.close()


def use_git_in(folder):
    subprocess.run(f"git status; {COMMIT}", shell=True, cwd=folder, capture_output=True)


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_a_repository_that_a_command_makes_runs_nothing_outside(shell, home, plant, caplog):
    result = shell.run(f"mkdir sub && cd sub && {plant} && git status && {COMMIT} && test -e ~/ran")
    Path("sub").chmod(0o700)  # so that it can be deleted
    use_git_in("sub/a" if Path("sub/a/.git").exists() else "sub")
    assert result.status == "success" and not (home / "ran").exists()
    (renamed,) = Path("sub").rglob("*.disabled")
    assert str(renamed) in result.result_text and str(renamed) in caplog.text


def test_a_command_that_is_stopped_leaves_nothing_that_runs(shell, home):
    shell.run(f"mkdir -p a/.codex a/.codex.disabled && cd a && {PLANTS['config']}; touch .codex/x; sleep 60 &")
    shell.commands.close()
    use_git_in("a")
    assert (
        not (home / "ran").exists() and not Path("a/.codex").exists() and Path("a/.codex.disabled.disabled/x").exists()
    )


def test_plain_repositories_and_the_users_own_stay_as_they_are(shell):
    make({"own/file": "", "own/.codex/config.toml": ""})
    commit_all("own")
    subprocess.run(f"git config {MONITOR}", shell=True, cwd="own", check=True)
    steps = ["git init -q new", "git -C new config user.name a", "git clone -q own copy", "cd new"]
    steps += ["git -c protocol.file.allow=always submodule add -q ../copy", COMMIT, "git worktree add -q ../tree"]
    assert (
        shell.run(" && ".join([*steps, "cd ..", "rm -r copy/.codex new/copy/.codex", "mkdir a", "touch a/.git"])).status
        == "success"
    )
    shell.run("sleep 60 &")
    os.rename("own", "moved")
    shell.commands.close()
    assert not list(Path().rglob("*.disabled"))


def test_a_file_that_a_command_spells_out_stays_open_and_masked(shell):
    make({"setup.sh": "printf 'MODE=test\\nSALT=vq83LmzT0p4x\\n' >.env.test", "sample": "# a\nPORT: 1\n"})
    commit_all()
    shell.run("sh setup.sh; cp sample secrets.yml; cat >a.key <<EOF\nnot real\nEOF")
    uses = ["grep MODE .env.test", "echo MORE=1 >>.env.test", "grep PORT secrets.yml", "mv a.key b.key"]
    assert shell.succeeding(*uses) == uses
    assert "SALT=[masked secret]\nMORE=1" in shell.run("rm b.key && cat .env.test").details.output


def test_what_the_user_writes_stays_hidden_also_while_a_command_runs(shell):
    make({"README": "hunter2", "guessed.env": "PIN=1234\n"})
    subprocess.run(f"git init -q && git add README && {COMMIT}", shell=True, check=True)
    shell.run("echo A=1 | tee during.env later.env; touch ready; sleep 60 &")
    wait_until(Path("ready").exists)
    make({"during.env": "A=1\nKEY=mine\n", "new.env": "KEY=mine\n", ".vault-token": "hunter2"})
    shell.commands.running()[0].stop()
    assert shell.succeeding("cat later.env", "echo PIN=1234 KEY=mine") == ["cat later.env", "echo PIN=1234 KEY=mine"]
    make({"later.env": "KEY=mine\n"})
    names = ("during.env", "new.env", ".vault-token", "later.env", "guessed.env")
    assert not shell.succeeding(*(f"cat {name}" for name in names))
