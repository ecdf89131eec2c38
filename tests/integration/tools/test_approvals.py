import random
import subprocess
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.core.approval import Decision
from fabrica.core.details import EditDetails
from fabrica.core.threads import iterate_sync
from fabrica.system.sandbox.bubblewrap import sandbox_problem
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import workspace_tools
from fabrica.tools.permissions import Permissions
from fabrica.tools.shell.prefixes import prefix_of
from fabrica.tools.workspace import coding_tools
from tests.support import missing
from tests.support.workspace import TOKEN, coder, make, patch


def answering(*answers):
    """The questions that get asked, and approvals that give these answers in turn."""
    asked, remaining = [], list(answers)
    return asked, Permissions(lambda question: asked.append(question) or remaining.pop(0))


def test_always_for_edits_lasts_as_long_as_the_approvals():
    asked, approvals = answering(Decision("yes"), Decision("always"))
    for name in "abc":  # a chat makes its tools again when the model changes
        coder(approved=[], ask=approvals)("apply_patch", input=patch(f"*** Add File: {name}", "+x"))
        assert Path(name).exists()
    assert [(each.kind, each.title, each.always) for each in asked] == [("edit", f"Create {n}", "edits") for n in "ab"]


def test_a_no_gives_the_model_its_reason():
    _, approvals = answering(Decision("no", "use b"), Decision("no"))
    call = coder(approved=[], ask=approvals)
    results = [call("apply_patch", input=patch("*** Add File: a", "+x")) for _ in range(2)]
    assert [each.result_text for each in results] == [
        f"Error: The user denied this call{end}" for end in (": use b", ".")
    ]
    assert {each.status for each in results} == {"denied"} and not Path("a").exists()


def test_always_for_a_command_covers_its_prefix_and_nothing_else():
    if problem := sandbox_problem():
        missing(problem)
    asked, approvals = answering(Decision("always"), *[Decision("no")] * 4)
    call = coder(approved=[], ask=approvals)
    commands = ("mkdir x", "mkdir y", "mkdir z; touch f", "touch f")
    statuses = [call("run_command", command=each).status for each in commands]
    assert statuses == ["success", "success", "denied", "denied"]
    assert call("run_command", command="mkdir w", access="unsandboxed").status == "denied"
    assert call("apply_patch", input=patch("*** Add File: a")).status == "denied"
    assert [each.always for each in asked] == [
        "commands that start with `mkdir`",
        None,
        "the exact command `touch f`",
        None,
        "edits",
    ]


def test_with_no_one_to_ask_the_result_says_what_was_denied():
    result = coder(approved=[])("apply_patch", input=patch("*** Add File: a", "*** Add File: b"))
    assert result.status == "denied"
    assert "Create a, create b." in result.result_text and "--approve write" in result.result_text


def test_every_edit_has_its_paths_and_its_masked_diff_as_details():
    def details(tools, tool, **arguments):
        agent = Agent(model=ScriptedModel(Reply.call(tool, **arguments), "done"), tools=tools)
        (result,) = [
            each.result for each in iterate_sync(agent.run_stream("go")) if getattr(each, "phase", "") == "finish"
        ]
        return result.details

    make({"f": f"a\n{TOKEN}\n"})
    diff = "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-{}\n+{}\n [masked secret]"
    change = patch("*** Update File: f", "-a", "+b")
    tools = coding_tools(".", approved=["write"])
    assert details(tools, "apply_patch", input=change) == EditDetails(("f",), diff.format("a", "b"))
    tools = workspace_tools(".", write=True, ask=lambda *_: True)
    assert details(tools, "edit_file", path="f", old_text="b\n", new_text="c\n").diff == diff.format("b", "c")


@pytest.mark.parametrize(
    ("approved", "covered", "not_covered"),
    [
        ("pytest -q tests/a.py", "pytest -k 'a and (b; c)' tests/*.py", "pytester"),
        ("git status", "git  status --short", "git push"),
        ("git -C app status", "git -C app status", "git -C app push"),
        ("npm run build", "npm run build -- --watch", "npm run deploy"),
        ("uv run pytest -q", "uv run pytest tests", "uv run rm x"),
        ("uv run --frozen pytest", "uv run --frozen pytest", "uv run --frozen rm"),
        ("uv run", "uv run", "uv run rm x"),
        (".venv/bin/python -m pytest", ".venv/bin/python -m pytest -x", ".venv/bin/python -c 1"),
        ("bash -c true", "bash -c true", "bash -c 'rm x'"),
        ("env", "env", "env rm x"),
        ("A=/bin/ls true", "A=/bin/ls true", "A=/bin/ls rm x"),
        ("rm build/a.o", "rm build/a.o", "rm build/a.o -r src"),
        ("rm '*'", "rm  '*'", "rm *"),
        ("git clean -n", "git clean -n", "git clean -fdx"),
        ("git submodule status", "git submodule status", "git submodule foreach 'rm -r .'"),
        ("make test", "make test", "make test deploy"),
        ("./gradlew test", "./gradlew test", "./gradlew test publish"),
        ("pnpm dlx cowsay", "pnpm dlx cowsay", "pnpm dlx rimraf src"),
        ("uv tool run ruff", "uv tool run ruff", "uv tool run other"),
        ("hatch run python a.py", "hatch run python a.py", "hatch run python -c 1"),
        ("tox -e py", "tox -e py", "tox exec -- rm x"),
        ("rg cart", "rg --pretty total", "rg '--pre' rm x"),
        ("rg --pre unzip x", "rg --pre unzip x", "rg --pre rm x"),
        ("git diff", "git diff --stat", "git diff --output=a.py"),
        ("git grep x", "git grep y", "git grep -Orm x"),
        ("go test ./...", "go test -run A ./a", "go test -exec rm ./a"),
        ("pytest", "pytest -x", "pytest --basetemp=src"),
    ],
)
def test_what_a_prefix_covers(approved, covered, not_covered):
    prefix = prefix_of(approved)
    assert prefix.covers(covered) and not prefix.covers(not_covered)


@pytest.mark.parametrize(
    "rest",
    ["; x", "&& x", "|| x", "| x", "& x", "\nx", "\rx", "$(x)", "`x`", '"$(x)"', '"`x`"', "> x", "2>&1", "<(x)", "$X"],
)
def test_a_prefix_never_covers_a_compound_command(rest):
    assert not prefix_of("pytest").covers(f"pytest {rest}") and prefix_of(f"pytest {rest}") is None


def test_bash_runs_whatever_a_prefix_covers_as_that_one_command():
    chance = random.Random(11)
    pieces = [*"''\"\"  ab;&|<>()$`\\\n#{}!=,", "$(b)", "\\'", '\\"']
    commands = {"ls " + "".join(chance.choices(pieces, k=chance.randint(1, 7))) for _ in range(20_000)}
    covered = sorted(filter(prefix_of("ls").covers, commands))
    script = "\n".join(["ls() { echo ran; }; a() { echo other; }; b() { echo other >&2; }", *covered])
    result = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert len(covered) > 200 and (result.stdout, result.stderr) == ("ran\n" * len(covered), "")
    assert not list(Path().iterdir())
