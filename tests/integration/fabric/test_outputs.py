"""Output files, and finished tasks in a session. `Conformance` has what differs between runtimes."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.fabric import compose_fabric_agent, find_fabric_agent
from fabrica.sessions import Session
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import FABRICA, wait_until
from tests.support.fabrics import solo, write_team

TWO = "one: {description: A}\ntwo: {description: B}\n"


def run(*replies, inputs=None, session=None, **options):
    agent = compose_fabric_agent(find_fabric_agent("crew"), model=ScriptedModel(*replies), **options)
    return agent.run_sync(inputs, session=session)


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ({}, False),
        ({"allow_tools": ["edit_file"]}, False),
        ({"ask": lambda *_: False}, False),
        ({"ask": lambda question, detail: "tasks.yaml:1" in detail}, True),
        ({"allow_tools": ["output_file"]}, True),
        ({"allow_tools": ["FileWriteTool"]}, True),
    ],
)
def test_a_file_is_written_only_with_a_grant(options, written, caplog):
    write_team(tasks="t: {description: 'On {topic}', output_file: 'out/{topic}.md'}")
    assert run("Text", inputs={"topic": "bees"}, **options).output == "Text"
    assert [path.read_text() for path in Path().glob("out/bees.md")] == ["Text\n"] * written
    assert ("--allow-tool output_file" in caplog.text) != written


@pytest.mark.parametrize(
    "path", ["../x", "/x", "~/x", "link/x", ".git/hooks/x", ".fabrica.toml", ".env", "new/", ".", "file/a/x", "..\\x"]
)
def test_a_path_that_cannot_be_written_is_refused_before_any_request(path, tmp_path):
    Path("link").symlink_to(tmp_path)
    Path("file").touch()
    write_team(tasks="t:\n  description: A\n  output_file: '{where}'\n")
    result = run(inputs={"where": path}, allow_tools=["output_file"])
    assert (result.status, result.steps) == ("invalid_manifest", 0) and "tasks.yaml:3: `output_file`" in result.error


def test_a_file_that_the_user_wrote_or_edited_is_kept(caplog):
    write_team(tasks="t: {description: A, output_file: day.md}")
    Path("day.md").write_text("mine")
    run("First", allow_tools=["output_file"])
    run("Second", allow_tools=["output_file"])
    Path("day.md").write_text("Second, corrected")
    run("Third", allow_tools=["output_file"])
    texts = {path.name: path.read_text() for path in Path().glob("day*")}
    assert texts == {"day.md": "Third\n", "day.edited.md": "mine", "day.edited-2.md": "Second, corrected"}
    assert "kept as day.edited-2.md" in caplog.text


def test_a_blank_path_is_refused_and_a_backslash_parts_folders():
    write_team(tasks="t: {description: A, output_file: '{where}'}")
    assert run(inputs={"where": " "}, allow_tools=["output_file"]).status == "missing_input"
    run("Text", inputs={"where": "out\\a.md"}, allow_tools=["output_file"])
    assert Path("out/a.md").read_text() == "Text\n"


def test_a_killed_run_goes_on(backend, cli):
    write_team(tasks=TWO)
    backend.script("first", Fault.silence("sec"), "second")
    command = ["fabric", "run", "crew", "--session", "s"]
    with subprocess.Popen([*FABRICA, *command], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(backend.requests) == 2, 60)
            assert json.loads(cli(*command, "--json").stdout)["status"] == "session_busy"
        finally:
            process.send_signal(signal.SIGKILL)
    ran = cli(*command)
    assert (ran.stdout, len(backend.requests)) == ("second\n", 3) and "one: kept from the session" in ran.stderr
    exported = Session("s").export()
    assert (exported["status"], exported["usage"]["requests"]) == ("success", 2)


def test_the_command_shows_sources_as_run_does(backend, cli):
    write_team("a: {tools: [web]}")
    backend.script(Reply("found", citations=[("https://example.com/a", "A")]))
    command = ["fabric", "run", "crew", "--allow-tool", "web", "--session", "s"]
    ran = cli(*command)
    assert ran.stdout == "found\n" and "1. A https://example.com/a" in ran.stderr
    assert json.loads(cli(*command, "--json").stdout)["citations"] == [{"url": "https://example.com/a", "title": "A"}]


def test_tasks_that_finish_at_once_are_all_kept():
    config = {**solo(), "tasks": {f"t{n}": {"description": f"Job {n}", "context": []} for n in range(20)}}
    agent = compose_fabric_agent(config, model=ScriptedModel(then=lambda request: request.items[0].text))
    first, second = agent.run_sync(session="s"), agent.run_sync(session="s")
    assert (first.steps, second.steps, second.task_outputs) == (20, 0, first.task_outputs)


def test_other_inputs_are_other_work_and_a_higher_limit_is_not():
    write_team(tasks="t: {description: 'On {input}'}")
    assert [run(name, inputs={"input": name}, session="s").output for name in ("a", "b")] == ["a", "b"]
    write_team("a: {role: Helper, max_iter: 500}", "t: {description: 'On {input}'}")
    assert run(inputs={"input": "a"}, session="s").output == "a"


@pytest.mark.parametrize(
    ("prompt", "status"), [("Hello", "invalid_input"), ("t: Do it\n\n[fabric-task 2 abc]", "store_too_new")]
)
def test_a_session_of_another_kind_is_left_alone(prompt, status):
    write_team()
    Agent(model=ScriptedModel("Hi"), session="s").run_sync(prompt)
    before = Session("s").export()
    assert run(session="s").status == status and Session("s").export() == before


def test_the_stored_form_of_version_1():
    agent = compose_fabric_agent(solo(), model=ScriptedModel("done"), workspace="/project")
    agent.run_sync(session="s")
    digest = "7dacfcfad9265cdc1a4ee1400c96eff7184924aa922bebbacecfda827ccc36f5"  # a change makes users pay again
    texts = [each["text"] for each in Session("s").export()["items"]]
    assert texts == [f"t: Do it\n\n[fabric-task 1 {digest}]", "done"]
