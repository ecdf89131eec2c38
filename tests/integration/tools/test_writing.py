import os
import random
import subprocess
from pathlib import Path

import pytest

from fabrica.core.errors import ToolError
from fabrica.testing import Reply
from fabrica.tools import workspace_tools
from fabrica.tools.files.document import Document
from tests.support.workspace import TOKEN, caller, make, results


@pytest.fixture
def call():
    return caller()


def test_creating_and_replacing(call):
    assert call("write_file", path="a/b/run.sh", content="one\r\n").result_text == "Created a/b/run.sh."
    os.chmod("a/b/run.sh", 0o750)
    os.symlink("a/b/run.sh", "link")
    assert call("write_file", path="link", content="two\nthree\n").result_text == "Changed a/b/run.sh."
    assert Path("link").is_symlink() and Path("link").read_bytes() == b"two\r\nthree\r\n"
    assert os.stat("link").st_mode & 0o777 == 0o750
    assert os.listdir("a/b") == ["run.sh"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "codec"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be")])
def test_an_edit_keeps_the_encoding_and_line_ends(call, end, mark, codec):
    make({"f": f"{mark}é{end}b{end}c{end}d".encode(codec)})
    call("edit_file", path="f", old_text="b\nc", new_text="你\n\\1\n好")
    assert Path("f").read_bytes() == f"{mark}é{end}你{end}\\1{end}好{end}d".encode(codec)


def test_mixed_line_ends_outside_an_edit_stay(call):
    make({"f": "a\r\nx\nb\r\nx\r\n"})
    call("edit_file", path="f", old_text="x", new_text="y\nz", replace_all=True)
    assert Path("f").read_bytes() == b"a\r\ny\r\nz\nb\r\ny\r\nz\r\n"


def test_a_refused_edit_changes_nothing(call):
    files = {"f": b"aaa b b", "latin": b"caf\xe9 b", "locked": b"b"}
    make(files)
    os.chmod("locked", 0o444)
    for path, old, problem in [
        ("f", "c", "is not in f"),
        ("f", "b", "occurs 2 times"),
        ("f", "aa", "occurs 2 times"),
        ("f", "", "Invalid arguments"),
        ("latin", "b", "not UTF-8"),
        ("locked", "b", "read-only"),
        ("absent", "b", "does not exist"),
        ("f/below", "b", "Not a directory"),
    ]:
        assert problem in call("edit_file", path=path, old_text=old, new_text="z").result_text
    assert {name: Path(name).read_bytes() for name in os.listdir()} == files


def test_a_full_disk_loses_nothing(call, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    make({"f": "old"})
    monkeypatch.setattr(os, "fsync", full)
    assert call("write_file", path="f", content="new").result_text == "Error: Cannot write f: No space left on device."
    assert (os.listdir(), Path("f").read_text()) == (["f"], "old")


def test_closed_paths(call, tmp_path, monkeypatch):
    make({".git": "gitdir: store\n", "store/config": "", "shared.toml": ""})
    monkeypatch.setenv("CODEX_HOME", os.path.abspath("login"))
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("settings"))
    for name, target in {"out": tmp_path, "dangling": tmp_path / "f", ".fabrica.toml": "shared.toml"}.items():
        os.symlink(target, name)
    before = sorted(os.listdir())
    for path in (
        *(".git", "store/config", "sub/.git/hooks/pre-commit", "sub/.GIT/config", "sub/../.codex/hooks.json"),
        *(".fabrica.toml", "shared.toml", "sub/.fabrica.toml", "login/config.toml", "settings/fabrica/config.toml"),
        *("out/f", "dangling", os.path.relpath(tmp_path / "f"), ".env"),
    ):
        assert call("write_file", path=path, content="x").status == "denied", path
    assert (sorted(os.listdir()), os.listdir(tmp_path)) == (before, [])


def test_a_masked_secret_is_not_lost_guessed_or_uncovered(call):
    text = f"debug = 1\ntoken = '{TOKEN}'\n"
    make({"f": text})
    right, wrong = (call("edit_file", path="f", old_text=guess, new_text="").result_text for guess in ("'ghp", "'xyz"))
    assert right == wrong
    assert "uncover" in call("edit_file", path="f", old_text="token = '", new_text="x").result_text
    assert "touches" in call("edit_file", path="f", old_text="'[masked secret]'", new_text="x").result_text
    assert "overwrite" in call("write_file", path="f", content="token = '[masked secret]'\n").result_text
    call("edit_file", path="f", old_text="debug = 1", new_text="debug = 0")
    assert Path("f").read_text() == text.replace("debug = 1", "debug = 0")


@pytest.mark.parametrize("answer", [True, False, "yes"])
def test_the_diff_is_shown_first_and_only_true_is_yes(answer):
    asked = []

    async def ask(question, preview):
        asked.append((question, preview, Path("f").read_text()))
        return answer

    make({"f": "a\nb\n"})
    result = caller(approved=["shell"], ask=ask)("edit_file", path="f", old_text="b\n", new_text="\x1b[2Kc")
    diff = "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+\\x1b[2Kc\n\\ No newline at end of file"
    assert asked == [("Change f?", diff, "a\nb\n")]
    assert (result.status, Path("f").read_text()) == (
        ("success", "a\n\x1b[2Kc") if answer is True else ("denied", "a\nb\n")
    )


async def test_with_nobody_to_ask_the_answer_is_no_also_without_confirm():
    result = caller(approved=["shell"])("write_file", path="sub/f", content="x")
    assert result.status == "denied" and "--approve write" in result.result_text
    write_file, _ = workspace_tools(".", read=False, write=True, ask=lambda *_: False)
    with pytest.raises(ToolError, match="denied"):
        await write_file.handler({"path": "sub/f", "content": "x"})
    assert not os.listdir()


@pytest.mark.parametrize("meanwhile", ["edited", "created", "redirected"])
def test_what_changes_during_the_question_is_not_overwritten(meanwhile):
    def ask(*_):
        if meanwhile == "redirected":
            os.symlink("other", "sub")
        else:
            make({"sub/f": "the user's"})
        return True

    make({"other/g": "", **({"sub/f": "old"} if meanwhile == "edited" else {})})
    assert "nothing was written" in caller(approved=[], ask=ask)("write_file", path="sub/f", content="x").result_text
    assert os.listdir("other") == ["g"]
    assert meanwhile == "redirected" or Path("sub/f").read_text() == "the user's"


def test_concurrent_edits_of_one_file_all_land():
    make({"f": "".join(f"<{n}>" for n in range(20))})
    calls = [("edit_file", {"path": "f", "old_text": f"<{n}>", "new_text": f"{n},"}) for n in range(20)]
    results(workspace_tools(".", write=True, approved=["write"]), *calls, concurrent_tools=True)
    assert Path("f").read_text() == "".join(f"{n}," for n in range(20))


def test_a_long_insertion_does_not_swell_the_rest_of_the_diff():
    old = [f"{n}\n" for n in range(5000)]
    new = [*old[:10], *["new\n"] * 700, *old[10:4000], *old[4001:]]
    lines = Document("".join(old)).diff("".join(new)).split("\n")
    assert [line for line in lines if line[0] in "+-"] == ["+new"] * 700 + ["-4000"]


def test_git_applies_each_diff_to_give_what_is_written():
    chance, patch, expected = random.Random(3), "", {}
    for case in range(150):
        old = [f"{chance.choice('abc') if case % 2 else n}\n" for n in range(chance.choice([0, 3, 40, 40]))]
        old = [f"{n}\n" for n in range(6000)] if case == 0 else old
        new = list(old)
        for at in (10, 5990) if case == 0 else chance.choices(range(41), k=chance.randint(1, 3)):
            new[at : at + chance.randint(0, 2)] = chance.choices(["a\n", "\n", "-- x\n"], k=chance.randint(1, 2))
        before, after = ("".join(lines)[: chance.choice([None, -1])] for lines in (old, new))
        if before != after:
            make({str(case): before})
            patch += f"--- a/{case}\n+++ b/{case}\n{Document(before).diff(after)}\n"
            expected[str(case)] = after
    assert patch.index("--- a/1\n") < 300  # two small hunks, far apart in a long file
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
    assert {name: Path(name).read_text() for name in expected} == expected


@pytest.mark.parametrize("flags", [[], ["--approve", "write"]])
def test_the_command_line_writes_only_with_a_grant(cli, backend, flags):
    make({"project/.keep": ""})
    backend.script(Reply.call("write_file", path="f", content="x"), "done")
    assert cli("run", "--tools", "write", "--workspace", "project", *flags, "go").exit_code == 0
    assert Path("project/f").exists() == bool(flags)
    assert [tool["name"] for tool in backend.requests[0].json["tools"]] == ["write_file", "edit_file"]


def test_an_edit_cannot_trade_one_masked_secret_for_another(call):
    make({"f": "API_KEY = 'vq83LmzT0p4x'\n"})
    result = call("edit_file", path="f", old_text="API_KEY", new_text="token = 'zz19QrtB7k2w'\nname")
    assert "uncover" in result.result_text


def test_an_edit_goes_the_same_way_whether_or_not_a_secret_holds_its_text(call):
    text = "# {0}\r\nAPI_KEY = 'vq83LmzT0p4x'  # {0}\r\nnote = '{0}'\r\n"
    for guess in ("vq83", "vq84"):
        make({"f": text.format(guess)})
        assert call("edit_file", path="f", old_text=guess, new_text="new", replace_all=True).status == "success"
        assert Path("f").read_bytes() == text.format("new").encode()
