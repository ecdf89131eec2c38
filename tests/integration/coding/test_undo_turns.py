"""Undo, redo and fork with the real agent, its sandbox and the command line."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.coding import coding_agent
from fabrica.coding.undo.history import UndoHistory
from fabrica.core.errors import FabricaError
from fabrica.core.messages import ToolCallResult
from fabrica.sessions import Session
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import workspace_tools
from fabrica.tools.files import changes
from tests.support.undo import check_that_no_work_is_lost
from tests.support.workspace import make, patch, tree

CODE = ("code", "--session", "s", "--approve", "write,shell")


def apply(*lines):
    return Reply.call("apply_patch", input=patch(*lines))


def run(command):
    return Reply.call("run_command", command=command)


def coder(*replies, session="s", **options):
    return coding_agent(model=ScriptedModel(*replies), approved=["write", "shell"], session=session, **options)


def history(session="s"):
    return UndoHistory(Session(session), Path())


def test_what_the_user_writes_during_a_command_is_named_and_comes_back(backend, cli):
    def user():
        while not Path("started").exists():
            time.sleep(0.01)
        make({"mine.py": "edited", "NOTES.md": "notes"})

    make({"mine.py": "old"})
    backend.script(run("touch started; until [ -s NOTES.md ]; do sleep .01; done"), "Done.", "Noted.")
    threading.Thread(target=user, daemon=True).start()
    cli(*CODE, "Wait")
    said = cli("sessions", "undo", "s").stderr
    assert "`fabrica sessions redo s PATH` brings back:\n  removed  NOTES.md\n  restored mine.py" in said
    assert tree() == {"mine.py": b"old"}
    redone = json.loads(cli("sessions", "redo", "s", "NOTES.md", "./mine.py", "--json").stdout)
    assert redone["restored"] == ["NOTES.md", "mine.py"] and tree() == {"mine.py": b"edited", "NOTES.md": b"notes"}
    assert json.loads(cli("sessions", "redo", "s", "mine.py", "--json").stdout)["status"] == "nothing_to_redo"
    cli("code", "--continue", "Next")
    assert "brought back" in backend.requests[-1].items[-2]["content"][0]["text"]


def test_ignored_files_and_added_folders_are_summarised_and_undone(backend, cli, tmp_path):
    added = tmp_path / "added"
    make({".gitignore": "local_*\ndata\nnode_modules\n", "local_settings.py": "a\n", "local_b": "b\n", "data/x": "x\n"})
    make({"node_modules/p/index.js": "p\n", added / "one": "1\n", added / "two": "2\n"})
    before = tree(), tree(added)
    backend.script(
        apply("*** Update File: local_settings.py", "*** Move to: conf.py", "@@", "-a", "+c"),
        apply("*** Add File: local_b", "+new", "*** Add File: node_modules/p/index.js", "+fixed"),
        apply("*** Add File: new/deep/file", "+new", f"*** Delete File: {added}/one"),
        run(f"rm -rf data {added}/two"),
        "Done.",
    )
    said = cli(*CODE, "--add-dir", added, "Tidy").stderr
    assert "8 files changed" in said and "deleted data/x" in said and "cannot" not in said
    cli("sessions", "undo", "s")
    assert (tree(), tree(added)) == before and not Path("new").exists()


def test_a_change_that_cannot_be_taken_back_is_named_at_the_end_and_at_undo(backend, cli):
    make({"node_modules/p/index.js": "p\n"})
    backend.script(run("echo x >> node_modules/p/index.js"), "Done.")
    assert "Undo cannot take back the changes to these:\n  node_modules/" in cli(*CODE, "Go").stderr
    assert "which undo cannot take back:\n  node_modules/" in cli("sessions", "undo", "s").stderr


def test_a_stop_in_the_middle_of_a_patch_waits_for_all_of_it(monkeypatch):
    async def stop_half_way():
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(agent.run("Write"))
        write = changes.write_atomic

        def write_and_stop(path, *arguments, **options):
            if path.name == "f7":
                asyncio.run_coroutine_threadsafe(cancel(task), loop).result()
            write(path, *arguments, **options)

        monkeypatch.setattr(changes, "write_atomic", write_and_stop)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(os.listdir()) == 40

    async def cancel(task):
        task.cancel()
        await asyncio.sleep(0.05)

    agent = coder(apply(*(line for n in range(40) for line in (f"*** Add File: f{n}", "+x"))), "Fine.")
    asyncio.run(stop_half_way())
    assert len(history().summary(0).files) == 40
    (told,) = [item for item in agent.run_sync("Next").history if isinstance(item, ToolCallResult)]
    assert told.status == "success" and told.result_text.count("Created") == 40
    asyncio.run(history().undo())
    assert os.listdir() == []


def test_a_patch_that_fails_half_way_is_no_turn(monkeypatch):
    def fail_on_b(path, *arguments, **options):
        if path.name == "b":
            raise OSError(28, "No space left on device")
        write(path, *arguments, **options)

    write = changes.write_atomic
    monkeypatch.setattr(changes, "write_atomic", fail_on_b)
    coder(apply("*** Add File: new/a", "+x", "*** Add File: b", "+x"), "Oh.").run_sync("Write")
    assert os.listdir() == []
    with pytest.raises(FabricaError, match="nothing to undo"):
        asyncio.run(history().undo())


def test_child_agents_and_the_users_own_tools_belong_to_the_turn():
    def stamp() -> str:
        """Write a file, as an MCP server might."""
        return str(Path("stamped").write_text("x"))

    model = ScriptedModel(Reply.call("write_file", path="written", content="x"), run("touch ran"), "Did it.")
    child = Agent(model=model, tools=workspace_tools(".", write=True, shell=True, approved=["write", "shell"]))
    tools = [child.as_tool("helper", "Helps."), stamp]
    coder(Reply.call("helper", task="Write"), Reply.call("stamp"), "Done.", tools=tools).run_sync("Go")
    undone = asyncio.run(history().undo())
    assert (undone.removed, undone.contested) == (["ran", "stamped", "written"], ["ran", "stamped"])


@pytest.mark.parametrize("is_coder", [False, True])
def test_what_follows_a_handoff_belongs_to_the_same_turn(is_coder):
    if is_coder:
        target = coder(run("touch later"), "Done.", session=None)
    else:
        tools = workspace_tools(".", shell=True, approved=["shell"])
        target = Agent(model=ScriptedModel(run("touch later"), "Done."), tools=tools)
    coder(apply("*** Add File: first", "+x"), Reply.call("go"), tools=[target.as_handoff("go")]).run_sync("Go")
    assert asyncio.run(history().undo()).removed == ["first", "later"]


def test_a_session_that_is_given_to_one_run_gets_that_turn():
    coder(apply("*** Add File: a", "+x"), "Done.", session=None).run_sync("Write", session="t")
    assert asyncio.run(history("t").undo()).removed == ["a"]


def test_the_write_tools_of_run_can_be_undone_in_a_session(backend, cli):
    make({"a": "mine"})
    backend.script(Reply.call("write_file", path="a", content="x"), "Done.")
    assert "sessions undo s" in cli("run", "--session", "s", "--tools", "write", "--approve", "write", "Go").stderr
    cli("sessions", "undo", "s")
    assert tree() == {"a": b"mine"}


def test_a_run_that_can_write_gets_a_session_for_undo(backend, cli):
    make({"a": "mine"})
    backend.script(Reply.call("write_file", path="a", content="x"), "Done.")
    answer = json.loads(cli("run", "--tools", "write", "--approve", "write", "--json", "Go").stdout)
    cli("sessions", "undo", answer["session"])
    assert tree() == {"a": b"mine"}


def test_a_fork_is_rewound_with_its_files_and_nothing_is_lost():
    agent = coder(*(reply for name in "abc" for reply in (apply(f"*** Add File: {name}", "+x"), "Done.")))
    for name in "abc":
        agent.run_sync(f"Write {name}")
    original = Session("s").export()
    second = Session("s").prompts()[1]
    fork = Session("s").fork("t", before=second.number)
    assert second.text == "Write b" and [prompt.text for prompt in fork.prompts()] == ["Write a"]
    assert asyncio.run(history("t").rewind(second.number)).removed == ["b", "c"]
    assert Session("s").export() == original
    Session("s").delete()
    assert asyncio.run(history("t").redo()).restored == ["b", "c"]
    asyncio.run(history("t").undo())
    assert asyncio.run(history("t").undo()).removed == ["a"]
    fork.delete()
    assert list(fork.shared_folder.iterdir()) == []


def test_a_fork_that_kept_the_files_does_not_take_them_back_with_a_later_prompt():
    agent = coder("Hi.", *[Reply.call("list_files")] * 4, apply("*** Add File: kept", "+x"), "Done.")
    agent.run_sync("One")
    agent.run_sync("Two")
    fork = Session("s").fork("t", before=Session("s").prompts()[1].number)
    coder(apply("*** Add File: new", "+x"), "Done.", session="t").run_sync("Three")
    assert asyncio.run(history("t").rewind(fork.prompts()[-1].number)).removed == ["new"]


def test_fork_goes_on_from_the_cached_conversation(backend, cli):
    backend.script("1", "2", "3")
    cli("run", "--session", "s", "One")
    cli("run", "--session", "s", "Two")
    assert cli("sessions", "fork", "s", "t", "--before", 2).exit_code == 0
    cli("run", "--session", "t", "Other")
    _, original, forked = backend.requests
    assert forked.items[:-1] == original.items[:-1] and len(forked.items) == 3
    assert forked.json["prompt_cache_key"] == original.json["prompt_cache_key"]
    for arguments, said in [
        (("s", "t"), "already a session named t"),
        (("x", "y"), "no session named x"),
        (("s", "y", "--before", 3), "has 2 messages from you"),
    ]:
        assert said in cli("sessions", "fork", *arguments).stderr
    cli("sessions", "fork", "s", "whole")
    assert Session("whole").export()["items"] == Session("s").export()["items"]


def test_list_shows_the_size_and_prune_frees_it(backend, cli):
    make({"big": os.urandom(2**21), "small": "x"})
    backend.script(run("rm small"), "Done.")
    cli(*CODE, "Go")
    listed = json.loads(cli("sessions", "list", "--json").stdout)
    assert listed["shared_bytes"] > 2**21 > listed["sessions"][0]["bytes"] > 0
    shown = cli("sessions", "list")
    assert "SIZE" in shown.stdout and "2.0 MiB. `fabrica sessions prune`" in shown.stderr
    assert json.loads(cli("sessions", "prune", "--older-than", 1, "--json").stdout)["freed_bytes"] > 2**21
    cli("sessions", "undo", "s")
    assert Path("small").exists()
    assert json.loads(cli("sessions", "prune", "--older-than", 0, "--json").stdout)["bytes"] == 0
    assert Session("s").prompts()


def test_no_content_of_the_users_is_lost_in_a_few_seeded_turns():
    assert check_that_no_work_is_lost(6, kill_share=0.1, seed=2, large_bytes=2**20)["contents"] > 5
