import json
import os
import re
from pathlib import Path

import click
import pytest

from fabrica import Usage
from fabrica.cli.main import cli as root
from fabrica.system.settings import user_file
from fabrica.testing import Reply
from tests.support import every_command

ESCAPE = "\x1b]0;owned\x07\x1b[2J"


@pytest.mark.parametrize("line", ["--print-usage run hi", "run hi --print-usage"])
def test_a_reporting_flag_works_before_and_after_the_command(backend, cli, line):
    backend.script(Reply("ok", usage=Usage(1000, 5, cached_tokens=900)))
    assert "1,000 input tokens (900 cached, 90%)" in cli(*line.split()).stderr


def test_diagnostics_can_be_asked_for_after_the_command(backend, cli):
    backend.script(then="ok")
    assert (cli("run", "hi").stderr, bool(cli("run", "hi", "--verbose-diagnostics").stderr)) == ("", True)


@pytest.mark.parametrize(
    ("line", "suggestion"),
    [
        ("comit", "'commit'"),
        ("sessions lst", "'list'"),
        ("run --modle x", "--model"),
        ("--print-usag", "--print-usage"),
    ],
)
def test_a_typing_mistake_gets_a_suggestion(cli, line, suggestion):
    result = cli(*line.split())
    assert result.exit_code == 2 and suggestion in re.split("Did you mean|Possible options", result.stderr)[1]


@pytest.mark.parametrize(
    "arguments",
    [("batch", "a.jsonl", ESCAPE), (f"--{ESCAPE}",), (ESCAPE,), ("run", f"--{ESCAPE}"), ("sessions", "list", ESCAPE)],
)
def test_a_usage_error_holds_no_terminal_escape(cli, arguments):
    Path("a.jsonl").touch()
    result = cli(*arguments)
    assert result.exit_code == 2 and "\x1b" not in result.stderr and "\x07" not in result.stderr


def test_a_long_list_of_flags_is_grouped(cli):
    text = cli("run", "--help").stdout
    assert "--max-steps" in text.partition("\nBudgets:")[2] and "--file" in text.partition("\nModel:")[0]


def test_a_long_help_ends_with_its_examples(cli):
    texts = {path: cli(*path.split(), "--help").stdout for path, _ in every_command(root)}
    grouped = {path: text for path, text in texts.items() if "\nBudgets:\n" in text}
    assert {"run", "batch", "eval", "commit", "sessions resume"} <= set(grouped)
    for path, text in grouped.items():
        before, _, examples = text.partition("\n\nExamples:\n")
        assert examples.startswith(f"  fabrica {path}") and "\n\n" not in examples
        assert examples.splitlines()[-1] not in before


def test_every_command_has_an_example():
    lacking = [path for path, command in every_command(root) if f"fabrica {path}" not in (command.help or "")]
    assert [path for path in lacking if not isinstance(dict(every_command(root))[path], click.Group)] == []


def configure(text):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(text)


def tool_names(request):
    return [tool.get("name", tool["type"]) for tool in request.json.get("tools", [])]


def test_the_users_config_holds_defaults_that_flags_replace(backend, cli):
    configure('instructions = "Be terse."\ntools = ["read"]')
    backend.script(then="ok")
    cli("run", "hi")
    cli("run", "hi", "--tools", "none", "--instructions", "Be kind.")
    first, second = backend.requests
    assert (first.instructions, tool_names(first)[0]) == ("Be terse.", "read_file")
    assert (second.instructions, tool_names(second)) == ("Be kind.", [])


@pytest.mark.parametrize("line", ['instructions = "x"', 'tools = ["shell"]', 'mcp_config = "/x"', 'unmasked = ["*"]'])
def test_a_project_may_not_hold_them(backend, cli, line):
    Path(".fabrica.toml").write_text(line)
    assert "a project may set only" in cli("run", "hi").stderr and backend.requests == []


@pytest.mark.parametrize(
    ("line", "problem"), [('tools = ["reed"]', "The sets are"), ('mcp_config = "m.json"', "absolute")]
)
def test_a_wrong_default_is_named_with_its_file(cli, line, problem):
    configure(line)
    message = cli("run", "hi").stderr
    assert problem in message and "config.toml" in message


def test_continue_brings_back_the_model_tools_and_instructions_but_no_approval(backend, cli):
    backend.script("one", Reply.call("write_file", path="a.txt", content="x"), "two")
    flags = ("-m", "gpt-6-luna", "--tools", "write", "--approve", "write", "--instructions", "Be terse.")
    cli("run", "first", "--session", "s", *flags)
    assert cli("run", "second", "--continue").stdout == "two\n"
    assert backend.requests[1].body.startswith(backend.requests[0].body.removesuffix(b"]}"))
    assert not os.path.exists("a.txt")


def test_flags_win_over_what_continue_brings_back(backend, cli):
    backend.script("one", Reply.call("write_file", path="a.txt", content="x"), "two")
    cli("run", "first", "--session", "s", "-m", "gpt-6-luna", "--tools", "write")
    cli("run", "second", "-c", "-m", "gpt-6.2-sol", "--approve", "write")
    assert (backend.requests[1].json["model"], Path("a.txt").read_text()) == ("gpt-6.2-sol", "x")


def test_continue_with_no_session_says_so(cli):
    assert json.loads(cli("run", "hi", "--continue", "--json").stdout)["status"] == "unknown_session"


def test_files_go_in_as_a_pdf_or_as_text(backend, cli):
    Path("a.pdf").write_bytes(b"%PDF-1.4 body")
    Path("notes.txt").write_text("one\r\ntwo", encoding="utf-16")
    Path("a.zip").write_bytes(b"PK\x03\x04\x00\xff")
    backend.script("ok")
    assert cli("run", "Read", "--file", "a.pdf", "--file", "notes.txt").stdout == "ok\n"
    pdf, text = (item["content"][-1] for item in backend.requests[0].items[1:])
    assert (pdf["type"], pdf["filename"]) == ("input_file", "a.pdf")
    assert text["text"] == '<file name="notes.txt">\none\ntwo\n</file>'
    assert "a.zip is neither a PDF nor UTF-8 text" in cli("run", "Read", "--file", "a.zip").stderr


def test_sources_of_a_search_are_in_the_json_and_in_the_session(backend, cli):
    backend.script(Reply("See it.", searches=["brick"], citations=[("https://example.com/b", "Bricks")]))
    document = json.loads(cli("run", "Search", "--tools", "web", "--json", "--session", "s").stdout)
    assert [(each["url"], each["title"]) for each in document["citations"]] == [("https://example.com/b", "Bricks")]
    assert tool_names(backend.requests[0]) == ["web_search"]
    assert "Bricks: https://example.com/b" in cli("sessions", "show", "s").stdout
    assert json.loads(cli("sessions", "resume", "s", "--json").stdout)["citations"] == document["citations"]


def test_a_provider_without_search_refuses_up_front(backend, cli):
    result = cli("run", "hi", "--tools", "web", "--provider", "chat", "-m", "m", "--base-url", backend.openai_url)
    assert (result.exit_code, backend.requests) == (1, []) and "has no web search" in result.stderr
