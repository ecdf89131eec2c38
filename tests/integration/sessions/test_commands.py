import json
import os
import shlex
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.sessions import Session
from fabrica.testing import Fault, Reply, ScriptedModel

WRITE = Reply.call("write_file", path="out.txt", content="made")


def listed(cli):
    return {each["name"]: each for each in json.loads(cli("sessions", "list", "--json").stdout)["sessions"]}


def test_listing_nothing_creates_nothing(cli, home):
    result = cli("sessions", "list")
    assert (result.exit_code, result.stdout, listed(cli)) == (0, "", {})
    assert "no sessions" in result.stderr
    assert list(home.iterdir()) == []


def test_list_show_export_and_delete(cli, backend):
    Path("a.txt").write_text("```\x1b]0;title\x07 body\n" + "long\n" * 300)
    backend.script(Reply.call("read_file", path="a.txt"), "It is \x1b[2Jlong.", "Other")
    cli("run", "--session", "日本 1", "--tools", "read", "What is\nin a.txt?")
    cli("run", "--session", "two", "Hi")

    first = listed(cli)["日本 1"]
    assert (first["status"], first["title"], first["usage"]["requests"]) == ("success", "What is in a.txt?", 2)
    assert [line.split()[0] for line in cli("sessions", "list").stdout.splitlines()] == ["NAME", "two", "日本"]

    shown, full = (cli("sessions", "show", "日本 1", *flags).stdout for flags in ([], ["--full"]))
    assert "Call of read_file:" in shown and "It is long." in shown and "\x1b" not in full
    assert shown.count("long") < 300 < full.count("long")

    document = json.loads(cli("sessions", "export", "日本 1").stdout)
    assert document["version"] == 1 and document["options"]["agent"]["tools"] == ["read"]
    assert [item["type"] for item in document["items"]] == ["message", "tool_call", "tool_result", "assistant"]
    assert document["items"][-1]["text"] == "It is \x1b[2Jlong."
    assert "## Result of read_file\n\n````\n" in cli("sessions", "export", "日本 1", "--format", "markdown").stdout

    result = cli("sessions", "delete", "nope", "two", "--json")
    assert (result.exit_code, json.loads(result.stdout)["deleted"], list(listed(cli))) == (1, ["two"], ["日本 1"])


@pytest.mark.parametrize("action", ["show", "export", "delete", "resume"])
def test_an_unknown_session_is_an_error(cli, action):
    result = cli("sessions", action, "nope")
    assert result.exit_code == 1 and "no session named nope" in result.stderr


async def test_a_running_session_shows_as_such_and_cannot_be_deleted(cli):
    await Agent(model=ScriptedModel("Hi"), session="s").run("Hello")
    async with Session("s").open() as journal:
        await journal.append(journal.history[:1])
        assert listed(cli)["s"]["status"] == "running"
        assert "in use" in cli("sessions", "delete", "s").stderr
    assert listed(cli)["s"]["status"] == "interrupted"


@pytest.fixture
def stopped(cli, backend, tmp_path, monkeypatch):
    """A run that stopped with a write still to do. The working folder has changed since."""
    backend.script(WRITE, "Done")
    flags = ["--tools", "write", "--approve", "write", "--instructions", "Be brief.", "-m", "gpt-6-luna"]
    result = cli("run", "--session", "s", "--max-steps", 1, *flags, "Write it")
    assert "fabrica sessions resume s" in result.stderr and listed(cli)["s"]["status"] == "max_steps"
    folder = Path.cwd()
    monkeypatch.chdir(tmp_path)
    return folder


def test_resume_rebuilds_the_same_agent_in_the_same_folder(cli, backend, stopped):
    result = cli("sessions", "resume", "s")
    assert (result.exit_code, result.stdout, (stopped / "out.txt").read_text()) == (0, "Done\n", "made")
    assert "--approve write" in result.stderr
    assert backend.requests[1].body.startswith(backend.requests[0].body.removesuffix(b"]}"))
    assert listed(cli)["s"]["folder"] == str(stopped)


def test_resume_can_drop_the_approvals_and_replace_flags(cli, backend, stopped):
    assert cli("sessions", "resume", "s", "--no-approve", "--max-steps", 9, "-m", "gpt-6.2-sol").exit_code == 0
    assert not (stopped / "out.txt").exists() and backend.requests[-1].json["model"] == "gpt-6.2-sol"
    stored = Session("s").export()["options"]["agent"]
    assert (stored["approve"], stored["max_steps"]) == ([], 9)


def test_resume_says_when_the_folder_is_gone(cli, stopped):
    os.rmdir(stopped)
    assert "is gone" in cli("sessions", "resume", "s").stderr


def test_a_run_stopped_by_the_quota_reserve_resumes(cli, backend):
    backend.script(Reply(calls=[("list_files", {})], used_percent=85), "Done")
    assert cli("run", "--session", "s", "--tools", "read", "--quota-reserve", 20, "Go").exit_code == 1
    assert json.loads(cli("sessions", "resume", "s", "--json").stdout)["status"] == "quota_reserve"
    assert len(backend.requests) == 1
    backend.account.used_percent = 0
    assert cli("sessions", "resume", "s").stdout == "Done\n"


def test_resume_sends_no_key_to_an_endpoint_that_is_no_longer_the_configured_one(cli, backend, monkeypatch):
    backend.script(WRITE, "Done")
    monkeypatch.setenv("FABRICA_API_KEY", "key-canary")
    endpoint = ["--provider", "chat", "-m", "m", "--base-url", backend.openai_url]
    cli("run", "--session", "s", "--max-steps", 1, *endpoint, "Go")
    assert "canary" not in cli("sessions", "export", "s").stdout
    monkeypatch.setenv("FABRICA_BASE_URL", f"{backend.origin}/other")
    assert "another endpoint" in cli("sessions", "resume", "s").stderr and len(backend.requests) == 1
    monkeypatch.delenv("FABRICA_BASE_URL")
    assert cli("sessions", "resume", "s").stdout == "Done\n"


def test_a_session_of_a_python_program_is_resumed_there(cli):
    Agent(model=ScriptedModel("Hi"), session="s").run_sync("Hello")
    assert "from Python" in cli("sessions", "resume", "s").stderr


def test_a_key_in_the_base_url_is_not_stored_but_is_used_on_resume(backend, cli, monkeypatch):
    monkeypatch.setenv("FABRICA_BASE_URL", f"{backend.openai_url}?key=canary")
    backend.script(Reply.call("absent"), "done")
    cli("run", "hi", "--provider", "chat", "-m", "m", "--session", "s", "--max-steps", 1)
    assert cli("sessions", "resume", "s").stdout == "done\n"
    assert backend.requests[-1].path.endswith("?key=canary") and "canary" not in cli("sessions", "export", "s").stdout


def test_resume_keeps_the_default_model_whatever_is_configured_later(cli, backend, monkeypatch):
    backend.script(Reply.call("absent"), "Done")
    cli("run", "--session", "s", "--max-steps", 1, "Go")
    for key, value in {"PROVIDER": "chat", "MODEL": "llama", "REASONING_EFFORT": "high"}.items():
        monkeypatch.setenv(f"FABRICA_{key}", value)
    assert cli("sessions", "resume", "s").stdout == "Done\n"
    assert backend.requests[1].body.startswith(backend.requests[0].body.removesuffix(b"]}"))


@pytest.mark.parametrize("name", ["it's mine", "-x", "計画\u3000一", "نامه\u200cها"])
def test_a_failed_run_gives_a_command_that_resumes_it(cli, backend, name):
    backend.script(Fault.http(400, {"detail": "No"}), "Done")
    hint = cli("run", "--session", name, "Go").stderr.partition("To go on: fabrica ")[2]
    assert cli(*shlex.split(hint)).stdout == "Done\n"


def test_listing_leaves_an_empty_file_alone(cli):
    Path("empty").touch()
    assert cli("sessions", "list", "--store", "empty").exit_code == 0
    assert [(path.name, path.stat().st_size) for path in Path().iterdir()] == [("empty", 0)]
