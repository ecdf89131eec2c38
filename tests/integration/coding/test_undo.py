"""Undo and redo, with real files and Git. A shell stands in for the sandbox; test_undo_turns.py runs the agent."""

import asyncio
import os
import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from fabrica.coding.undo import diffs, scan, storage
from fabrica.coding.undo.restore import Swap
from fabrica.coding.undo.storage import Storage
from fabrica.core.errors import FabricaError
from fabrica.sessions import Session
from fabrica.sessions.folders import size_of
from fabrica.sessions.store import Store
from tests.support.trees import change_something, state
from tests.support.turns import Turn, changed, never, redo, sh, text, turn, undo


@pytest.mark.parametrize(("seed", "trusts_stamps"), [(0, False), (1, True)])
def test_random_turns_are_taken_back_and_brought_back_one_by_one(monkeypatch, seed, trusts_stamps):
    if trusts_stamps:  # as if seconds had passed between the calls
        monkeypatch.setattr(scan, "CLOCK_TICK_NS", 0)
    rng = random.Random(seed)
    states = [state(".")]
    for _ in range(12):
        this = Turn()
        for _ in range(rng.randint(1, 2)):
            this.run(lambda: [change_something(Path.cwd(), rng) for _ in range(rng.randint(1, 6))])
        if state(".") != states[-1]:
            states.append(state("."))
    for expected in reversed(states[:-1]):
        assert not undo().failures
        assert state(".") == expected
    with pytest.raises(FabricaError, match="nothing to undo"):
        undo()
    for expected in states[1:]:
        assert not redo().failures
        assert state(".") == expected
    with pytest.raises(FabricaError, match="nothing to redo"):
        redo()
    undo()
    assert state(".") == states[-2]


def test_the_repository_is_not_touched_and_none_of_its_programs_runs(home):
    sh("""
        git init -q . && git init -q nested && echo inner > nested/file && mkdir node_modules
        printf 'a\\r\\n$Id$\\n' > a.txt && git add a.txt
        echo '* text=auto eol=lf ident filter=spy diff=spy' | tee .gitattributes > ~/attributes
        printf '#!/bin/sh\\ntouch ~/ran; cat\\n' > ~/spy && chmod +x ~/spy
        for scope in --local --global; do
            for key in core.fsmonitor filter.spy.clean filter.spy.smudge diff.spy.textconv diff.external; do
                git config $scope $key ~/spy
            done
            git config $scope core.autocrlf true && git config $scope core.attributesFile ~/attributes
        done
        cp ~/spy .git/hooks/post-index-change && git -C nested config core.fsmonitor ~/spy
    """)
    before = state("."), state(".git")
    this = Turn().run("printf 'b\\r\\n' > a.txt; rm nested/file")
    assert "-a\r\n-$Id$\n+b\r\n" in this.history.diff()
    undo()
    assert (state("."), state(".git")) == before
    assert not (home / "ran").exists()


def test_what_the_user_edits_between_calls_is_not_the_turns_and_is_never_lost():
    this = Turn().patch("a", "agent").patch("both", "first")
    sh("echo user | tee mine > both")
    this.patch("both", "second")
    asked = []
    undone = undo(lambda paths: asked.append(paths) or True)
    assert asked == [["both"]] and os.listdir() == ["mine"] and undone.aside == ["both"]
    assert redo().files == ["a", "both"] and text("both") == "second"
    assert redo("both").files == ["both"] and text("both") == "user\n"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("since", ["echo user > a", "rm a", "chmod +x a"])
def test_a_file_that_the_user_changed_since_needs_a_yes(since, overwrite):
    sh("echo old | tee a > b")
    original = state(".")
    Turn().patch("a", "agent").patch("b", "agent")
    sh(since)
    users = state(".").get("a")
    asked = []
    undo(lambda paths: asked.append(paths) or overwrite)
    assert asked == [["a"]] and state(".")["b"] == original["b"]
    assert state(".").get("a") == (original["a"] if overwrite else users)
    redo("a")  # either answer can be reversed
    assert state(".").get("a") == (users if overwrite else original["a"])


def test_a_no_keeps_all_that_a_command_did_and_what_it_removed_can_still_be_had():
    sh("mkdir data; echo precious > data/x")
    turn("rm -r data")
    assert undo(lambda paths: False).kept == ["data/x"] and os.listdir() == []
    redo("data")
    assert text("data/x") == "precious\n"


def test_redo_keeps_what_it_overwrites():
    Turn().patch("a", "agent")
    undo(never)
    sh("echo mine > a")
    assert redo().contested == ["a"] and text("a") == "agent"
    undo()
    assert text("a") == "mine\n"


def test_a_file_that_is_saved_in_the_middle_of_an_undo_is_left_alone(monkeypatch):
    sh("echo old > a")
    Turn().patch("a", "agent").patch("b", "agent")
    perform = Swap.perform
    monkeypatch.setattr(Swap, "perform", lambda *arguments: sh("echo user | tee a > b") or perform(*arguments))
    assert set(undo().failures) == {"a", "b"} and text("a") == text("b") == "user\n"


@pytest.mark.parametrize("others_root", [".", "sub"])
def test_another_sessions_patch_and_undo_are_never_this_turns(others_root):
    def meanwhile():
        sh("echo 1 > sub/before")
        Turn("other", others_root).patch("sub/undone", "new")
        undo(session="other")
        Turn("other", others_root).patch("sub/theirs", "theirs")
        sh("echo 2 > sub/after")

    sh("mkdir sub; echo old > sub/undone")
    assert changed(turn(meanwhile)) == ["sub/after", "sub/before"]
    undo()
    assert sorted(os.listdir("sub")) == ["theirs", "undone"]


def test_a_background_commands_writes_go_to_the_turn_in_which_they_are_made():
    async def conversation():
        first = Turn()
        async with first.recorder.watching([Path.cwd()], confined=True):
            sh("touch during")
            assert changed(first.end()) == ["during"]
            sh("touch between")
            second = Turn().patch("patched", "x")
            sh("touch later")
            assert changed(second.end()) == ["later", "patched"]
            assert (await second.history.undo()).contested == ["later"]
        sh("touch mine")

    asyncio.run(conversation())
    assert undo().removed == ["between", "during"] and os.listdir() == ["mine"]


def test_after_a_kill_the_next_snapshot_of_any_session_finds_the_changes():
    Turn().run("true")
    killed = Storage(Session("s"), Path.cwd(), None)
    killed.snapshots(Path.cwd()).watch(killed.git_dir, with_secrets=False).close()
    sh("echo half > a")
    assert changed(Turn("other").run("echo next > b").end()) == ["b"]
    assert undo(lambda paths: paths == ["a"]).removed == ["a"] and os.listdir() == ["b"]


def test_nothing_is_written_through_a_link(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "new").write_text("not the turn's")
    sh("mkdir sub; echo old > sub/a")
    turn("echo agent | tee sub/a > sub/new")
    sh(f"rm -r sub; ln -s {outside} sub")
    assert undo().failures == {"sub/a": "one of its folders is now a link"}
    assert os.listdir(outside) == ["new"]
    sh("rm sub")
    undo()  # a turn that failed can be tried again
    assert text("sub/a") == "old\n"


def test_a_damaged_snapshot_overwrites_nothing_and_is_not_taken_for_a_copy():
    sh("echo old > a")
    turn("echo new > a; echo only > b")
    for path in Session("s").folder.glob("*/objects/*/*"):
        path.chmod(0o600)
        path.write_bytes(b"")
    assert "damaged" in undo().failures["a"]
    assert text("a") == "new\n" and not Path("b").exists()
    redo("b")
    assert text("b") == "only\n"


def test_sessions_share_each_content_and_prune_frees_all_that_undo_does_not_need():
    for number in range(20):
        Path(f"file{number}").write_bytes(random.Random(number).randbytes(200_000))
    files = Store().shared_folder.parent
    Turn("0").run("echo 0 > a")
    one = size_of(files)
    for number in range(1, 10):
        Turn(str(number)).run(f"echo {number} > a")
    assert size_of(files) < 1.1 * one
    turn("rm file0")
    undo(session="9")
    storage.prune(Store())
    assert size_of(files) < 0.15 * one
    undo()
    assert Path("file0").read_bytes() == random.Random(0).randbytes(200_000)
    assert changed(turn("rm file1")) == ["file1"]


def test_the_summary_and_a_patch_that_git_applies():
    sh("seq 20 > from; seq 3 > edit; echo x > gone; echo '#!' > tool")
    this = Turn().run("mkdir d; mv from d/to; seq 2 5 > edit; rm gone; echo é > 'n w'").run("chmod +x tool")
    assert this.end().files == [
        diffs.FileSummary("d/to", "moved", 0, 0, "from"),
        diffs.FileSummary("edit", "changed", 2, 1),
        diffs.FileSummary("gone", "deleted", 0, 1),
        diffs.FileSummary("n w", "created", 1, 0),
        diffs.FileSummary("tool", "changed"),
    ]
    patch = this.history.diff()
    after = state(".")
    undo()
    subprocess.run(["git", "apply"], input=patch.encode(), check=True)
    assert state(".") == after


def test_a_newer_format_is_refused():
    turn("touch a")
    (ledger,) = Session("s").folder.glob("*/turns.db")
    with closing(sqlite3.connect(ledger)) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(FabricaError, match="Upgrade"):
        undo()


def test_a_restored_file_keeps_its_owner_and_group():
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    path = Path("a.txt")
    path.write_text("one")
    os.chown(path, *owner)
    turn("echo two >a.txt")
    undo()
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("one", *owner)
