"""The ledger, and `fabrica usage --by`."""

import asyncio
import json
import os
import random
import stat
from pathlib import Path

import pytest

from fabrica import Agent, Rate, Usage
from fabrica.coding import coding_agent
from fabrica.integrations.bridge import Bridge
from fabrica.integrations.prompt import Prompt
from fabrica.models import CodexModel, ResponsesModel
from fabrica.system import ledger
from fabrica.testing import Fault, LoopbackBackend, RecordedModel, Reply, ScriptedModel
from tests.support import code_blocks
from tests.support.fabrics import write_team
from tests.support.git import Repo
from tests.support.ledgers import write_at_once

SPENT = Usage(input_tokens=100_000, output_tokens=2_000, cached_tokens=80_000)  # 1.7 credits


def entries():
    return [json.loads(line) for line in ledger.ledger_file().read_text().splitlines()]


def line(day="2026-12-01", project="/shop", session=None, model="gpt-6.2-sol", credits=1.7, version=1):
    entry = [version, f"{day}T10:00:00+01:00", "code", project, session, model, 100_000, 80_000, 2000, 500, credits]
    return json.dumps(entry, separators=(",", ":")) + "\n"


def write(*lines):
    ledger.ledger_file().parent.mkdir(parents=True, exist_ok=True)
    ledger.ledger_file().write_text("".join(lines))


def test_a_request_is_recorded_with_its_origin_and_none_of_its_content(backend, cli, monkeypatch, today):
    repo = Repo().write({"src/a.py": ""})
    monkeypatch.chdir("src")
    backend.script(Reply("Private answer", usage=SPENT))
    cli("run", "--session", "fix", "--instructions", "Private rules", "Private question")
    ((version, time, *rest),) = entries()
    assert (version, time[:10]) == (1, today)
    assert rest == ["run", str(repo.path), "fix", "gpt-6.2-sol", 100_000, 80_000, 2000, 0, 1.7]
    assert stat.S_IMODE(ledger.ledger_file().stat().st_mode) == 0o600


def test_the_project_is_the_workspace(backend, cli, tmp_path):
    backend.script(then="Hello")
    cli("run", "--tools", "read", "--workspace", tmp_path, "Hi")
    Agent().run_sync("Hi")
    assert [entry[2:4] for entry in entries()] == [["run", str(tmp_path)], ["python", os.getcwd()]]


async def test_agents_in_one_process_each_have_their_own_project(backend, tmp_path):
    def answer(request):
        is_first_step = request.json.get("tools") and not request.tool_outputs
        return Reply.call("helper", task="Help") if is_first_step else Reply("Done")

    backend.script(then=answer)
    folders = [tmp_path / "shop", tmp_path / "blog"]
    for folder in folders:
        folder.mkdir()
    agents = [coding_agent(folder, tools=[Agent().as_tool("helper", "Helps.")]) for folder in folders]
    await asyncio.gather(*(agent.run("Hi") for agent in agents))
    assert sorted(entry[3] for entry in entries()) == sorted(map(str, folders * 3))


def test_children_teams_adapters_and_cut_off_answers_are_recorded(backend, cli):
    backend.script(Reply.call("helper", task="Help"), "Helped", "Done", Fault.incomplete("Hel"), then="Hello")
    child = Agent().as_tool("helper", "Helps.")
    assert Agent(tools=[child], session="parent").run_sync("Hi").succeeded
    assert Agent().run_sync("Hi").status == "incomplete"
    write_team()
    cli("fabric", "run", "crew", "--session", "team")
    assert [entry[4] for entry in entries()] == ["parent", "parent", "parent", None, "team"]


async def test_a_frameworks_request_is_recorded(backend):
    backend.script(Reply("Hello", usage=SPENT))
    await Bridge(None, lambda error: None).answer(Prompt(instructions=["Hi"]))
    assert [entry[-1] for entry in entries()] == [1.7]


def test_the_setting_turns_it_off(backend, cli, monkeypatch):
    monkeypatch.setenv("FABRICA_LEDGER", "false")
    backend.script(then="Hello")
    assert Agent().run_sync("Hi").succeeded
    assert not ledger.ledger_file().exists()
    result = cli("usage", "--by", "day")
    assert result.stdout == "No requests are recorded.\n" and "`ledger` is off" in result.stderr


def test_scripted_models_never_write_to_it(tmp_path):
    scripted = ScriptedModel(then="Hello", rate=Rate(1, 1, 1))
    with LoopbackBackend().script(then="Hello") as backend:
        backend.login(tmp_path)
        codex = CodexModel(base_url=backend.codex_url, auth_file=tmp_path / "auth.json")
        endpoint = ResponsesModel("gpt-6-luna", base_url=backend.openai_url)
        for model in (scripted, RecordedModel("it.json", scripted), RecordedModel("it.json"), codex, endpoint):
            assert Agent(model=model).run_sync("Hi").usage.credits > 0
    assert not ledger.ledger_file().exists()


@pytest.mark.parametrize("obstruct", [Path.mkdir, os.mkfifo, lambda path: path.symlink_to("/dev/full")])
def test_a_ledger_that_cannot_be_written_is_one_warning(backend, caplog, obstruct):
    ledger.ledger_file().parent.mkdir(parents=True)
    obstruct(ledger.ledger_file())
    backend.script(then="Hello")
    assert all(Agent().run_sync("Hi").succeeded for _ in range(2))
    assert caplog.text.count("Usage is not being recorded") == 1


def test_the_table(cli, home):
    shop = str(home / "shop")
    write(line(project=shop), line("2026-12-02", shop), line(project="/blog"), line(project="/lab", credits=None))
    assert cli("usage", "--by", "project").stdout.splitlines() == [
        "Project  Credits  Requests    Input  Cached  Output",
        "~/shop      3.40         2  200,000     80%   4,000  ████████████████",
        "/blog       1.70         1  100,000     80%   2,000  ████████░░░░░░░░",
        "/lab           -         1  100,000     80%   2,000  ░░░░░░░░░░░░░░░░",
        "Total       5.10         4  400,000     80%   8,000",
        "",
        "Credits are an estimate from each model's rate. Input and output are tokens.",
        "Credits leave out 1 request to a model with no rate. The setting `rates` gives it one.",
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--by", "day"], {"2026-11-30": 1.7, "2026-12-01": 1.7, "2026-12-02": None}),
        (["--since", "2026-12-01"], {"2026-12-01": 1.7, "2026-12-02": None}),
        (["--by", "session"], {"fix": 3.4, None: None}),
        (["--by", "model", "--since", "2026-12-01"], {"gpt-6.2-sol": 1.7, "own": None}),
    ],
)
def test_the_json(cli, flags, expected):
    write(line(session="fix"), line("2026-11-30", session="fix"), line("2026-12-02", model="own", credits=None))
    report = json.loads(cli("usage", "--json", *flags).stdout)
    assert [(row[report["by"]], row["credits"]) for row in report["rows"]] == list(expected.items())
    assert report["total"]["credits"] == sum(filter(None, expected.values()))
    assert report["total"]["unrated_requests"] == 1


def test_the_guide_shows_what_it_prints(cli, home):
    write(line(project=f"{home}/shop") * 2, line(project=f"{home}/blog"), line("2026-11-30"))
    command, shown = code_blocks("docs/guides/credits.md", "console")[0].split("\n", 1)
    assert cli(*command.split()[2:]).stdout == shown


def test_a_name_cannot_write_to_the_terminal_or_spoil_its_line(cli):
    ledger.record(ledger.ledger_file(), "model", SPENT, 'a\x1b[2J\n\udcff[1,"')
    result = cli("usage", "--by", "session")
    assert "\x1b" not in result.stdout and "100,000" in result.stdout and result.stderr == ""


def test_damage_costs_only_the_damaged_entries():
    chance = random.Random(1)
    for _ in range(50):
        cut = line()[: chance.randrange(1, len(line()) - 1)]
        damage = chance.choice([cut, f"{cut}\n", "\n", "{}\n", "[]\n", "[1,2]\n", "\0\0\0", line(credits="many")])
        write(line(), damage, line(), line())
        total = ledger.totals(ledger.ledger_file(), "model")["gpt-6.2-sol"]
        assert (total.requests, total.input_tokens) == (3, 300_000)


def test_a_newer_format_is_refused_by_name(cli):
    write(line(), line(version=2))
    result = cli("usage", "--by", "day")
    assert result.exit_code == 1 and "has format 2, from a newer Fabrica" in result.stderr


def test_processes_write_at_once_and_some_are_killed(backend):
    write_at_once(backend, processes=3, killed=1, requests=20)
