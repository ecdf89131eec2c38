import itertools
from pathlib import Path

import pytest

from fabrica.app.conversation import User
from fabrica.app.sessions import latest_session
from fabrica.core.errors import FabricaError
from fabrica.testing import Reply
from tests.integration.app.test_conversation import add, coding, send
from tests.support.git import MESSAGE, Repo, draft
from tests.support.reviews import AFTER, BEFORE, answer, claim
from tests.support.workspace import make


def repository():
    repo = Repo().stage({"stats.py": BEFORE, "old.txt": "old\n"})
    repo.git("commit", "-qm", "start")
    return repo.write({"stats.py": AFTER})


def confirming(*answers):
    asked, remaining = [], iter(answers)

    async def confirm(question, about):
        asked.append(about)
        return next(remaining)

    return asked, User(confirm=confirm)


async def test_a_reviews_findings_enter_the_session_and_its_cost_is_the_conversations(backend):
    repository()
    backend.script("Hello.", answer(claim()), "Fixed.")
    async with coding() as conversation:
        await send(conversation, "Hi")
        assert "1. P1 stats.py:2 An empty list divides by zero" in await send(conversation, "/review empty lists")
        assert conversation.bill.usage.total.requests == 2 and b"empty lists" in backend.requests[1].body
    async with coding() as conversation:
        await send(conversation, "Fix the first")
    assert backend.requests[2].items[:2] == backend.requests[0].items and b"divides by zero" in backend.requests[2].body


async def test_a_review_can_begin_a_session(backend):
    repository()
    backend.script(answer(claim()), "Fixed.")
    async with coding() as conversation:
        await send(conversation, "/review")
    assert (latest_session().name, latest_session().status) == ("s", "success")
    async with coding() as conversation:
        await send(conversation, "Fix the first")
    assert b"divides by zero" in backend.requests[1].body


async def test_a_workflow_keeps_within_the_conversations_cap(backend):
    repository()
    backend.script("Hello.")
    async with coding(max_credits=0.0001) as conversation:
        await send(conversation, "Hi")
        with pytest.raises(FabricaError, match="max-credits"):
            await send(conversation, "/review")


async def test_commit_stages_new_changed_and_deleted_files_but_no_secret(backend):
    repo = repository().write({"new file.py": "x = 1\n", ".env": "KEY=value\n"})
    Path("old.txt").unlink()
    backend.script(draft())
    asked, user = confirming(True, True)
    async with coding(user) as conversation:
        assert "Committed as" in await send(conversation, "/commit")
    assert asked == ["new file.py\nold.txt\nstats.py", MESSAGE]
    assert (repo.git("log", "-1", "--format=%B"), repo.git("status", "--short")) == (MESSAGE, "?? .env")


async def test_commit_takes_what_is_staged_and_a_no_commits_nothing(backend):
    repo = repository()
    repo.git("add", "stats.py")
    repo.write({"other.py": "unrelated = 1\n"})
    backend.script(draft())
    asked, user = confirming(False)
    async with coding(user) as conversation:
        assert "Nothing was committed" in await send(conversation, "/commit")
    assert asked == [MESSAGE] and b"unrelated" not in backend.requests[0].body
    assert repo.git("rev-list", "--count", "HEAD") == "1"


async def test_a_slash_runs_a_skill_even_one_that_the_model_is_not_offered(backend):
    head = "---\nname: ship\ndescription: Sends it off.\ndisable-model-invocation: true\n---\n"
    make({".claude/skills/ship/SKILL.md": head + "Deploy $ARGUMENTS.", ".claude/skills/help/SKILL.md": "Mine."})
    backend.script(then="Done.")
    async with coding() as conversation:
        await send(conversation, "/ship to staging")
        await send(conversation, "/ship again")
        assert "/ship" in await send(conversation, "/help")
    body = backend.requests[-1].body
    assert body.count(b"Deploy $ARGUMENTS.") == 1 and b"/ship to staging" in body and b"Sends it off" not in body


async def test_a_skill_that_a_slash_runs_has_withheld_values_masked(backend):
    make({".env": "WAREHOUSE=k8Jq2ZpLx94TmWv7\n", ".agents/skills/ship/SKILL.md": "Ship to k8Jq2ZpLx94TmWv7."})
    Repo()
    backend.script("Done.")
    async with coding() as conversation:
        await send(conversation, "/ship")
    assert b"Follow it:\\n\\nShip to [masked secret]." in backend.requests[0].body
    assert b"k8Jq" not in backend.requests[0].body


async def test_each_folders_instructions_are_given_once_when_it_is_first_touched(backend):
    Repo().write({"CLAUDE.md": "Root rule.", "a/AGENTS.md": "Rule of a.", "a/CLAUDE.md": "Hidden.", "a/b/x.py": "x"})
    make({"c/CLAUDE.md": "Rule of c.", "d/AGENTS.md": "Rule of d."})
    read = Reply.call("read_file", path="a/b/x.py")
    backend.script(read, read, add("c/new.py"), "Done.", read, "Done.")
    for prompt in ("Go", "Again"):
        async with coding(mode="auto") as conversation:
            await send(conversation, prompt)
    rules = (b"Root rule.", b"Rule of a.", b"Rule of c.", b"Rule of d.", b"Hidden.")
    counts = [[request.body.count(rule) for rule in rules] for request in backend.requests]
    assert counts == [[1, 0, 0, 0, 0], *[[1, 1, 0, 0, 0]] * 2, *[[1, 1, 1, 0, 0]] * 3]
    for earlier, later in itertools.pairwise(backend.requests):
        assert later.items[: len(earlier.items)] == earlier.items
