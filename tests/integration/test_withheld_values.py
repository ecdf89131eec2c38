"""The values of a withheld file stay masked when they are copied into another file, on every path to a model."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fabrica.testing import Reply
from tests.released.tour import PNG
from tests.support.fabrics import write_team
from tests.support.git import Repo, draft
from tests.support.reviews import answer
from tests.support.skills import make_skill
from tests.support.workspace import caller, coder, patch

ENV = "WAREHOUSE=k8Jq2ZpLx94TmWv7\nDB_PASSWORD=plumcake\nDB_HOST=ledger.corp.internal\nPORT=3000\n"
VALUES = ("k8Jq2ZpLx94TmWv7", "plumcake", "ledger.corp.internal")


def leaked(*texts):
    return [value for value in VALUES if any(value in str(text) for text in texts)]


@pytest.fixture(params=["on disk", "only in the history"])
def repo(request):
    repo = Repo().commit({"README.md": "Hello.\n"})
    if request.param == "on disk":
        return repo.write({".gitignore": ".env\n", ".env": ENV, "notes.txt": ENV})
    repo.commit({".env": ENV})
    subprocess.run("git show HEAD:.env > notes.txt && git rm -q .env", shell=True, check=True)
    repo.git("commit", "-qm", "Remove it")
    return repo


def test_the_file_tools(repo):
    call = coder(approved=["write"])
    read = call("read_file", path="notes.txt").result_text
    found = call("search_files", pattern="=").result_text
    assert "2\tDB_PASSWORD=[masked secret]" in read and "notes.txt:3:DB_HOST=[masked secret]" in found
    assert call("search_files", pattern="plumc|k8Jq").result_text == "[no matches]"
    edited = call("apply_patch", input=patch("*** Update File: notes.txt", " DB_PASSWORD=[masked secret]", "+A=1"))
    assert edited.status == "success" and Path("notes.txt").read_text() == ENV.replace("cake\n", "cake\nA=1\n")
    assert leaked(read, found, edited) == []


def test_diffs_commits_and_reviews(repo, backend, cli):
    backend.script(Reply.call("read_file", path="notes.txt"), Reply.call("search_files", text="DB_"), answer())
    assert cli("review").exit_code == 0
    repo.git("add", "notes.txt")  # Git now knows the same object by an open name
    backend.script(Reply.call("git_staged_diff"), "Fine.", draft())
    assert cli("run", "--tools", "git-staged", "Look.").exit_code == cli("commit-message").exit_code == 0
    assert all(b"DB_PASSWORD=[masked secret]" in backend.requests[at].body for at in (0, 4, 5))
    assert leaked(*(request.body for request in backend.requests)) == []


def test_instructions_skills_and_knowledge(repo, backend, cli):
    shutil.copy("notes.txt", "AGENTS.md")
    skill = make_skill(files={"notes.md": ENV})
    (skill / "SKILL.md").write_text((skill / "SKILL.md").read_text() + ENV)
    knowledge = write_team(entry="knowledge: [facts]") / "facts"
    knowledge.mkdir()
    shutil.copy("notes.txt", knowledge)
    backend.script(Reply.call("load_skill", skill_id="demo"), then="Done.")
    cli("code", "Hi")
    cli("run", "Hi", "--skill", "demo", "--resource", "demo:notes.md")
    cli("fabric", "run", "crew")
    assert [request.body.count(b"DB_PASSWORD=[masked secret]") for request in backend.requests] == [1, 2, 2, 1]
    assert leaked(*(request.body for request in backend.requests)) == []


def test_an_image_or_a_pdf_that_would_carry_them(repo):
    contract = b"%PDF-1.4\n\0a contract"
    repo.commit({".fabrica.toml": 'exclude = ["legal/"]', "legal/a.pdf": contract})
    repo.write({"a.pdf": b"%PDF-1.4\n" + ENV.encode(), "a.png": PNG + ENV.encode(), "b.pdf": contract, "b.png": PNG})
    names = ("a.pdf", "a.png", "b.pdf", "b.png")
    assert [caller()("read_file", path=name).status for name in names] == ["denied"] * 3 + ["success"]
    os.remove("legal/a.pdf")
    assert caller()("read_file", path="b.pdf").status == "denied"


def test_ordinary_settings_are_masked_only_in_a_copy(repo):
    compose = "services:\n  - PORT=3000\n  - DB_PASSWORD=plumcake\n"
    repo.write({"compose.yml": compose, ".env.example": "DB_HOST=ledger.corp.internal\nPORT=3000\n"})
    shown = caller()("read_file", path="compose.yml").result_text
    assert "PORT=3000" in shown and "plumcake" not in shown
    assert "masked" not in caller()("read_file", path=".env.example").result_text


def test_a_value_that_is_committed_later_is_learnt(repo):
    call = caller()
    repo.write({"later.txt": "z7Hh31QpXc5Ra9Ue\n"})
    assert "z7Hh" in call("read_file", path="later.txt").result_text
    repo.commit({"prod.env": "ID=z7Hh31QpXc5Ra9Ue\n"})
    os.remove("prod.env")
    assert call("read_file", path="later.txt").result_text == "1\t[masked secret]"


@pytest.fixture
def customers():
    rows = "".join(f"{number},Ada Number{number},12:30,ada{number}@corp.test\r\n" for number in range(20_000))
    code = "import argparse\nimport itertools\n"
    files = {"private/customers.csv": rows, "private/tool.py": code + "PRICE = cost * 3\n", "open.py": code}
    return Repo().commit({".fabrica.toml": 'exclude = ["private/"]', **files})


def test_the_rows_of_a_committed_file_that_is_excluded(customers):
    call = coder(approved=["shell"])
    for command in (
        "git show HEAD:private/customers.csv",
        "git show HEAD:private/customers.csv | grep Number77,",
        "git log -p | head -40",
        "git grep -n Number77, HEAD",
        "git blame HEAD -- private/customers.csv | tail -3",
    ):
        shown = call("run_command", command=command).result_text
        assert "[masked secret]" in shown and "@corp.test" not in shown, command
    call("run_command", command="git show HEAD:private/customers.csv | head -5 > copy.txt")
    assert call("read_file", path="copy.txt").result_text.count("[masked secret]") == 5
    assert call("search_files", pattern="Ada").result_text.startswith("[no matches]")


def test_lines_that_an_excluded_file_merely_shares_are_shown(customers):
    call = coder(approved=["shell"])
    assert "import argparse" in call("read_file", path="open.py").result_text
    assert "import argparse" in call("run_command", command="head -1 open.py; seq 10000000 10000003").result_text
