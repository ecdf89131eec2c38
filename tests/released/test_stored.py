"""What each release stored, and what its users wrote for it, opens whole and can be carried on."""

import asyncio
import csv
import json
import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import platformdirs
import pytest

from fabrica import Agent, history_from_json, history_to_json
from fabrica.batch import run_batch_sync
from fabrica.bootstrap import SelectedSkillScript, SkillScriptPolicyEvaluationCommand
from fabrica.bootstrap import create_skill_script_policy_evaluator as create_evaluator
from fabrica.coding.undo.history import UndoHistory
from fabrica.integrations.memo import decode_memo, encode_memo
from fabrica.models import ModelResponse
from fabrica.sessions import Session
from fabrica.testing import LoopbackChatGPT, RecordedModel, Reply
from fabrica.testing.issuer import SCOPES, Grant
from tests.released import tour
from tests.released.samples import (
    FIRST,
    LATEST,
    RELEASES,
    WRITTEN,
    assert_holds,
    lines_of,
    move_sessions,
    moved,
    restore_codex_home,
    unpack_coding_session,
)


@pytest.fixture(params=RELEASES, ids=str)
def release(request):
    return request.param


@pytest.fixture
def ask(cli):
    def ask(*arguments):
        result = cli(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return ask


@pytest.fixture
def store(release):
    return release.restore("sessions/sessions.db", platformdirs.user_data_path("fabrica") / "sessions.db")


def test_sessions_are_listed_and_exported_as_they_were(release, store, ask, cli):
    assert_holds(ask("sessions", "list"), release.stored("sessions/list.json"))
    for name in ("rich", "stopped"):
        assert_holds(ask("sessions", "export", name), release.stored(f"sessions/{name}.json"))
        assert_holds(json.loads(json.dumps(Session(name).export())), release.stored(f"sessions/{name}.json"))
    assert "Ça fuit! 🙂" in cli("sessions", "show", "rich").stdout


def test_a_compacted_session_that_crashed_in_a_call_goes_on(release, store, backend):
    ran = []

    def manual(page: int) -> str:
        ran.append(page)
        return "Descale it."

    def refund(order: str) -> str:
        ran.append(order)
        return "Refunded twice."

    backend.script("Refunded.", "You are welcome.")
    agent = Agent(model="gpt-5.6-sol", tools=[manual, refund], session="rich")
    result = agent.run_sync()
    assert (result.output_text, ran) == ("Refunded.", [4])
    assert [each.status for each in result.tool_results[-2:]] == ["interrupted", "success"]
    assert_holds(backend.requests[0].json["input"][:-2], release.stored("sessions/rich-resumed-input.json")[:-2])

    assert agent.run_sync("Thanks.").succeeded
    before = release.stored("sessions/rich.json")
    after = json.loads(json.dumps(Session("rich").export()))
    assert_holds(after["items"][: len(before["items"])], before["items"])
    assert after["usage"]["requests"] == before["usage"]["requests"] + 2


def test_a_stopped_session_resumes_with_the_flags_that_it_had(store, backend, ask, home, monkeypatch):
    move_sessions(store)
    monkeypatch.chdir(home)
    backend.script(Reply.call("write_file", path="mood.txt", content="mixed"), Reply.json({"mood": "mixed"}))
    assert ask("sessions", "resume", "stopped", "--max-steps", "5")["output"] == {"mood": "mixed"}
    assert (home / "project/mood.txt").read_text() == "mixed"
    first = backend.requests[0]
    assert first.json["reasoning"]["effort"] == "high"
    assert b"Be brief." in first.body and b"Write short sentences." in first.body
    assert "Best kettle" in first.tool_outputs[0]


def restore_batch(release, output):
    release.restore(f"batch/{output}", output)
    release.restore(f"batch/{output}.checkpoint", f"{output}.checkpoint")


def test_a_half_done_batch_on_the_default_model_runs_only_the_rest(release, backend, ask):
    """It resumes also when the default model is no longer the release's."""
    restore_batch(release, "moods.jsonl")
    backend.script(then=Reply.json({"mood": "new"}))
    report = ask(*release.stored("batch/command.json"))
    assert (report["reused"], report["succeeded"], len(backend.requests)) == (2, 5, 3)
    assert_holds(lines_of("moods.jsonl")[:2], lines_of(release.folder / "batch/moods.jsonl")[:2])
    assert [line["output"]["mood"] for line in lines_of("moods.jsonl")] == ["mixed", "最高", "new", "new", "new"]


def test_rows_that_an_upgrade_may_read_differently_are_announced_before_they_are_paid_for(release, backend, caplog):
    restore_batch(release, "counts.jsonl")
    backend.script(then=lambda request: str("reads it differently" in caplog.text))
    run_batch_sync(Agent("Count."), ["other"], "counts.jsonl")
    assert [line["output"] for line in lines_of("counts.jsonl")] == ["True"]


def test_a_half_done_batch_still_notices_another_agent(release, backend, cli):
    restore_batch(release, "moods.jsonl")
    result = cli(*release.stored("batch/command.json"), "--reasoning-effort", "high", "--json")
    assert json.loads(result.stdout)["status"] == "agent_changed"


def test_a_half_done_batch_of_a_fabric_agent_goes_on(release, backend, ask):
    restore_batch(release, "replies.jsonl")
    backend.script(then="New.")
    assert ask(*release.stored("batch/fabric-command.json"))["reused"] == 1
    assert [line["output"] for line in lines_of("replies.jsonl")] == ["We are sorry.", *["New."] * 4]


def test_a_half_done_batch_from_python_knows_its_rows_without_ids(release, backend):
    restore_batch(release, "counts.jsonl")
    backend.script(then="new")
    report = run_batch_sync(Agent("Count."), ["top", "again", "again", "again", "last"], "counts.jsonl")
    assert report.reused == 2
    assert [line["output"] for line in lines_of("counts.jsonl")] == ["new", "first", "second", "new", "new"]


@pytest.fixture
def codex_home(release, home):
    return restore_codex_home(release, home / "codex")


def run_installed_hook(codex_home, event, document):
    """As Codex would: the command in hooks.json, through a shell."""
    command = json.loads((codex_home / "hooks.json").read_bytes())["hooks"][event][-1]["hooks"][0]["command"]
    return subprocess.run(command, shell=True, input=document, capture_output=True, text=True, check=True).stdout


def test_an_installed_router_is_healthy_and_rolls_back_to_the_original_bytes(release, codex_home, ask):
    home = ("--codex-home", codex_home)
    assert ask("router", "status", *home)["state"] == "installed"
    assert_holds(ask("router", "log", *home), release.stored("router/log.json"))
    assert_holds(
        ask("router", "policy", *home), json.loads(moved((release.folder / "router/policy.json").read_bytes()))
    )
    assert ask("router", "rollback", *home)["state"] == "not_installed"
    for name in ("config.toml", "hooks.json"):
        assert (codex_home / name).read_bytes() == (WRITTEN / "codex" / name).read_bytes()


def test_an_installed_router_takes_a_new_policy(codex_home, ask):
    Path("new.toml").write_text('routine = [{ model = "gpt-6-luna", effort = "low" }]\n')
    assert ask("router", "install", "--codex-home", codex_home, "--policy", "new.toml")["state"] == "installed"
    assert ask("router", "policy", "--codex-home", codex_home)["max_children"] is None


def test_the_installed_hooks_go_on_with_their_count(codex_home):
    start = tour.hook_event("SessionStart", source="startup")
    assert "gpt-6-luna" in run_installed_hook(codex_home, "SessionStart", start)
    assert run_installed_hook(codex_home, "PreToolUse", tour.spawn("c3")) == ""
    third_child = json.loads(run_installed_hook(codex_home, "PreToolUse", tour.spawn("c4")))
    assert third_child["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_a_kept_commit_message_is_committed_without_a_model(release, ask):
    tour.stage_a_greeting()
    release.restore("commit/fabrica-message.json", ".git/fabrica-message.json")
    assert ask("commit", "--reuse", "--yes")["committed"]
    assert tour.git("log", "-1", "--format=%B") == release.stored("commit/fabrica-message.json")["message"]


def test_an_installed_git_hook_writes_a_message_and_can_be_removed(release, backend, cli):
    tour.stage_a_greeting()
    hook = release.restore("commit/prepare-commit-msg", ".git/hooks/prepare-commit-msg")
    hook.write_bytes(moved(hook.read_bytes()))
    hook.chmod(0o755)
    backend.script(then=tour.DRAFT)
    tour.git("-c", "core.editor=true", "commit")
    assert tour.git("log", "-1", "--format=%s") == "feat: greet 東京"
    assert cli("git-hook", "uninstall").exit_code == 0
    assert not hook.exists()


def test_an_approval_of_a_skills_tree_still_holds(release, cli):
    approval = release.stored("skills/approval.json")
    script = SelectedSkillScript("house-style", "scripts/words.sh")
    metadata = create_evaluator().evaluate(SkillScriptPolicyEvaluationCommand(script)).metadata
    assert (metadata.content_digest, metadata.tree_digest) == (approval["content_digest"], approval["tree_digest"])
    command = approval["approve_tree_command"].split()[1:]
    assert cli(*command).stdout == 'Say "use", not "utilise".\n'


def test_settings_and_runner_files_keep_their_meaning(cli, ask, home):
    shutil.copytree(home / "settings", platformdirs.user_config_path("fabrica"), dirs_exist_ok=True)
    shutil.copyfile(home / "settings/project.toml", ".fabrica.toml")
    rows = json.loads(cli("doctor", "--json").stdout)["settings"]
    assert_holds({key: row["value"] for key, row in rows.items()}, FIRST.stored("settings/values.json"))
    answer = ask("fabric", "run", "--runner", "parrot", "-i", "Hello", "--auto-approve")
    assert answer["output_text"] == FIRST.stored("settings/runner-output.json")


def test_each_setting_keeps_its_variable(cli, monkeypatch):
    values = FIRST.stored("settings/values.json") | {"codex_base_url": "http://127.0.0.1:8080/backend-api"}
    for key, value in values.items():
        monkeypatch.setenv(f"FABRICA_{key.upper()}", ",".join(value) if key == "exclude" else str(value))
    rows = json.loads(cli("doctor", "--json").stdout)["settings"]
    assert_holds({key: row["value"] for key, row in rows.items()}, values)


def test_a_memo_is_read_whole_and_written_as_the_release_wrote_it(release):
    """tests/interop/released carries each framework's conversation on."""
    memo = release.stored("memos/langchain.json")[1]["data"]["additional_kwargs"]["fabrica"]
    reasoning, commentary, call = decode_memo(memo)
    assert (reasoning.summary, commentary.text) == (("Use the tool.",), "Adding.")
    assert_holds(json.loads(encode_memo(ModelResponse((reasoning, commentary, call), "any"))), json.loads(memo))


# The first release had none of these.


def data_folder():
    return platformdirs.user_data_path("fabrica")


def test_a_session_that_was_handed_over_and_paused_goes_on(backend, ask):
    LATEST.restore("conversations/sessions.db", data_folder() / "sessions.db")
    released = LATEST.stored("conversations/desk.json")
    assert_holds(ask("sessions", "export", "desk"), released)
    refunded = []
    desk = tour.support_desk(refunded, session="desk")
    first, second = desk.run_sync().pending
    backend.script("One is refunded.")
    result = desk.run_sync(approvals={first.call_id: True, second.call_id: "It is fine."})
    assert (result.output_text, result.agent, refunded) == ("One is refunded.", "billing", ["a17"])
    assert b"invoice.pdf" in backend.requests[0].body


def test_a_history_goes_on_with_its_cache_key(backend):
    text = (LATEST.folder / "conversations/history.json").read_text()
    assert_holds(json.loads(history_to_json(history_from_json(text)))["items"], json.loads(text)["items"])
    refunded = []
    desk = tour.support_desk(refunded)
    paused = desk.run_sync(history=history_from_json(text))
    backend.script("Refunded.")
    result = desk.run_sync(history=paused.history, approvals={call.call_id: True for call in paused.pending})
    assert (result.agent, refunded) == ("billing", ["a17", "a18"])
    released = LATEST.stored("conversations/history-next-request.json")
    request = backend.requests[0]
    assert_holds(request.items, released["input"])
    assert (request.instructions, request.json["prompt_cache_key"]) == ("Refund.", released["prompt_cache_key"])


def test_a_session_goes_on_from_its_summary(backend):
    LATEST.restore("conversations/sessions.db", data_folder() / "sessions.db")
    backend.script("Yes.")
    assert Agent(model="gpt-5.6-sol", session="compacted").run_sync("Again?").succeeded
    assert_holds(backend.requests[0].items, LATEST.stored("conversations/compacted-next-input.json"))


@pytest.fixture
def coding_session(home, monkeypatch):
    """Gives the project's files before each of the session's two turns, and after the last."""
    monkeypatch.chdir(home)
    unpack_coding_session(LATEST, data_folder(), home.resolve() / "project")
    monkeypatch.chdir(home / "project")
    return LATEST.stored("coding/trees.json")


def test_a_coding_sessions_turns_can_be_undone(coding_session, ask):
    first, second, last = coding_session
    assert tour.project_tree() == last
    for tree in (second, first):
        ask("sessions", "undo", "tidy")
        assert tour.project_tree() == tree


def test_a_coding_session_takes_a_new_turn_and_undoes_both_kinds(coding_session, backend, ask):
    _, second, last = coding_session
    backend.script(Reply.call("apply_patch", input="*** Begin Patch\n*** Delete File: run.sh\n*** End Patch"), "Gone.")
    assert ask("code", "Delete it.", "--continue", "--approve", "write")["session"] == "tidy"
    assert not Path("run.sh").exists() and b"rmdir empty" in backend.requests[0].body
    for tree in (last, second):
        ask("sessions", "undo", "tidy")
        assert tour.project_tree() == tree


def test_a_coding_session_that_was_killed_in_a_command_is_undone(coding_session, ask):
    *_, last = coding_session
    (ledger,) = Session("tidy").folder.glob("*.git/turns.db")
    with closing(sqlite3.connect(ledger)) as connection, connection:  # as the release did before each command
        connection.execute("UPDATE workspace SET open_turn = 3")
    Path("run.sh").unlink()
    Path("half-done").touch()
    ask("sessions", "prune")
    assert ask("sessions", "undo", "tidy")["restored"] == ["half-done", "run.sh"]
    assert tour.project_tree() == last


def test_a_rewind_names_the_files_whose_prompt_was_not_stored(coding_session):
    session = Session("tidy")
    rewound = asyncio.run(UndoHistory(session, Path()).rewind(session.prompts()[-1].number))
    assert "run.sh" in rewound.undated and tour.project_tree() == coding_session[-1]


def test_a_team_pays_only_for_the_task_that_was_not_kept(backend, ask):
    LATEST.restore("team/sessions.db", data_folder() / "sessions.db")
    backend.script("Sorry!")
    result = ask(*LATEST.stored("team/command.json"))
    assert (result["tasks"], len(backend.requests)) == ({"draft": "Sorry.", "polish": "Sorry!"}, 1)


@pytest.mark.parametrize("output", ["totals.csv", "totals.xlsx"])
def test_a_half_done_batch_with_attachments_goes_on(output, backend, ask):
    tour.write_receipts()
    restore_batch(LATEST, output)
    before = Path(output).read_bytes()
    backend.script(then="7")
    assert (ask(*LATEST.stored(f"batch/{output}-command.json"))["reused"], len(backend.requests)) == (1, 4)
    assert Path(output).with_stem("totals.edited").read_bytes() == before  # nothing tells that nobody has edited it
    if output.endswith(".csv"):
        rows = csv.DictReader(Path(output).read_text("utf-8-sig").splitlines())
        assert [row["answer"] for row in rows] == ["12.50", *["7"] * 4]
    else:
        with zipfile.ZipFile(output) as workbook:
            assert any(b"12.5" in workbook.read(name) for name in workbook.namelist())


def test_a_recording_replays():
    assert tour.add_up(RecordedModel(LATEST.restore("recording.json", "recording.json"))).output == 12


def test_a_chatgpt_sign_in_is_refreshed_used_and_ended(cli, ask, monkeypatch):
    released = LATEST.stored("chatgpt/login.json")
    config = LATEST.restore("chatgpt/config.toml", platformdirs.user_config_path("fabrica") / "config.toml")
    with LoopbackChatGPT() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        origin = released["issuer"].removesuffix("/issuer")
        login = LATEST.restore("chatgpt/login.json", data_folder() / "chatgpt/login.json")
        cache = platformdirs.user_cache_path("fabrica") / "model-defaults.json"
        for file in (login, LATEST.restore("chatgpt/model-defaults.json", cache)):
            file.write_text(file.read_text().replace(origin, service.origin))
        token = released["tokens"]["refresh_token"]
        service.issuer.clients.append(released["client_id"])
        service.issuer._grants[token] = Grant(released["client_id"], SCOPES, refresh_token=token)
        monkeypatch.setattr("time.time", lambda: released["tokens"]["expires_at"] + 60)
        service.script("pong")
        assert ask("run", "ping")["output"] == "pong"
        assert service.issuer.refreshes == [token]
        kept = {key: value for key, value in released.items() if key not in ("issuer", "tokens", "version")}
        assert_holds(json.loads(login.read_bytes()), kept)
        assert cli("logout").exit_code == 0
    assert not config.exists() or "chatgpt" not in config.read_text()
