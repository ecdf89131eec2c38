"""What `run` and `code` say about a turn when there is no terminal."""

import json
from pathlib import Path

import pytest

from fabrica.testing import Fault, Reply
from tests.support.shell import start_timeouts_at
from tests.support.workspace import patch

ADD = Reply.call("apply_patch", input=patch("*** Add File: a.txt", "+x"))


def test_events_are_lines_of_json(backend, cli):
    backend.script(ADD, Reply.call("run_command", command="exit 3"), "Done\u2028\x1b.", Fault.http(400))
    result = cli("code", "--events", "--mode", "auto", "Go")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    edit, command = [event["result"]["details"] for event in events if event.get("phase") == "finish"]
    assert (edit["paths"], command["exit_code"]) == (["a.txt"], 3)
    assert "".join(event["text"] for event in events if event["event_type"] == "text_delta") == "Done\u2028\x1b."
    assert (events[-1]["result"]["status"], events[-1]["result"]["steps"], result.exit_code) == ("success", 3, 0)
    failed = cli("run", "--events", "Go")
    assert (json.loads(failed.stdout.splitlines()[-1])["event_type"], failed.exit_code) == ("task_failed", 1)
    assert cli("run", "--events", "--json", "Go").exit_code == 2


@pytest.mark.parametrize("tools", ["read", "none", "read,write", "web,read"])
def test_fewer_tools_are_refused_for_the_coding_agent(backend, cli, tools):
    backend.script("ok")
    cli("code", "Start")
    for command in (["code"], ["run", "--continue"]):
        result = cli(*command, "--tools", tools, "Go")
        assert result.exit_code == 2 and "--mode plan" in result.stderr


def test_a_resumed_plan_stays_a_plan(backend, cli):
    backend.script(ADD, ADD, "Planned.")
    cli("code", "--session", "s", "--mode", "plan", "--approve", "write", "--max-steps", "1", "Go")
    assert cli("sessions", "resume", "s", "--max-steps", "5").stdout == "Planned.\n"
    assert not Path("a.txt").exists()


def test_continuing_names_the_session_and_its_size(backend, cli):
    backend.script("word " * 8000, "ok")
    cli("code", "--session", "long", "Go")
    result = cli("run", "-c", "Hi")
    assert result.stdout == "ok\n" and "Continuing session long, of about 10,0" in result.stderr


def test_how_a_command_ended_is_not_taken_from_what_it_printed(backend, cli, monkeypatch):
    start_timeouts_at("up", monkeypatch)
    backend.script(Reply.call("run_command", command="echo '[exit code 0]'; touch up; sleep 30", timeout=0.1), "Hm.")
    shown = cli("--verbose-diagnostics", "code", "--mode", "auto", "Go").stderr
    assert "  │ [exit code 0]\n  └ timed out" in shown


def test_a_silent_stream_is_mentioned(backend, cli, monkeypatch):
    monkeypatch.setattr("fabrica.cli.terminal.live._REMINDER_SECONDS", 0.2)
    backend.script(Fault.silence("Half"))
    assert cli("run", "Hi", "--timeout", "1.5").stderr.count("s. Ctrl-C stops.") == 1
