"""Which files undo can take back, and how it names those that it cannot."""

import os
import tempfile
from pathlib import Path

import pytest

from fabrica.coding.undo import coverage, scan
from fabrica.sessions.store import Store
from fabrica.system.sandbox.enclosure import enclosures_folder
from tests.support.trees import state
from tests.support.turns import Turn, changed, never, sh, text, turn, undo
from tests.support.workspace import commit_all, make


def kept_bytes():
    git_dirs = Store().shared_folder.parent.glob("*/*.git")
    return b"".join(sh(f"git --git-dir={each} cat-file --batch-all-objects --batch") for each in git_dirs)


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


def test_a_secret_that_the_user_opens_to_commands_is_covered(home, monkeypatch):
    monkeypatch.setattr(scan, "CLOCK_TICK_NS", -(10**9))
    sh("echo OPEN > .env.test; echo CLOSED > .env")
    turn("true")
    make({home / ".config/fabrica/config.toml": f'sandbox_paths = ["{Path.cwd()}/.env.test"]'})
    assert changed(turn("rm .env.test")) == undo().restored == [".env.test"]
    assert text(".env.test") == "OPEN\n" and b"CLOSED" not in kept_bytes()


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
