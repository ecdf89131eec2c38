import io
import json
import os
import sys

import pytest

from fabrica.router import commands


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it matters to a power cut alone, and is most of the time here


@pytest.fixture
def codex_home(tmp_path):
    (folder := tmp_path.resolve() / "codex home's").mkdir()
    return folder


@pytest.fixture
def router(cli, codex_home):
    """`router("install", ...)` checks the exit status, and returns the JSON."""

    def run(*arguments, exit_code=0):
        result = cli("router", *arguments, "--codex-home", codex_home, "--json")
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture
def hook(codex_home, monkeypatch, capsys):
    """The installed hook's answer to a document, or None."""
    names = {event: name for name, event in commands.EVENTS.items()}

    def run(document):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(document).encode())))
        assert commands.run([names[document["hook_event_name"]], "--codex-home", str(codex_home)]) == 0
        answer = capsys.readouterr().out
        return json.loads(answer)["hookSpecificOutput"] if answer else None

    return run
