import os
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from fabrica.coding.undo import diffs, scan
from fabrica.coding.undo.snapshots import Snapshots, TurnRecorder
from fabrica.coding.undo.turns import plan_undo
from fabrica.core.errors import FabricaError
from tests.support.trees import change_something, state


@pytest.fixture
def snapshots(tmp_path):
    return Snapshots(tmp_path / "sessions/one", Path.cwd())


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True).stdout


def turn(snapshots, *scripts):
    recorder = TurnRecorder(snapshots)
    for script in scripts:
        recorder.before_call()
        sh(script)
        recorder.after_call()
    return recorder


def undo_files(snapshots, confirm):
    return plan_undo(snapshots, confirm).perform()


def never(paths):
    raise AssertionError(f"asked about {paths}")


def changed(snapshots):
    return [change.path for changes in snapshots.turns().values() for change in changes]


def kept_bytes(snapshots):
    return sh(f"git --git-dir={snapshots.git_dir} cat-file --batch-all-objects --batch")


@pytest.mark.parametrize(("seed", "trusts_stamps"), [(0, False), (1, True), (2, True)])
def test_random_turns_are_taken_back_one_by_one(snapshots, monkeypatch, seed, trusts_stamps):
    if trusts_stamps:  # as if seconds had passed between the calls
        monkeypatch.setattr(scan, "CLOCK_TICK_NS", 0)
    rng = random.Random(seed)
    states = [state(".")]
    for _ in range(15):
        recorder = TurnRecorder(snapshots)
        for _ in range(rng.randint(1, 2)):
            recorder.before_call()
            time.sleep(0.011)  # a tick of the kernel's clock
            for _ in range(rng.randint(1, 6)):
                change_something(Path.cwd(), rng)
            recorder.after_call()
        if state(".") != states[-1]:
            states.append(state("."))
    for expected in reversed(states[:-1]):
        assert not undo_files(snapshots, lambda paths: True).failures
        assert state(".") == expected
    with pytest.raises(FabricaError, match="nothing to undo"):
        undo_files(snapshots, never)


def test_the_repository_is_not_touched_and_none_of_its_programs_runs(snapshots, home):
    sh("""
        git init -q . && git init -q nested && echo inner > nested/file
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
    turn(snapshots, "printf 'b\\r\\n' > a.txt; rm nested/file")
    assert "-a\r\n-$Id$\n+b\r\n" in diffs.patch(snapshots.turns()[1], snapshots.contents)
    undo_files(snapshots, never)
    assert (state("."), state(".git")) == before
    assert not (home / "ran").exists()


def test_ignored_secret_and_huge_files_are_neither_kept_nor_touched(snapshots, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 100)
    sh("""
        echo 'exclude = ["private/"]' > .fabrica.toml; echo build/ > .gitignore; mkdir build private
        for name in .env build/out private/notes; do echo SECRET > $name; done; yes SECRET | head -99 > huge
    """)
    turn(snapshots, "for name in .env build/out private/notes huge a.txt; do echo more >> $name; done")
    assert changed(snapshots) == ["a.txt"] and b"more" in kept_bytes(snapshots)
    assert b"SECRET" not in kept_bytes(snapshots)
    undo_files(snapshots, never)
    assert Path(".env").read_text() == Path("build/out").read_text() == "SECRET\nmore\n"
    assert snapshots.git_dir.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("before", "after"), [("data/ *.log", "other"), ("other", "data/ *.log")])
def test_an_edit_to_gitignore_creates_and_deletes_nothing(snapshots, before, after):
    def ignore(patterns):
        return f"echo '{patterns}' | tr ' ' '\\n' > .gitignore"

    sh(f"mkdir -p data/more; echo mine | tee data/more/file > a.log; {ignore(before)}")
    expected = state(".")
    turn(snapshots, ignore(after))
    assert changed(snapshots) == [".gitignore"]
    undo_files(snapshots, never)
    assert state(".") == expected


def test_a_cache_that_ignores_itself_is_no_change(snapshots):
    turn(snapshots, "mkdir -p .cache/v; echo '*' > .cache/.gitignore")
    assert changed(snapshots) == []


def test_what_the_user_edits_between_calls_is_not_the_turns(snapshots):
    recorder = turn(snapshots, "echo agent > a; echo agent > both")
    sh("echo user > mine; echo user >> both")
    recorder.before_call()
    sh("echo agent >> both")
    recorder.after_call()
    assert undo_files(snapshots, lambda paths: False).kept == ["both"]
    assert sorted(os.listdir()) == ["both", "mine"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("since", ["echo user > a", "rm a", "chmod +x a"])
def test_a_file_that_the_user_changed_since_needs_a_yes(snapshots, since, overwrite):
    sh("echo old | tee a > b")
    original = state(".")
    turn(snapshots, "echo agent | tee a > b")
    sh(since)
    users = state(".").get("a")
    asked = []
    undo_files(snapshots, lambda paths: asked.append(paths) or overwrite)
    assert asked == [["a"]] and state(".")["b"] == original["b"]
    assert state(".").get("a") == (original["a"] if overwrite else users)


def test_the_only_copy_of_a_file_that_was_moved_in_is_not_deleted_unasked(snapshots):
    sh("echo data/ > .gitignore; mkdir data; echo precious > data/x; echo plain > y; touch -t 202001010000 data/x y")
    turn(snapshots, "mv data/x x; mv y z")
    assert undo_files(snapshots, lambda paths: False).kept == ["x"]
    assert Path("x").exists() and Path("y").exists()


def test_after_a_kill_the_changes_are_found_and_each_needs_a_yes(snapshots):
    TurnRecorder(snapshots).before_call()
    sh("echo half > a")
    turn(snapshots, "echo next > b")
    assert [change.path for change in undo_files(snapshots, never).restored] == ["b"]
    assert undo_files(snapshots, lambda paths: paths == ["a"]).kept == []
    assert os.listdir() == []


def test_nothing_is_written_through_a_link(snapshots, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "new").write_text("not the turn's")
    sh("mkdir sub; echo old > sub/a")
    turn(snapshots, "echo agent | tee sub/a > sub/new")
    sh(f"rm -r sub; ln -s {outside} sub")
    assert undo_files(snapshots, lambda paths: True).failures == {"sub/a": "one of its folders is now a link"}
    assert os.listdir(outside) == ["new"]
    sh("rm sub")
    undo_files(snapshots, lambda paths: True)  # a turn that failed can be tried again
    assert Path("sub/a").read_text() == "old\n"


def test_a_damaged_snapshot_overwrites_nothing(snapshots):
    sh("echo old > a")
    turn(snapshots, "echo new > a")
    for path in snapshots.git_dir.glob("objects/*/*"):
        path.write_bytes(b"")
    assert "damaged" in undo_files(snapshots, never).failures["a"]
    assert Path("a").read_text() == "new\n"


def test_a_later_session_shares_the_contents_and_outlives_the_first(snapshots, monkeypatch):
    monkeypatch.setattr(scan, "CLOCK_TICK_NS", -(10**9))
    sh("echo old > a")
    turn(snapshots, "true")
    second = Snapshots(snapshots.git_dir.parents[1] / "two", Path.cwd())
    turn(second, "rm a")
    assert [path.stat().st_nlink for path in second.git_dir.glob("objects/*/*")] == [2]
    shutil.rmtree(snapshots.git_dir.parent)
    undo_files(Snapshots.latest(second.git_dir.parent), never)
    assert Path("a").read_text() == "old\n"


def test_the_summary_and_a_patch_that_git_applies(snapshots):
    sh("seq 20 > from; seq 3 > edit; echo x > gone; echo '#!' > tool")
    turn(snapshots, "mkdir d; mv from d/to; seq 2 5 > edit; rm gone; echo é > 'n w'", "chmod +x tool")
    changes = snapshots.turns()[1]
    assert diffs.summaries(changes, snapshots.contents) == [
        diffs.FileSummary("d/to", "moved", 0, 0, "from"),
        diffs.FileSummary("edit", "changed", 2, 1),
        diffs.FileSummary("gone", "deleted", 0, 1),
        diffs.FileSummary("n w", "created", 1, 0),
        diffs.FileSummary("tool", "changed"),
    ]
    patch, after = diffs.patch(changes, snapshots.contents), state(".")
    undo_files(snapshots, never)
    subprocess.run(["git", "apply"], input=patch.encode(), check=True)
    assert state(".") == after


def test_a_workspace_over_the_limit_and_a_newer_format_are_refused(snapshots, monkeypatch):
    turn(snapshots, "touch a b c")
    monkeypatch.setattr(scan, "MAX_FILES", 2)
    with pytest.raises(FabricaError, match="over 2 files"):
        TurnRecorder(snapshots).before_call()
    with closing(sqlite3.connect(snapshots.git_dir / "turns.db")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(FabricaError, match="Upgrade"):
        snapshots.turns()


def test_a_restored_file_keeps_its_owner_and_group(snapshots):
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    path = Path("a.txt")
    path.write_text("one")
    os.chown(path, *owner)
    turn(snapshots, "echo two >a.txt")
    undo_files(snapshots, never)
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("one", *owner)
