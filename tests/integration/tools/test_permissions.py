from pathlib import Path

import pytest

from fabrica.core.approval import Decision
from fabrica.tools.permissions import Permissions
from fabrica.tools.workspace import coding_tools
from tests.support.workspace import coder, patch, results


def test_a_kept_rule_holds_for_its_project_alone_until_it_is_forgotten(home):
    here, there = Path("here").absolute(), Path("there").absolute()

    def create(name, permissions):
        return coder(approved=[], ask=permissions)("apply_patch", input=patch(f"*** Add File: {name}", "+x")).status

    assert create("a", Permissions(lambda _: Decision("always", keep=True), project=here)) == "success"
    assert [create("b", Permissions(project=each)) for each in (there, None, here)] == ["denied", "denied", "success"]
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b"]
    [rule] = Permissions(project=here).rules()
    Permissions(project=here).forget(rule)
    assert (str(rule), create("c", Permissions(project=here))) == ("edits", "denied")


@pytest.mark.parametrize(("mode", "edit", "tool"), [("plan", False, False), ("ask", False, True), ("auto", True, True)])
def test_what_a_mode_allows_with_no_one_to_ask(mode, edit, tool):
    def deploy() -> None: ...

    calls = [
        ("list_files", {}),
        ("apply_patch", {"input": patch("*** Add File: a", "+x")}),
        ("deploy", {}),
        ("run_command", {"command": "touch b", "access": "unsandboxed"}),
    ]
    outcomes = results([*coding_tools("."), deploy], *calls, approve=Permissions(mode=mode))
    assert [each.status == "success" for each in outcomes] == [True, edit, tool, False]
    assert Path("a").exists() == edit and not Path("b").exists()


def test_neither_a_grant_nor_a_blanket_yes_goes_past_plan_mode_or_the_sandbox():
    tools = coding_tools(".", approved=["write", "shell"])
    edit = ("apply_patch", {"input": patch("*** Add File: a", "+x")})
    leave = ("run_command", {"command": "touch b", "access": "unsandboxed"})
    assert results(tools, edit, approve=Permissions(mode="plan"))[0].status == "denied"
    assert results(tools, leave, approve=lambda call: True)[0].status == "denied"
    assert not list(Path().iterdir())
