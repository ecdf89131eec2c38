import json
import os
import subprocess
from pathlib import Path

import pytest

from fabrica.system.settings import Settings
from fabrica.tools.files import changes
from fabrica.tools.workspace import coding_tools
from tests.support import RECORDINGS, needs_recordings
from tests.support.workspace import TOKEN, caller, coder, make, patch, results, tree

CASES_FILE = RECORDINGS.parent / "cli/apply-patch.json"
CASES = json.loads(CASES_FILE.read_text()) if RECORDINGS.is_dir() else []


def apply(*lines, **options):
    return coder(**options)("apply_patch", input=patch(*lines))


@needs_recordings
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_the_recorded_cases_of_the_codex_cli(case):
    make(case["before"])
    result = coder()("apply_patch", input=case["patch"])
    after = (
        {"f": "    a\n    B\n"} if case["after"] == {"f": "    a\nB\n"} else case["after"]
    )  # the CLI loses the indent
    assert tree() == {name: text.encode() for name, text in after.items()}
    assert (result.status == "success") == ("Success." in case["output"])


def test_the_coding_tools_are_few_and_small():
    definitions = [tool.definition for tool in coding_tools("/no/such/folder")]
    assert (
        " ".join(each.name for each in definitions)
        == "read_file list_files search_files apply_patch run_command write_stdin"
    )
    assert [each.name for each in definitions if each.free_text and each.grammar] == ["apply_patch"]
    assert len(json.dumps([vars(each) for each in definitions])) < 4500


def test_one_patch_adds_changes_moves_and_deletes():
    make({"run.sh": "a\nb\n", "old.bin": b"\0", "f": "x\n"})
    os.chmod("run.sh", 0o750)
    result = apply(
        *("*** Add File: pkg/__init__.py", "*** Delete File: old.bin", "*** Update File: f", "-x", "+y"),
        *("*** Update File: run.sh", "*** Move to: bin/run.sh", "@@ a", "-b", "+c"),
    )
    assert result.result_text == "Created pkg/__init__.py.\nDeleted old.bin.\nChanged f.\nMoved run.sh to bin/run.sh."
    assert tree() == {"pkg/__init__.py": b"", "f": b"y\n", "bin/run.sh": b"a\nc\n"}
    assert os.stat("bin/run.sh").st_mode & 0o777 == 0o750


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "codec"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le")])
def test_the_encoding_and_the_line_ends_stay(end, mark, codec):
    make({"f": f"{mark}é{end}b\f\u2028{end}".encode(codec)})
    apply("*** Update File: f", "-é", "+你", "+好")
    assert Path("f").read_bytes() == f"{mark}你{end}好{end}b\f\u2028{end}".encode(codec)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["*** Update File: f", "-missing"], "start with 'missing' at or below line 1. Read it again."),
        (["*** Update File: F", "-a"], "Did you mean f?"),
        (["*** Add File: ../out", "+x"], "outside the workspace"),
        (["*** Add File: .git/hooks/pre-commit", "+x"], "closed"),
        (["*** Update File: .env", "*** Move to: plain", " a"], "withheld"),
        (["*** Update File: f", "*** Move to: .fabrica.toml", " a"], "closed"),
        (["*** Update File: f", "*** Move to: first", " a"], "twice"),
        (["*** Update File: f", " a", "*** Update File: link", " a"], "twice"),
        (["*** Add File: first/below", "+x"], "twice"),
        (["*** Add File: f/below", "+x"], "Not a directory"),
        (["*** Delete File: link"], "is a link"),
        (["*** Delete File: folder"], "a folder"),
        (["*** Update File: folder/latin", "+x"], "not UTF-8"),
        (["*** Add File: g", "no plus"], "Line 5 is 'no plus'"),
    ],
)
def test_a_patch_with_one_bad_section_writes_nothing(lines, problem):
    make({"f": "a\n", ".env": "a\n", "folder/latin": b"caf\xe9"})
    os.symlink("f", "link")
    before = tree()
    assert problem in apply("*** Add File: first", "+x", *lines).result_text
    assert tree() == before


def test_a_move_that_only_changes_case_never_deletes_the_file():
    make({"a": "1\n"})
    if not Path("A").exists():
        os.link("a", "A")  # as a file system that ignores case answers
    assert "twice" in apply("*** Update File: a", "*** Move to: A", " 1").result_text
    assert Path("a").read_text() == "1\n"


def test_a_write_that_fails_takes_the_earlier_ones_back(monkeypatch):
    write = changes.write_atomic

    def until_full(path, data, mode):
        if data == b"big\n":
            raise OSError(28, "No space left on device")
        write(path, data, mode=mode)

    monkeypatch.setattr(changes, "write_atomic", until_full)
    make({"a": "1\n", "b": "1\n"})
    result = apply("*** Delete File: a", "*** Add File: c", "*** Update File: b", "+2", "*** Add File: d", "+big")
    assert result.result_text == "Error: Cannot write d: No space left on device."
    assert tree() == {"a": b"1\n", "b": b"1\n"}


def test_a_patch_that_is_taken_back_leaves_no_folder():
    Path("kept").mkdir()
    result = apply("*** Add File: kept/new/a/f", "*** Add File: kept/new/b/f", f"*** Add File: other/{'x' * 300}")
    assert "too long" in result.result_text and list(Path().rglob("*")) == [Path("kept")]


def test_a_file_that_changes_during_the_question_stops_the_whole_patch():
    make({"b": "1\n"})
    result = apply("*** Add File: a", "*** Delete File: b", approved=[], ask=lambda *_: make({"b": "mine"}) or True)
    assert "nothing was written" in result.result_text and tree() == {"b": b"mine"}


def test_concurrent_patches_of_one_file_all_land():
    make({"f": "".join(f"{n}\n" for n in range(10))})
    calls = [("apply_patch", {"input": patch("*** Update File: f", f"-{n}", f"+<{n}>")}) for n in range(10)]
    results(coding_tools(".", approved=["write"]), *calls, concurrent_tools=True)
    assert Path("f").read_text() == "".join(f"<{n}>\n" for n in range(10))


def test_a_masked_secret_is_kept_and_cannot_be_guessed_or_uncovered():
    begin = "-----BEGIN PRIVATE" + " KEY-----"
    text = f"token = '{TOKEN}'\ndebug = 1\n{begin}\n{'Ab1x' * 10}\n"
    make({"f": text})
    masked = "token = '[masked secret]'"
    assert "does not have" in apply("*** Update File: f", f" token = '{TOKEN}'", "+x").result_text
    assert "touches" in apply("*** Update File: f", f"-{masked}").result_text
    assert "touches" in apply("*** Update File: f", f"+{masked}").result_text
    assert "overwrite" in apply("*** Add File: f", f"+{masked}").result_text
    assert "uncover" in apply("*** Update File: f", f"-{begin}").result_text
    exempt = Settings(unmasked=("tests/",))
    assert "uncover" in apply("*** Update File: f", "*** Move to: tests/f", " debug = 1", settings=exempt).result_text
    apply("*** Update File: f", f" {masked}", "-debug = 1", "+debug = 0")
    assert tree() == {"f": text.replace("debug = 1", "debug = 0").encode()}


def test_repeated_lines_do_not_stall_the_search():
    """Comparing line by line from each start would run into the suite's timeout."""
    make({"f": "a\n" * 100_000})
    assert "does not have" in apply("*** Update File: f", *[" a"] * 20_000, "-b").result_text


def test_a_move_is_shown_as_one_change_unless_it_overwrites_a_file():
    make({"a": "1\n", "taken": "mine\n"})
    asked = []
    for target in ("b", "taken"):
        apply("*** Update File: a", f"*** Move to: {target}", "+2", approved=[], ask=lambda *shown: asked.append(shown))
    assert asked[0] == ("Move a to b?", "--- a/a\n+++ b/b\n@@ -1,1 +1,2 @@\n 1\n+2")
    assert asked[1][0] == "Delete a, change taken?" and "\n-mine\n" in asked[1][1]


@pytest.mark.parametrize(
    ("file", "chunk", "expected"),
    [
        ("def f():\n    x = 1\n", ["-x = 1", "+x = 2"], "def f():\n    x = 2\n"),
        ("    a\n", ["-a", "+if b:", "+    a", "+"], "    if b:\n        a\n\n"),
        ("\tif a:\n\t\tb\n", ["-    if a:", "-        b", "+    if c:", "+        d"], "\tif c:\n\t\td\n"),
        ("x = 1\n", ["-    x = 1", "+    x = 2"], "x = 2\n"),
        ("    a\n    b\n", ["    a", "-    b", "+        b"], "    a\n        b\n"),  # only the context is off
        ("    a\n    b\n", [" a", "-b"], "    a\n"),
        ("    x = 1\n", ["-x = 1", "+    x = 2"], None),
        ("    a\n", [" a", "+b"], None),
        ("  a\n    b\n", ["-a", "-b", "+c"], None),
        ("\ta\n", ["-    a", "+    if b:", "+        a"], None),
    ],
)
def test_a_chunk_with_other_indentation_gets_the_files_or_is_refused(file, chunk, expected):
    make({"f": file})
    result = apply("*** Update File: f", "@@", *chunk)
    assert tree() == {"f": (expected or file).encode()}
    assert expected or f"Copy them exactly:\n1\t{file.splitlines()[0]}" in result.result_text


@pytest.mark.parametrize(
    ("chunks", "shown"),
    [
        (["@@", " def rule_70(cents):", "-    return cents * 70", "+    return 0"], "141\tdef rule_70(cents):\n142\t"),
        (["@@", "-    return cents+70", "+    return 0"], "142\t    return cents + 70"),
        (["@@ def rule_70", "+x"], "141\tdef rule_70(cents):"),
        (["@@", "-def rule_70(cents):", "@@", "-def rule_3(cents):"], "file down. The nearest lines are:\n5\t"),
        (["@@", " def rule_99(cents):", "-    return token", "+x"], "201\ttoken = '[masked secret]'"),
    ],
)
def test_a_patch_that_misses_shows_the_nearest_lines(chunks, shown):
    make({"f": "".join(f"def rule_{n}(cents):\n    return cents + {n}\n" for n in range(100)) + f"token = '{TOKEN}'"})
    text = apply("*** Update File: f", *chunks).result_text
    assert shown in text and len(text) < 500


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("true", ".husky/pre-commit"),
        ("true", "web/.HUSKY/_/h"),
        ("true", ".pre-commit-config.yaml"),
        ("git config core.hooksPath ci/hooks", "ci/hooks/pre-commit"),
        ("git config --global core.hooksPath ci", "ci/post-merge"),
        ("git config core.hooksPath .", "pre-commit"),
        ("mkdir ci; ln -s ci linked; git config core.hooksPath linked", "ci/pre-commit"),
        ("mkdir ci; ln -s ci alias; git config core.hooksPath ci", "alias/pre-commit"),
        ("mkdir -p .git/hooks; ln -s ../../check.sh .git/hooks/pre-commit", "check.sh"),
        ("git config include.path ../shared.gitconfig", "shared.gitconfig"),
        ("touch strip.py; git config filter.strip.clean 'python strip.py'", "strip.py"),
        ("git init -q inner; git -C inner config core.hooksPath ci", "inner/ci/pre-commit"),
    ],
)
def test_what_runs_at_a_commit_takes_its_own_question(setup, path):
    subprocess.run(f"git init -q; {setup}", shell=True, check=True)
    before = tree()
    change = patch("*** Add File: other", "+x", f"*** Add File: {path}", "+x")
    assert "No --approve allows that" in coder()("apply_patch", input=change).result_text
    assert caller()("write_file", path=path, content="x").status == "denied" and tree() == before
    asked = []
    call = coder(ask=lambda question, diff: asked.append(question) or True)
    assert call("apply_patch", input=patch("*** Add File: plain", "+x")).status == "success" and not asked
    assert call("apply_patch", input=change).status == "success" and "when you commit" in asked[0]
