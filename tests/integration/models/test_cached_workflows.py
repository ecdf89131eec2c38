"""Every workflow keeps its own prefix, so the loopback backend serves its second request from the cache."""

import json
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.commit import CommitWorkflow
from fabrica.testing import LoopbackChatGPT, Reply
from tests.support.fabrics import write_team
from tests.support.git import Repo, draft, lines
from tests.support.reviews import AFTER, BEFORE, answer

RULES = "Keep amounts in cents. " * 270  # about 1,500 tokens
READ = Reply.call("read_file", path="notes.txt")


@pytest.fixture(autouse=True)
def notes(home):
    Path("notes.txt").write_text("Nothing to see.\n")


def assert_extends(backend, earlier=0, later=1):
    """All of the earlier request's input is cached in the later one."""
    assert backend.refusals == []
    assert backend.usages[later].cached_tokens == backend.usages[earlier].input_tokens > 1024


def assert_shares_instructions(backend):
    assert backend.usages[0].cached_tokens == 0
    assert backend.usages[1].cached_tokens >= len(RULES) // 4


def test_run(backend, cli):
    backend.script(READ, "Nothing.")
    result = cli("run", "--json", "--print-usage", "--instructions", RULES, "--tools", "read", "Read the notes")
    assert_extends(backend)
    credits = sum(usage.credits for usage in backend.usages)
    assert json.loads(result.stdout)["usage"]["credits"] == pytest.approx(credits)
    assert f"2 requests, about {credits:.2f} credits" in result.stderr


def test_run_on_the_sign_in_route(cli, tmp_path, monkeypatch):
    with LoopbackChatGPT().script(READ, "Nothing.") as backend:
        for name, value in backend.sign_in(tmp_path).items():
            monkeypatch.setenv(name, value)
        result = cli("run", "--json", "--instructions", RULES, "--tools", "read", "Read the notes")
    assert_extends(backend)
    assert json.loads(result.stdout)["usage"]["credits"] == pytest.approx(sum(each.credits for each in backend.usages))


def test_code_and_its_next_turn_in_another_command(backend, cli):
    Repo().write({"AGENTS.md": RULES})
    backend.script(READ, "Nothing.", "Quite sure.")
    cli("code", "--session", "work", "Read the notes")
    cli("code", "--session", "work", "Sure?")
    assert_extends(backend)
    assert_extends(backend, 1, 2)


def test_review(backend, cli):
    Repo().commit({"stats.py": BEFORE, "AGENTS.md": RULES}).write({"stats.py": AFTER})
    backend.script(Reply.call("read_file", path="stats.py"), answer())
    assert json.loads(cli("review", "--json").stdout)["usage"]["credits"] > 0
    assert_extends(backend)


def test_a_commit_message_that_is_asked_for_again(backend):
    Repo().stage({"hello.py": lines(300)})
    backend.script(then=draft())
    workflow = CommitWorkflow()
    workflow.propose_sync(workflow.replan(workflow.propose_sync(), "say why"))
    assert_extends(backend)


def test_batch(backend, cli):
    Path("rows.jsonl").write_text('"one"\n"two"\n')
    backend.script(then="Done.")
    assert cli("batch", "rows.jsonl", "-o", "out.jsonl", "--instructions", RULES, "--concurrency", 1).exit_code == 0
    assert_shares_instructions(backend)


def test_a_team(backend, cli):
    tasks = "first:\n  description: Do it\nsecond:\n  description: Check it\n  context: [first]\n"
    write_team(f"a:\n  role: Helper\n  backstory: {RULES}\n", tasks)
    backend.script(then="Done.")
    assert json.loads(cli("fabric", "run", "crew", "--json").stdout)["usage"]["credits"] > 0
    assert_shares_instructions(backend)


def test_an_agent_that_is_called_twice_as_a_tool(backend):
    backend.script(Reply.call("clerk", task="One"), "Done.", Reply.call("clerk", task="Two"), "Done.", "Both done.")
    assert Agent(tools=[Agent(RULES).as_tool("clerk")]).run_sync("Go").succeeded
    assert backend.usages[3].cached_tokens >= len(RULES) // 4
    assert backend.requests[0].headers["session-id"] != backend.requests[1].headers["session-id"]


def test_graph_mode_has_a_prefix_for_each_state(backend):
    def think(next_state):
        return Reply.json({"reasoning": "Hm.", "focus": "It", "next_state": next_state})

    backend.script(think("reasoning"), think("response"), Reply.json({"response": "Done.", "next_state": None}))
    assert Agent(RULES, mode="graph").run_sync("Think").succeeded
    assert_extends(backend)
