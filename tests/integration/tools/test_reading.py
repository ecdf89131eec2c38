import os
import random
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from fabrica.core.errors import InputError
from fabrica.system.secret_paths import note_login_file
from fabrica.system.secrets import MASK, mask_secrets
from fabrica.system.settings import Settings
from fabrica.testing import Reply
from fabrica.tools import workspace_tools
from fabrica.tools.files import reading
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.lines import Lines
from fabrica.tools.files.needles import file_filter, needles, without_leading_repeat
from fabrica.tools.files.walk import Walk
from tests.support.workspace import TOKEN, caller, make, tree


@pytest.fixture
def call():
    return caller()


def test_only_read_is_on_by_default_and_constructing_touches_nothing():
    names = [tool.definition.name for tool in workspace_tools("/no/such/folder")]
    assert names == ["read_file", "list_files", "search_files"]
    assert "is not a folder" in caller("/no/such/folder")("list_files").result_text
    for options in ({"approved": "write"}, {"approved": ["wirte"]}, {"exclude": "*.csv"}):
        with pytest.raises(InputError):
            workspace_tools(".", **options)


def test_a_range_says_how_to_go_on(call):
    make({"f": "".join(f"line {n}\n" for n in range(1, 11)), "empty": "", "wide": ("x" * 4000 + "\n") * 100})
    assert call("read_file", path="f", start_line=3, max_lines=2).result_text == (
        "3\tline 3\n4\tline 4\n[the file has 10 lines; go on with start_line=5]"
    )
    assert call("read_file", path=os.path.abspath("f"), start_line=10).result_text == "10\tline 10"
    assert "only 10 lines" in call("read_file", path="f", start_line=11).result_text
    assert call("read_file", path="empty").result_text == "[the file is empty]"
    assert call("read_file", path="wide").result_text.endswith("start_line=16]")


def test_a_file_reads_and_is_found_the_same_however_it_was_saved(call):
    saved = {
        f"{at}-{encoding}": f"grüß{end}word 你好{end}".encode(encoding)
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")
        for at, end in enumerate(("\n", "\r\n", "\r"))
    }
    make(saved)
    assert {call("read_file", path=name).result_text for name in saved} == {"1\tgrüß\n2\tword 你好"}
    assert call("search_files", pattern="word").result_text.split("\n") == [f"{n}:2:word 你好" for n in sorted(saved)]


def test_what_is_not_text(call):
    make({"a.png": b"\x89PNG\r\n\x1a\n\0", "a.bin": b"\0\1", "folder/latin": b"caf\xe9", "huge": ""})
    os.mkfifo("pipe")
    os.truncate("huge", 2**26)
    assert call("read_file", path="a.png").images[0].startswith("data:image/png")
    assert call("read_file", path="folder/latin").result_text == "1\tcaf\ufffd"
    problems = {"a.bin": "binary", "pipe": "not a file", "folder": "a folder", "huge": "32 MiB", "no": "No such file"}
    for path, problem in problems.items():
        assert problem in call("read_file", path=path).result_text
    found = call("search_files", pattern="CAF", ignore_case=True).result_text
    assert found == "folder/latin:1:caf\ufffd\n[2 skipped as unreadable or over 32 MiB]"


def test_nothing_outside_is_reached(tmp_path, call):
    (tmp_path / "note").write_text("private")
    make({"real/f": "inside"})
    for name, target in {"file": tmp_path / "note", "folder": tmp_path, "alias": "real/f", "real/loop": ".."}.items():
        os.symlink(target, name)
    for path in (str(tmp_path / "note"), os.path.relpath(tmp_path / "note"), "file", "folder/note", "folder/absent"):
        assert call("read_file", path=path).status == call("list_files", path=path).status == "denied"
    assert call("search_files", pattern="private", path="folder").status == "denied"
    assert call("read_file", path="a\0b").status == "invalid_arguments"
    assert call("list_files").result_text.startswith("alias\nreal/f\nreal/loop/\n[2 withheld")
    assert call("search_files", pattern="private|inside").result_text.startswith("alias:1:inside\nreal/f:1:inside\n[")


def test_a_folder_that_becomes_a_link_after_the_check_is_not_followed(tmp_path):
    make({"sub/f": "inside", tmp_path / "f": "private"})
    workspace = Workspace(os.getcwd(), Settings())
    folder, relative = workspace.resolve("sub/f")
    os.rename("sub", "old")
    os.symlink(tmp_path, "sub")
    with pytest.raises(NotADirectoryError):
        folder.read(relative)


def test_secrets_are_withheld_and_masked(monkeypatch):
    hidden = (".env", "deploy/id_rsa", "data/people.csv", ".git/config", "login/notes")
    make({**dict.fromkeys(hidden, "private"), "app.py": f"x = 1\nkey = '{TOKEN}'\n"})
    os.symlink(".env", "innocent")
    monkeypatch.setenv("CODEX_HOME", os.path.abspath("login"))
    call = caller(exclude=["data/"])
    assert {call("read_file", path=path).status for path in (*hidden, "innocent")} == {"denied"}
    assert call("list_files").result_text.startswith("app.py\n[5 withheld")
    assert call("read_file", path="app.py").result_text == "1\tx = 1\n2\tkey = '[masked secret]'"
    assert call("search_files", pattern="private|key").result_text.startswith("app.py:2:key = '[masked secret]'\n[")
    assert call("search_files", pattern=TOKEN[:8]).result_text.startswith("[no matches]")


def test_an_exclusion_holds_in_a_workspace_below_it():
    make({"app/data/people.csv": "private"})
    call = caller("app", exclude=["/app/data/"])
    assert call("read_file", path="data/people.csv").status == "denied"
    assert call("search_files", pattern="private").result_text.startswith("[no matches]")


def test_odd_file_names_reach_the_backend(cli, backend):
    make({os.fsdecode(b"caf\xe9"): "x", "-n ü": "x"})
    backend.script(Reply(calls=[("list_files", {}), ("search_files", {"pattern": "x"})]), "done")
    assert cli("run", "--tools", "read", "go").exit_code == 0
    listed, found = backend.requests[1].tool_outputs
    assert listed.startswith("-n ü\ncaf") and found.count(":1:x") == 2


def test_listing_by_glob_and_depth(call):
    make(dict.fromkeys(("a.py", "b.ts", "src/c.py", "src/deep/d.tsx", "src/deep/test_e.py"), ""))

    def listed(**arguments):
        return call("list_files", **arguments).result_text.split("\n")

    assert listed(depth=1) == ["a.py", "b.ts", "src/"]
    assert listed(glob="*.{ts,tsx}") == ["b.ts", "src/deep/d.tsx"]
    assert listed(glob="src/**/test_*") == listed(path="src", glob="deep/*.py") == ["src/deep/test_e.py"]
    assert listed(glob="./src/*") == ["src/c.py"]
    assert listed(glob="*a" * 500 + "b") == ["[no files]"]
    assert "alternatives" in listed(glob="{a,b}" * 30)[0]


def test_long_results_are_cut_and_say_so(call):
    make({"long": "x" * 9000 + "needle" + "y" * 9000, **{f"many/{n}": "needle" for n in range(1001)}})
    assert call("list_files").result_text.endswith("[stopped at 1000 files; narrow it with path, glob or depth]")
    first, *rest, note = call("search_files", pattern="needle").result_text.split("\n")
    assert "xneedley" in first and len(first) < 300
    assert (len(rest), note) == (199, "[stopped at 200 matches; narrow the search]")


def test_a_pattern_cannot_hang_a_search(call, monkeypatch):
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 1)  # time for the first file, also on a busy machine
    make({"1": "aa", "2": "a" * 80 + "!"})
    assert call("search_files", pattern="(a+)+$").result_text.startswith("1:1:aa\n[The search stopped after 1 s")
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 0.05)
    assert call("search_files", pattern="(a+)+$", path="2").status == "timeout"
    assert call("search_files", pattern="(").status == "invalid_arguments"


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_shortcut_past_files_loses_no_match():
    assert needles(re.compile(r"^def run\(\w+|\bcolou?r")) == [["def run(", "colo"]]
    assert needles(re.compile(r"(NEEDLE|PIN)_42")) == [["NEEDLE", "PIN"], ["_42"]]
    assert without_leading_repeat(re.compile(r"(?i)\w+\d")) == re.compile(r"\w\d", re.IGNORECASE)
    chance = random.Random(5)
    pieces = [*"xxxyyz|?*+().^[]", r"\.", r"\|", r"\b", r"\w", "{0}", "{0,2}", "(?#)", "(?!", "(?:", "\\\\"]
    pieces += [
        "(",
        ")",
        ")",
        "(?i)",
        "X",
        r"\x78",
        r"\1",
        "(?<=",
        "(?P<n>",
        "[^]x]",
        "{",
        "}",
        "{,}",
        "(?i:",
        "(?x)",
        " ",
    ]
    texts = ["".join(chance.choices("xyzX.|\\{] ", k=chance.randint(0, 5))) for _ in range(60)]
    for _ in range(20_000):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 7)))
        with suppress(re.error):
            regex = re.compile(pattern)
            choices = needles(regex)
            if (quick := without_leading_repeat(regex)) is not regex:
                assert all(map(quick.search, filter(regex.search, texts))), pattern
            for text in filter(regex.search, texts if choices else ()):
                text = text.lower() if regex.flags & re.IGNORECASE else text
                assert all(any(needle in text for needle in choice) for choice in choices), pattern


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_filter_of_files_loses_no_match_whatever_a_mask_stands_for():
    chance = random.Random(6)
    pieces = [*"xst =|?*+().^$", r"\b", r"\B", r"\w", r"\s", r"\S", r"\]", r"\Z", "[a-z]", "[^x]", "(?=", "(?i)", "{2}"]
    lines = ["".join(chance.choices(["x", "=", " ", "t", MASK], k=chance.randint(1, 4))) for _ in range(40)]
    filtered = 0
    for _ in range(6000):
        with suppress(re.error):
            regex = re.compile("".join(chance.choices(pieces, k=chance.randint(1, 5))))
            wanted = file_filter(regex)
            for line in filter(regex.search, lines if wanted else ()):
                filtered += 1
                assert all(wanted.search(f"0\n{line.replace(MASK, secret)}\n0") for secret in "7/"), regex
    assert filtered > 1000 and file_filter(re.compile(r"\w+_\d{3}")).pattern == r"_\d{3}"


def test_a_search_imports_nothing_from_the_workspace(call, monkeypatch):
    make({"json.py": "raise SystemExit(1)"})
    monkeypatch.syspath_prepend(os.getcwd())
    assert call("search_files", pattern="raise").result_text == "json.py:1:raise SystemExit(1)"


def test_ignored_files_in_a_folder_of_a_repository():
    make({".git/HEAD": ""})
    make({".git/info/exclude": "*.tmp", ".gitignore": "\ufeff*.log\r\nout/\r\n", "app/.gitignore": "!keep.log"})
    make(dict.fromkeys(("app/a.log", "app/keep.log", "app/b.tmp", "app/out/c"), "x"))
    assert caller("app")("list_files").result_text == ".gitignore\nkeep.log"
    assert ".gitignore names it" in caller("app")("list_files", path="out").result_text
    assert caller("app")("read_file", path="out/c").result_text == "1\tx"
    assert caller("app/out")("list_files").result_text == "c"


def test_gitignore_agrees_with_git():
    chance = random.Random(7)
    names = ["a", "b", "ab", "a.c", "#a", "!b", "a b", "a "]
    pieces = [*names, "*", "**", "?", "a*", "*.c", "[ab]", "[^a]", "[!b]*", r"\#a", r"\!b", "a\\ ", "[a-b].?"]
    subprocess.run(["git", "init", "-q"], check=True)
    for case in range(int(os.environ.get("IGNORE_CASES", "60"))):
        for _ in range(12):
            *folders, name = chance.choices(names, k=chance.randint(1, 3))
            path = Path(str(case), *folders, name)
            if not path.is_dir() and not any(map(Path.is_file, path.parents)):
                make({path: ""})
        for folder in chance.choices([Path(str(case))] * 3 + sorted(Path(str(case)).glob("*/")), k=2):
            patterns = [
                chance.choice(["", "", "!"])
                + chance.choice(["", "", "/"])
                + "/".join(chance.choices(pieces, k=chance.choice([1, 1, 2, 3])))
                + chance.choice(["", "", "/", " "])
                for _ in range(4)
            ]
            make({folder / ".gitignore": "\n".join(patterns)})
    listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], text=True)
    assert set(Walk(Workspace(os.getcwd(), Settings()), ".").names()) == set(listed.split("\0")[:-1])


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("app/[id].tsx", ["app/[id].tsx", "app/i.tsx"]),
        (r"app/\[id\].tsx", ["app/[id].tsx"]),
        ("app/", ["app/[id].tsx", "app/i.tsx"]),
        ("!*.tsx", ["notes.md"]),
        ("!app/", ["notes.md"]),
    ],
)
def test_globs_as_models_write_them(call, glob, names):
    make(dict.fromkeys(["app/[id].tsx", "app/i.tsx", "notes.md"], ""))
    assert call("list_files", glob=glob).result_text.split() == names


def test_a_pdf_goes_to_the_model_as_a_file(call):
    make({"docs/Spec.PDF": b"%PDF-1.4\n\0", "pointer.pdf": "version 1"})
    (file,) = call("read_file", path="docs/Spec.PDF").files
    assert (file.filename, file.file_url) == ("Spec.PDF", "data:application/pdf;base64,JVBERi0xLjQKAA==")
    assert call("read_file", path="pointer.pdf").result_text == "1\tversion 1"


def test_an_ignored_file_is_read_by_name_but_not_listed_or_searched(call):
    make({".gitignore": ".venv\nbuild/\n*.lock", ".venv/lib/a.py": "text", "build/.env": "text", "uv.lock": "text"})
    assert {call("read_file", path=path).result_text for path in (".venv/lib/a.py", "uv.lock")} == {"1\ttext"}
    assert call("read_file", path="build/.env").status == "denied"
    assert call("list_files").result_text == ".gitignore"
    assert call("search_files", pattern="text").result_text == "[no matches]"


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("cafe\u0301/re\u0301sume\u0301.txt", "café/résumé.txt"),
        ("résumé.txt", "re\u0301sume\u0301.txt"),
        ("Shot at 9.41\u202fAM.txt", "Shot at 9.41 AM.txt"),
        ("Ada\u2019s \u2013 \ufb01le\u200b.txt", "Ada's - file.txt"),
    ],
)
def test_a_name_that_looks_the_same_is_found(call, stored, asked):
    make({stored: "text"})
    assert call("read_file", path=asked).result_text == "1\ttext"


def test_a_name_that_is_close_is_offered_unless_it_is_withheld(call):
    make(dict.fromkeys(["Docs/a.md", "résumé.txt", "m\u0430in.py", ".env", "e\u0301.key"], "text"))
    for asked, offered in {"docs/a.md": "Docs/a.md", "resume.txt": "résumé.txt", "main.py": r"'m\u0430in.py'"}.items():
        assert offered in call("read_file", path=asked).result_text.partition("Did you mean")[2]
    assert call("read_file", path=".emv").result_text.endswith("No such file or directory.")
    assert call("read_file", path="\u200b.env").status == "denied"


def test_a_write_makes_no_twin_of_a_decomposed_name(call):
    make({"e\u0301": "old", "it\u2019s": "old"})
    for path in ("é", "it's"):
        call("write_file", path=path, content="new")
    assert tree() == {"e\u0301": b"new", "it\u2019s": b"old", "it's": b"new"}


def test_an_added_folder_is_open_under_the_same_rules(tmp_path):
    make({tmp_path / "lib/a.py": "old\n", tmp_path / "lib/.env": "old", tmp_path / "beside": "old"})
    call = caller(add_dirs=[tmp_path / "lib"])
    path = f"{tmp_path}/lib/a.py"
    assert (
        call("edit_file", path=os.path.relpath(path), old_text="old", new_text="new").result_text == f"Changed {path}."
    )
    assert call("list_files", path=f"{tmp_path}/lib").result_text.startswith(f"{path}\n[1 withheld")
    assert call("search_files", pattern="new|old", path=f"{tmp_path}/lib").result_text.startswith(f"{path}:1:new\n[")
    assert {call("read_file", path=f"{tmp_path}/{name}").status for name in ("lib/.env", "beside")} == {"denied"}


def test_the_user_can_exempt_paths_from_masking(home):
    make({home / ".config/fabrica/config.toml": 'unmasked = ["tests/"]'})
    make(dict.fromkeys(["tests/a.py", "tests/.env", "b.py"], TOKEN))
    os.symlink("../b.py", "tests/link")
    call = caller()
    assert call("search_files", pattern="ghp_").result_text.startswith(f"tests/a.py:1:{TOKEN}\n[")
    assert [TOKEN in call("read_file", path=path).result_text for path in ("tests/a.py", "tests/link")] == [True, False]
    assert call("edit_file", path="tests/a.py", old_text=TOKEN, new_text="x").status == "success"
    assert call("read_file", path="tests/.env").status == "denied"


def test_no_login_can_be_read_wherever_it_is_kept(home, monkeypatch):
    logins = ("keys/work.json", "data/fabrica/chatgpt/login.json", "given.json")
    make(dict.fromkeys([*logins, home / ".codex/auth.json"], "private"))
    os.link(home / ".codex/auth.json", "hard")
    os.symlink(logins[0], "soft")
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("data"))
    note_login_file(Path("given.json"))
    call = caller(settings=Settings(codex_auth_file=logins[0], unmasked=("*",)))
    assert {call("read_file", path=path).status for path in (*logins, "hard", "soft")} == {"denied"}
    assert call("search_files", pattern="private").result_text.startswith("[no matches]")
    assert "private" not in call("run_command", command="grep -R ^ .").result_text


def test_masking_only_what_is_returned_shows_what_masking_everything_would():
    chance = random.Random(2)
    begin, end = (f"-----{edge} PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
    pieces = [begin, end, "Ab1x" * 10, "Qz7", f"x = '{TOKEN}'", "password = 'k9f8e7d6c5'", "plain ghp", "", "İ x"]
    patterns = ["ghp_a", "x = '(ghp_a|.masked)", "'(?!ghp_b)", "Ab1x", "Qz7", r"= '\[", "ked sec", r"t\]'", "(?i)X ="]
    for _ in range(150):
        text = "\n".join(chance.choices(pieces, k=12)) + "\n"
        everything = mask_secrets(text)[0].split("\n")[:-1]
        lines = Lines(text, is_unmasked=False)
        start = chance.randint(1, 12)
        assert lines.starting_at(start, 2, 9999, 999) == everything[start - 1 : start + 1]
        for regex in map(re.compile, patterns):
            choices = needles(regex) or [()]
            tried = lines.holding(choices[0], ignore_case=bool(regex.flags & re.IGNORECASE))
            assert [each for each in tried if regex.search(each[1])] == [
                each for each in enumerate(everything, 1) if regex.search(each[1])
            ]


def test_a_line_far_down_a_long_file(call):
    make({"log": "".join(f"{n}\n" for n in range(1, 60_001))})
    for number in (12_773, 12_774, 12_775, 59_999):  # around the end of the first 64 KiB
        assert call("read_file", path="log", start_line=number, max_lines=1).result_text.startswith(
            f"{number}\t{number}\n"
        )


@pytest.mark.parametrize("context", [1, 3])
def test_a_search_gives_context_as_grep_does(call, context):
    chance = random.Random(context)
    files = {f"f{n}": "\n".join(chance.choices(["hit", "a", "", "b c"], [1, 3, 1, 1], k=n * 5)) for n in range(9)}
    make(files)
    expected = subprocess.run(["grep", f"-nC{context}", "hit", *files], capture_output=True, text=True, check=True)
    assert call("search_files", pattern="hit", context=context).result_text + "\n" == expected.stdout


def test_context_lines_are_masked_and_limited(call):
    make({"a": f"hit\n{TOKEN}\n", "b": ("x" * 200 + "\n") * 100 + ("hit\n" + ("x" * 200 + "\n") * 100) * 50})
    text = call("search_files", pattern="hit", context=50).result_text
    assert f"a-2-{MASK}" in text and text.endswith("matches; narrow the search]") and len(text) < 81_000
