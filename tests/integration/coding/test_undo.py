"""Undo and redo, with real files and Git. A shell stands in for the sandbox; test_undo_turns.py runs the agent."""

import asyncio
import os
import random
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from fabrica.coding.undo import coverage, diffs, scan, storage
from fabrica.coding.undo.history import UndoHistory
from fabrica.coding.undo.recorder import TurnRecorder
from fabrica.coding.undo.restore import Swap
from fabrica.coding.undo.storage import Storage
from fabrica.core.errors import FabricaError
from fabrica.core.recording import Write
from fabrica.sessions import Session
from fabrica.sessions.folders import size_of
from fabrica.sessions.store import Store
from fabrica.system.sandbox.enclosure import enclosures_folder
from tests.support import wait_until
from tests.support.trees import change_something, state
from tests.support.workspace import commit_all


def sh(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True).stdout


def wait_for_the_file_clock():
    """The kernel dates files by a coarse clock, which lags. Wait until it has passed this moment."""
    now = time.time_ns()
    with tempfile.TemporaryFile(dir=Path.home()) as file:
        wait_until(lambda: os.utime(file.fileno()) or os.stat(file.fileno()).st_mtime_ns > now)


class Turn:
    def __init__(self, session="s", root="."):
        self.history = UndoHistory(Session(session), Path(root))
        self.mark = self.history.mark()
        self.recorder = TurnRecorder(Storage(Session(session), Path(root), None))
        self.recorder.begin()

    def run(self, work, confined=True):
        async def watched():
            async with self.recorder.watching([self.history.root], confined=confined):
                wait_for_the_file_clock()
                await asyncio.to_thread(work if callable(work) else lambda: sh(work))

        asyncio.run(watched())
        return self

    def patch(self, path, text):
        with self.recorder.writing([Write(Path(path).resolve(), text.encode(), None)]):
            Path(path).write_text(text)
        return self

    def end(self):
        self.recorder.end()
        return self.history.summary(self.mark)


def turn(work, **options):
    return Turn().run(work, **options).end()


def undo(confirm=None, session="s"):
    return asyncio.run(UndoHistory.latest(Session(session)).undo(confirm))


def redo(*paths):
    return asyncio.run(UndoHistory.latest(Session("s")).redo(paths))


def never(paths):
    raise AssertionError(f"asked about {paths}")


def changed(summary):
    return [file.path for file in summary.files]


def text(path):
    return Path(path).read_text()


def kept_bytes():
    git_dirs = Store().shared_folder.parent.glob("*/*.git")
    return b"".join(sh(f"git --git-dir={each} cat-file --batch-all-objects --batch") for each in git_dirs)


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


def test_ignored_files_are_covered_and_tracked_ones_of_any_size_in_any_folder(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    sh("mkdir -p build data/build node_modules/x; seq 900000 > big.csv")
    sh("echo k | tee build/keep node_modules/x/fix t.pem")
    commit_all()
    sh("printf 'data\\nbuild\\n*.log\\n' > .gitignore; echo mine | tee data/a data/build/b a.log")
    before = state(".")
    summary = turn("rm -r data a.log t.pem; : > big.csv; : > build/keep; : > node_modules/x/fix")
    assert len(summary.files) == 7 and summary.lost == []
    undo()
    assert state(".") == before


def test_a_file_is_covered_as_soon_as_it_is_tracked(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(scan, "CLOCK_TICK_NS", -(10**9))
    sh("git init -q; mkdir sub; seq 99 > sub/big")
    assert not turn("git add sub/big")
    assert changed(turn(": > sub/big")) == ["sub/big"]


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("echo more >> huge", "huge"),
        ("rm huge", "huge"),
        ("seq 99 > new", "new"),
        ("rm -r node_modules", "node_modules/"),
        ("echo changed > node_modules/a/b/index.js", "node_modules/"),
        ("rm build/deep/out", "build/"),
        ("touch env/lib/new", "env/"),
        ("rm many/1", "many/"),
        ("rm -rf nested/.git", "nested/.git/"),
        ("echo more >> .env", ".env"),
    ],
)
def test_what_cannot_be_taken_back_is_named_twice_and_no_turn_is_skipped(monkeypatch, command, lost):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(coverage, "MAX_IGNORED_FILES", 3)
    sh("""
        printf 'build\\nmany\\n' > .gitignore; mkdir -p node_modules/a/b build/deep env/lib many nested/.git
        seq 99 > huge
        touch node_modules/a/b/index.js build/deep/out env/pyvenv.cfg many/1 many/2 many/3 many/4 .env
    """)
    assert turn("echo 1 > earlier").lost == []
    summary = turn(command)
    assert (summary.files, summary.lost) == ([], [lost])
    undone = undo(never)
    assert (undone.files, undone.lost) == ([], [lost]) and Path("earlier").exists()
    assert undo().removed == ["earlier"]


def test_past_the_limit_on_bytes_the_small_files_are_still_kept(monkeypatch):
    monkeypatch.setattr(scan, "MAX_NEW_BYTES", 100)
    sh("seq 99 > large; echo x > small")
    summary = turn("rm large small")
    assert (changed(summary), summary.lost) == (["small"], ["large"])


def test_past_the_limit_on_files_patches_are_still_covered_and_commands_are_named(monkeypatch, caplog):
    monkeypatch.setattr(scan, "MAX_FILES", 1)
    sh("echo old | tee a > b")
    summary = Turn().run("rm b").run("true").patch("a", "new").end()
    assert (changed(summary), summary.lost, caplog.text.count("over 1 files")) == (["a"], ["./"], 1)
    assert undo().lost == ["./"] and text("a") == "old\n"


def test_secrets_are_copied_only_for_a_command_that_can_reach_them_and_logins_never(monkeypatch):
    monkeypatch.setattr(scan, "CLOCK_TICK_NS", -(10**9))
    monkeypatch.setenv("CODEX_HOME", str(Path("codex").absolute()))
    sh("""
        echo 'exclude = ["private/"]' > .fabrica.toml; mkdir private codex
        echo SECRET | tee .env private/notes; echo LOGIN > codex/auth.json
    """)
    turn("echo plain > a")
    assert b"plain" in kept_bytes() and b"SECRET" not in kept_bytes()
    assert changed(turn("rm -r .env private", confined=False)) == [".env", "private/notes"]
    assert Turn().history.diff() == "[.env changed, and is withheld.]\n[private/notes changed, and is withheld.]\n"
    undo()
    assert text(".env") == text("private/notes") == "SECRET\n" and b"LOGIN" not in kept_bytes()
    assert Store().shared_folder.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("before", "after"), [("build", "other"), ("other", "build")])
def test_an_edit_to_gitignore_creates_and_deletes_nothing(before, after):
    sh(f"mkdir -p build/more; echo mine > build/more/file; echo {before} > .gitignore")
    expected = state(".")
    assert changed(turn(f"echo {after} > .gitignore")) == [".gitignore"]
    undo()
    assert state(".") == expected


@pytest.fixture
def as_ordinary_user(monkeypatch):
    """Root may enter and write any folder, so the owner's permissions are asked instead."""
    monkeypatch.setattr(os, "access", lambda path, mode: os.stat(path).st_mode >> 6 & mode == mode)


def test_a_file_in_a_read_only_folder_is_put_back(as_ordinary_user, monkeypatch):
    def replace(source, target):
        assert os.access(target.parent, os.W_OK)
        os.replace(source, target)

    sh("mkdir locked; echo mine > locked/file; chmod 555 locked")
    expected = state(".")
    turn("echo agent > locked/file")
    monkeypatch.setattr(Path, "replace", replace)
    assert undo().restored == ["locked/file"] and state(".") == expected


def test_a_folder_that_a_command_has_closed_is_named(as_ordinary_user):
    sh("mkdir docs; echo mine > docs/file")
    assert turn("echo agent > docs/file; chmod 0 docs").lost == undo().lost == ["docs/"]


def test_a_link_with_a_secrets_name_is_covered(home):
    sh(f"echo SECRET > {home}/shared; ln -s {home}/shared .env")
    assert changed(turn("rm .env")) == undo().restored == [".env"]
    assert text(".env") == "SECRET\n" and b"SECRET" not in kept_bytes()


def test_the_sandboxs_own_files_are_no_change(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    assert not turn(f"mkdir {enclosures_folder()}; touch {enclosures_folder()}/file")


def test_a_cache_is_no_change():
    sh("mkdir -p node_modules/a")
    assert not turn("mkdir -p .pytest_cache/v __pycache__ node_modules/a/.cache; touch __pycache__/a.pyc")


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
