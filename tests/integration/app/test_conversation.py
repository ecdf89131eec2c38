import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from fabrica.app.commands import commands_for
from fabrica.app.conversation import Conversation, User
from fabrica.app.mentions import Mentions
from fabrica.app.spec import CODING_SETS, AgentSpec
from fabrica.app.updates import Notice, Table
from fabrica.core.approval import Decision
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.events import ProgressEvent
from fabrica.core.usage import Usage
from fabrica.system.settings import load_settings
from fabrica.testing import Reply
from fabrica.tools.shell.launch import Launch
from tests.support.workspace import make, patch, tree


def add(name):
    return Reply.call("apply_patch", input=patch(f"*** Add File: {name}", "+x"))


def run(command, **more):
    return Reply.call("run_command", command=command, **more)


def coding(user=None, name="s", **fields):
    spec = AgentSpec(workspace=os.getcwd(), coding=True, tools=CODING_SETS, **fields)
    return Conversation(spec, load_settings(), name, user or User(), commands_for(spec))


async def send(conversation, line):
    """The text of the notices and tables."""
    lines = []
    for update in [*[update async for update in conversation.send(line)], *conversation.report()]:
        if isinstance(update, Notice):
            lines += [update.text, *update.items]
        elif isinstance(update, Table):
            lines += [" ".join(row) for row in update.rows]
    return "\n".join(lines)


def choosing(*indexes):
    answers = iter(indexes)

    async def choose(question, options):
        return next(answers)

    return User(choose=choose)


WHOLE_CONVERSATION = """
import asyncio, json, os, sys
from fabrica.app.commands import commands_for
from fabrica.app.conversation import Conversation, User
from fabrica.app.spec import AgentSpec
from fabrica.core.approval import Decision
from fabrica.system.settings import load_settings

async def main():
    decisions = iter(["yes", "pause", "yes"])
    spec = AgentSpec(workspace=os.getcwd(), coding=True)
    user = User(approve=lambda request: Decision(next(decisions)))
    async with Conversation(spec, load_settings(), "s", user, commands_for(spec)) as conversation:
        for line in ["Make a", "Make b", "/resume", "/model gpt-6-luna", "/compact", "/undo", "/redo", "And now?"]:
            last = [update async for update in conversation.send(line)][-1]
            outcome = last.result.status if hasattr(last, "result") else last.text
            print(json.dumps([outcome, sorted(os.listdir()), [notice.text for notice in conversation.report()]]))
    print(json.dumps(sorted({"rich", "prompt_toolkit", "click"} & sys.modules.keys())))

asyncio.run(main())
"""


def test_a_whole_coding_conversation_needs_no_terminal(backend):
    backend.script(add("a"), "word " * 2000, add("b"), "Made b.", "The summary.", "Fine.")
    done = subprocess.run([sys.executable, "-c", WHOLE_CONVERSATION], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *steps, imported = map(json.loads, done.stdout.splitlines())
    outcomes, files, reports = zip(*steps, strict=True)
    assert imported == []
    assert outcomes[:4] == ("success", "paused", "success", "The model is now gpt-6-luna.")
    assert "went from about" in outcomes[4] and outcomes[7] == "success"
    assert ["".join(each) for each in files] == ["a", "a", "ab", "ab", "ab", "a", "ab", "ab"]
    assert [bool(report) for report in reports] == [True, False, True, *[False] * 5]
    last = backend.requests[-1]
    assert last.json["model"] == "gpt-6-luna" and "The summary." in str(last.items) and backend.refusals == []


async def test_plan_mode_changes_nothing_and_each_request_extends_the_last(backend):
    make({"a.txt": "one\n", "AGENTS.md": "Be tidy.\n"})
    before = tree()
    writes = ["echo x > a.txt", "rm a.txt", "touch new", "python3 -c \"open('new', 'w')\"", "chmod 0 a.txt"]
    backend.script(*map(run, writes), add("new"), run("touch new", access="unsandboxed"), "A plan.")
    backend.script(add("one"), add("two"), "Stopped planning.", "Still here.")
    async with coding(User(approve=lambda _: Decision("yes")), mode="plan", approve=("write", "shell")) as conversation:
        await send(conversation, "Plan")
        assert tree() == before and len(backend.requests[-1].tool_outputs) == 7
        await send(conversation, "/mode auto")
        async for update in conversation.send("Do it"):
            if getattr(update, "phase", None) == "finish" and conversation.mode == "auto":
                conversation.steer("Wait, plan again")
                conversation.set_mode("plan")
        Path("AGENTS.md").write_text("Changed meanwhile.\n")
        await send(conversation, "/effort high")
        await send(conversation, "More")
    assert Path("one").exists() and not Path("two").exists()
    assert str(backend.requests[-1].items).count("Wait, plan again") == 1
    for earlier, later in pairwise(request.json for request in backend.requests):
        assert later["input"][: len(earlier["input"])] == earlier["input"] and later["tools"] == earlier["tools"]


async def test_a_yes_counts_for_nothing_once_the_mode_is_plan(backend):
    def approve(_):
        conversation.set_mode("plan")
        return Decision("yes")

    backend.script(add("a"), "Fine.")
    async with coding(User(approve)) as conversation:
        await send(conversation, "Go")
    assert tree() == {}


async def test_a_session_left_in_plan_mode_is_told_that_it_has_ended(backend):
    backend.script(then="ok")
    for mode in ("plan", "ask"):
        async with coding(mode=mode) as conversation:
            await send(conversation, "Go")
    assert "You may change files" in str(backend.requests[-1].items[-2])


async def test_kept_permissions_outlast_the_conversation_until_they_are_removed(backend):
    backend.script(add("a"), "ok", add("b"), "ok", add("c"), "ok")
    async with coding(User(lambda _: Decision("always", keep=True))) as conversation:
        await send(conversation, "Go")
    async with coding(name="other") as conversation:
        await send(conversation, "Go")
        assert "1 this project edits" in await send(conversation, "/permissions")
        with pytest.raises(InputError, match="with a number"):
            await send(conversation, "/permissions remove 2")
        await send(conversation, "/permissions remove 1")
        await send(conversation, "Go")
    assert sorted(tree()) == ["a", "b"]


@pytest.mark.parametrize(("extent", "left"), [(0, ["a"]), (1, ["a", "b", "c"])])
async def test_rewinding_loses_nothing(backend, extent, left):
    backend.script(add("a"), "A.", add("b"), "B.", add("c"), "C.", "D.", "E.")
    async with coding(choosing(1, extent), mode="auto") as conversation:
        for line in ("Make a", "Make b", "Make c", "/rewind"):
            await send(conversation, line)
        assert (sorted(tree()), conversation.draft) == (left, "Make b")
        await send(conversation, "Make d")
        assert "Make a" in str(backend.requests[-1].items) and "Make b" not in str(backend.requests[-1].items)
        if extent == 0:
            await send(conversation, "/redo")
        assert sorted(tree()) == ["a", "b", "c"]
        await send(conversation, "/sessions s")
        await send(conversation, "Back")
    assert "Make c" in str(backend.requests[-1].items) and "Make d" not in str(backend.requests[-1].items)


async def test_a_message_that_was_stopped_before_it_was_stored_comes_back(backend):
    backend.script("ok")
    async with coding() as conversation:
        updates = conversation.send("Too soon")
        await anext(updates)
        await updates.aclose()
        assert conversation.draft == "Too soon"
        await send(conversation, "In time")
        assert conversation.draft == ""


async def test_context_names_what_fills_the_window_and_asks_no_model(backend):
    make({"AGENTS.md": "Be tidy. " * 400, "big.txt": "a long line\n" * 1000})
    backend.script(Reply.call("read_file", path="big.txt"), "Read.")
    async with coding() as conversation:
        await send(conversation, "Read it")
        shown = await send(conversation, "/context")
    sizes = {line.split()[-1]: int(line.split()[0].replace(",", "")) for line in shown.splitlines() if line[:1] == " "}
    assert 850 < sizes["AGENTS.md"] < 1300 and sizes["big.txt"] == sizes["results"] > 3000 and sizes["Tools"] > 300
    assert "credits if it is cached" in shown and len(backend.requests) == 2


async def test_background_commands_are_listed_stopped_and_end_with_the_conversation(backend):
    backend.script(run("sleep 61", background=True, timeout=1), run("sleep 62", background=True, timeout=1), "Up.")
    async with coding(mode="auto") as conversation:
        await send(conversation, "Serve")
        first, second = conversation.processes.running()
        assert "sleep 61" in await send(conversation, "/ps")
        await send(conversation, f"/ps stop {first.id}")
        assert (first.is_running, second.is_running) == (False, True)
    assert not second.is_running


async def test_plan_mode_stops_the_background_commands_that_can_write(backend):
    backend.script(*[run("sleep 63", background=True, timeout=1), "Up."] * 2)
    async with coding(mode="plan") as conversation:
        for line in ("Watch", "/mode auto", "Serve"):
            await send(conversation, line)
        reader, writer = conversation.processes.running()
        assert "Plan mode stopped `sleep 63`" in await send(conversation, "/mode plan")
        assert (reader.is_running, writer.is_running) == (True, False)


@pytest.mark.parametrize("access", ["sandbox", "unsandboxed"])
async def test_plan_mode_stops_the_command_that_the_turn_waits_for(backend, access):
    backend.script(run("echo up; until [ -e go ]; do sleep 0.05; done; touch late", access=access), "Planned.")
    async with coding(User(lambda request: Decision("yes")), mode="auto") as conversation:
        async for update in conversation.send("Build"):
            if isinstance(update, ProgressEvent):
                shown = await send(conversation, "/mode plan")
                Path("go").touch()
    assert not Path("late").exists() and "Plan mode stopped `echo up;" in shown
    assert backend.requests[1].tool_outputs == ["up\nThe user has switched to plan mode.\n[stopped]"]


async def test_a_command_that_was_allowed_just_before_plan_mode_does_not_start(backend, monkeypatch):
    def prepare_and_switch(*arguments, prepare=Launch.prepare):
        conversation.set_mode("plan")
        return prepare(*arguments)

    monkeypatch.setattr(Launch, "prepare", prepare_and_switch)
    backend.script(run("touch late"), "Planned.")
    async with coding(mode="auto") as conversation:
        await send(conversation, "Build")
    assert not Path("late").exists() and "read-only for now" in backend.requests[1].tool_outputs[0]


async def test_the_model_can_ask_the_user_in_plan_mode_without_an_approval(backend):
    backend.script(Reply.call("ask_user", question="Which?"), "Fine.")
    async with coding(User(answer=lambda question, options: "The first."), mode="plan") as conversation:
        await send(conversation, "Plan it")
    assert backend.requests[-1].tool_outputs == ["The first."]


async def test_a_picked_session_brings_back_its_model(backend):
    backend.script(then="Fine.")
    async with coding() as conversation:
        for line in ("Dear", "/new", "/model gpt-6-luna", "/effort high", "Cheap"):
            await send(conversation, line)
        cheap = conversation.name
        for line in ("/sessions s", "Dear again", f"/sessions {cheap}", "Cheap again"):
            await send(conversation, line)
    used = [(request.json["model"], request.json["reasoning"]) for request in backend.requests]
    assert used[0] != used[1] and used[2:] == used[:2]


async def test_a_message_that_starts_like_one_of_ours_is_still_the_users(backend):
    async with coding() as conversation:
        conversation.steer("<commit> is the tag that I mean")
        assert conversation.take_undelivered() == ["<commit> is the tag that I mean"]


async def test_a_mention_is_attached_or_the_user_is_told_why_not(backend, home):
    (home / "notes.md").write_text("my notes")
    backend.script(then="ok")
    async with coding() as conversation:
        for spelling in ("~/notes.md", "$HOME/notes.md", f"{home}/notes.md"):
            with pytest.raises(InputError, match=r"outside the workspace.*--add-dir"):
                await send(conversation, f"See @{spelling}.")
        shown = await send(conversation, "See @~/nope.md and @src/typo.py, @alice; not me@example.com")
        assert [line.split()[5] for line in shown.splitlines()] == ["~/nope.md,", "src/typo.py,"]
    async with coding(add_dirs=(str(home),)) as conversation:
        assert "attached ~/notes.md" in await send(conversation, "See @~/notes.md.")
    assert len(backend.requests) == 2 and "my notes" in str(backend.requests[-1].items)


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("ret", "src/net/retry.py"),
        ("TRY.p", "src/net/retry.py"),
        ("net/", "src/net/retry.py"),
        ("ne", "src/net/"),
        ("snr", "src/net/retry.py"),
        ("./doc", "docs/"),
        ("env", None),
        ("built", None),
    ],
)
def test_completion_finds_any_part_of_a_path(typed, first):
    make({"src/net/retry.py": "", "docs/a.md": "", ".env": "", ".gitignore": "out\n", "out/built": ""})
    assert next(iter(Mentions(os.getcwd(), load_settings()).completions(typed)), None) == first


async def test_a_cap_on_credits_covers_the_whole_conversation(backend):
    backend.script(then=Reply("ok", usage=Usage(1_000_000, 0)))
    async with coding() as conversation:
        await send(conversation, "Go")
        each = conversation.bill.usage.total.credits
    async with coding(name="capped", max_credits=1.5 * each) as conversation:
        await send(conversation, "/model gpt-6.2-sol")
        for line in ("One", "/new", "Two"):
            await send(conversation, line)
        with pytest.raises(FabricaError, match="higher --max-credits"):
            await send(conversation, "Three")
        assert conversation.draft == "Three" and len(backend.requests) == 3
