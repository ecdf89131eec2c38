"""A program that was written against a release keeps working. Additions pass; a loss fails."""

import re
from importlib import metadata
from pathlib import Path

import pytest

import fabrica
from fabrica.fabric import get_runner
from tests.released import surface, tour
from tests.released.samples import LATEST, RELEASES, python_names

MODULES = sorted({module for release in RELEASES for module in release.surface("python.json")})
ANSWERS = LATEST.surface("json.json")


@pytest.mark.parametrize("module", [name for name in MODULES if not name.startswith("fabrica.integrations.")])
def test_python_names_parameters_and_attributes(module, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "packages/pytest-fabrica/src")
    losses = surface.python_losses(module, python_names(module))
    assert not losses, "\n".join(losses)


def test_the_options_of_a_fabric_runner():
    """Their signature does not name them."""
    unset = "model settings ask workspace mcp_config vendor_data timeout quota_reserve"
    get_runner("native", allow_tools=(), wait_for_quota=False, **dict.fromkeys(unset.split()))
    with pytest.raises((TypeError, ValueError)):
        get_runner("native", unknown=None)


def test_commands_and_flags():
    losses = surface.command_losses(LATEST.surface("commands.json"))
    assert not losses, "\n".join(losses)
    assert metadata.entry_points(group="console_scripts")["fabrica-router-hook"].load()


def test_extras():
    released = {"crewai", "langgraph", "local", "mcp", "openai", "otel", "pydantic-ai", "strands", "temporal", "vendor"}
    assert released <= set(metadata.metadata("fabrica-agents").get_all("Provides-Extra"))


@pytest.mark.parametrize("stop", ANSWERS)
def test_json_keys_statuses_and_exit_codes(stop, cli, backend):
    answers = tour.visit(stop, cli, backend)
    assert answers.keys() == ANSWERS[stop].keys()
    for command, (exit_code, document) in answers.items():
        released = ANSWERS[stop][command]
        assert exit_code == released["exit_code"], (command, document)
        assert released["status"] in (None, document.get("status")), (command, document)
        assert set(released["keys"]) - surface.json_keys(document) == set(), command


def test_error_codes():
    """The tour provokes the common ones. Of the rest, this shows only that the code still spells them."""
    source = "".join(file.read_text() for file in Path(fabrica.__file__).parent.rglob("*.py"))
    retired = {"undo_conflict"}  # undo goes ahead instead, now that redo can reverse it
    assert set(LATEST.surface("error-codes.json")) - set(re.findall(r'"(\w+)"', source)) == retired


@pytest.mark.parametrize(
    ("before", "now", "fits"),
    [
        ("(a, b=...)", "(a, b=..., c=..., *, d=...)", True),
        ("(a, *, b)", "(a, b=...)", True),
        ("(a, /)", "(renamed, /)", True),
        ("(*, a=...)", "(**options)", True),
        ("(a, b=...)", "(a)", False),
        ("(a, b=...)", "(a, b)", False),
        ("(a, b=...)", "(a, c=..., b=...)", False),
        ("(a, b=...)", "(a, *, b=...)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, *, b)", False),
        ("(*, a=...)", "(*, b=...)", False),
        ("(*steps)", "(steps=...)", False),
        ("(a)", "async (a)", False),
        ("(a)", "attribute", False),
    ],
)
def test_what_counts_as_a_break(before, now, fits):
    assert surface.is_compatible(before, now) is fits
