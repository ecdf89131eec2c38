import shlex
from pathlib import Path

from fabrica.system.sandbox.bubblewrap import sandbox_problem
from fabrica.testing import Reply
from tests.support import code_blocks, run_examples
from tests.support.workspace import TOKEN, caller, coder, make, tree

PAGE = "docs/guides/tools.md"


def test_the_commands(backend, cli):
    make({"docs/a": ""})
    backend.script(then="ok")
    for line in code_blocks(PAGE, "sh")[0].splitlines():
        assert cli(*shlex.split(line)[1:]).exit_code == bool("shell" in line and sandbox_problem()), line


def test_the_python_example_prints_what_the_page_shows(backend, capsys):
    make({"README.md": "Helo\n"})
    backend.script(Reply.call("edit_file", path="README.md", old_text="Helo", new_text="Hello"), "Fixed one typo.")
    run_examples(PAGE, input=lambda prompt: print(f"{prompt}y") or "y")
    assert capsys.readouterr().out == code_blocks(PAGE, "text")[0]
    assert Path("README.md").read_text() == "Hello\n"


def test_the_exemption(home):
    make({home / ".config/fabrica/config.toml": code_blocks(PAGE, "toml")[0], "tests/fixtures/a": TOKEN})
    assert TOKEN in caller()("read_file", path="tests/fixtures/a").result_text


def test_the_patch():
    make({"cart.py": "def total(prices):\n    return sum(prices)\n"})
    coder()("apply_patch", input=code_blocks("docs/reference/tools.md", "diff")[0])
    assert tree() == {
        "notes.txt": b"Prices include tax.\n",
        "shop/cart.py": b"def total(prices):\n    return sum(prices) * 1.2\n",
    }
