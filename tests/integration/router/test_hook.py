import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabrica.router import decisions, install_user_config, ledger
from tests.unit.router.samples import POLICY, ULTRA, event, role_file, snapshot, spawn, write

HOOK = [sys.executable, "-m", "fabrica.router.commands"]
REASON = "permissionDecisionReason"


@pytest.fixture(autouse=True)
def policy(codex_home):
    install_user_config(codex_home)
    return codex_home / "fabrica-router/policy.toml"


def run(command, document=""):
    text = document if isinstance(document, str) else json.dumps(document)
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60, check=False)


def installed_command(codex_home):
    return [
        "sh",
        "-c",
        json.loads((codex_home / "hooks.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"],
    ]


def test_exit_statuses():
    denied = run([*HOOK, "pre-tool-use"], spawn(reasoning_effort="ultra"))
    assert (denied.returncode, json.loads(denied.stdout)["hookSpecificOutput"][REASON]) == (0, ULTRA)
    assert "gpt-5.6-sol/high" in run([*HOOK, "session-start"], event("SessionStart-startup")).stdout
    assert "Your role is reviewer" in run([*HOOK, "subagent-start"], event("SubagentStart-v1")).stdout
    wrong = run([*HOOK, "session-start"], spawn())
    assert (wrong.returncode, wrong.stdout) == (1, "") and "hook_event_name" in wrong.stderr
    for arguments in ([], ["spawn"], ["pre-tool-use", "--codex-home", " "]):
        misused = run([*HOOK, *arguments])
        assert (misused.returncode, misused.stdout) == (2, "") and misused.stderr.startswith("usage:")


def test_the_installed_command_fails_closed(codex_home):
    allowed = run(installed_command(codex_home), spawn())
    assert (allowed.returncode, allowed.stdout, allowed.stderr) == (0, "", "")
    broken = run(installed_command(codex_home), "{")
    assert broken.returncode == 2 and "not valid JSON" in broken.stderr and "fabrica router doctor" in broken.stderr


def test_a_hook_that_hangs_gives_up_before_codex_would():
    code = "from fabrica.router import commands; commands.TIMEOUT_SECONDS = 2.1; commands.main()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, "pre-tool-use"], **pipes) as waiting_for_input:
        assert waiting_for_input.wait(30) == 1 and b"Timeout" in waiting_for_input.stderr.read()


def test_the_hook_imports_only_the_standard_library(codex_home, hook):
    code = "import sys; old = {*sys.modules}; from fabrica.router.commands import run; run(sys.argv[1:]); "
    result = run(
        [sys.executable, "-c", f"{code}print(*{{*sys.modules}} - old)", "pre-tool-use", "--codex-home", codex_home],
        spawn(),
    )
    loaded = {name.partition(".")[0] for name in result.stdout.split()}
    assert loaded - sys.stdlib_module_names == {"fabrica"}
    assert not loaded & {"asyncio", "logging", "subprocess"}


def test_a_later_codex_does_not_switch_the_policy_off(hook):
    novel = {"novel_field": {"a": 1}, "permission_mode": "novel"}
    assert hook(spawn("v2", novel, reasoning_effort="ultra"))[REASON] == ULTRA
    assert hook(spawn("v2", novel)) is None
    assert hook(event("SessionStart-fork")) is None
    assert hook(event("SessionStart-startup", source="novel")) is None


def test_an_edit_to_the_policy_holds_from_the_next_spawn(hook, policy):
    luna = spawn(model="gpt-6-luna", reasoning_effort="low")
    assert hook(luna)
    write(policy, POLICY + "max_children = 9\nallow_nested = false")
    assert hook(luna) is None
    assert "may not spawn" in hook(spawn("v2-from-child"))[REASON]
    guidance = hook(event("SessionStart-startup"))["additionalContext"]
    assert "gpt-6-luna/low" in guidance and "at most 9" in guidance and "terra" not in guidance


@pytest.mark.parametrize("text", ["routine = [", POLICY + "max_children = 2026-01-01", None])
def test_a_broken_or_missing_policy_blocks_every_spawn(hook, policy, router, text):
    assert hook(spawn()) is None
    policy.unlink() if text is None else write(policy, text)
    assert str(policy) in hook(spawn())[REASON]
    assert "blocked" in hook(event("SessionStart-startup"))["additionalContext"]
    assert hook(event("PreToolUse-v2", tool_name="Bash")) is None
    assert router("status", exit_code=1)["status"] == "invalid_policy"


PINNED = role_file("deep", 'model_reasoning_effort = "ultra"')


@pytest.mark.parametrize(
    "files",
    [
        {"HOME/agents/deep.toml": PINNED},
        {"HOME/agents/team/another name.toml": f"\ufeff{PINNED}x = {{\n}}\n"},
        {"HOME/config.toml": 'agents.deep.config_file = "r/x.toml"', "HOME/r/x.toml": PINNED.partition("\n")[2]},
        {"HOME/config.toml": 'agents.alias.config_file = "x.toml"', "HOME/x.toml": PINNED},
        {"HOME/work.config.toml": 'agents.deep.config_file = "x.toml"', "HOME/x.toml": PINNED},
        {"repo/.git/HEAD": "", "repo/.codex/agents/deep.toml": PINNED},
        {"repo/.hg/store": "", "repo/.codex/agents/deep.toml": PINNED},
        {"repo/.git/HEAD": "", "repo/src/.git/stray": "", "repo/.codex/agents/deep.toml": PINNED},
        {"repo/src/.codex/config.toml": 'agents.deep.config_file = "../x.toml"', "repo/src/x.toml": PINNED},
    ],
)
def test_a_role_that_pins_ultra_is_denied_wherever_it_is_defined(hook, codex_home, tmp_path, files):
    for name, text in files.items():
        write(tmp_path / name.replace("HOME", codex_home.name), text)
    envelope = {"cwd": str(tmp_path / "repo/src")}
    for name in ("deep", " deep "):
        reason = hook(spawn("v2", envelope, agent_type=name))[REASON]
        assert "role 'deep' overrides the route in /" in reason and ULTRA in reason
    assert hook(spawn("v2", envelope)) is None


def test_another_codex_home_is_no_project_unless_it_is_in_a_repository(hook, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / ".codex/agents/deep.toml", PINNED)
    deep = spawn("v2", {"cwd": str(tmp_path.resolve() / "work")}, agent_type="deep")
    assert hook(deep) is None
    write(tmp_path / ".git/HEAD", "")
    assert ULTRA in hook(deep)[REASON]


def test_half_a_pin_is_judged_together_with_the_spawn(hook, codex_home):
    write(codex_home / "agents/terra.toml", role_file("terra", 'model = "gpt-5.6-terra"'))
    (codex_home / "agents/loop").symlink_to(codex_home / "agents")
    assert hook(spawn(agent_type="terra", reasoning_effort="high")) is None
    assert (
        "'gpt-5.6-terra' at reasoning effort 'low'" in hook(spawn(agent_type="terra", reasoning_effort="low"))[REASON]
    )


def test_an_unreadable_role_blocks_only_itself(hook, codex_home):
    write(codex_home / "agents/torn.toml", "name = ")
    assert "cannot be checked" in hook(spawn(agent_type="torn"))[REASON]
    assert hook(spawn()) is None


def test_a_users_own_role_gets_no_contract_of_ours(hook, codex_home):
    assert "Your role is reviewer" in hook(event("SubagentStart-v2"))["additionalContext"]
    write(codex_home / "agents/mine.toml", role_file("reviewer"))
    assert hook(event("SubagentStart-v2")) is None
    assert "- reviewer" not in hook(event("SessionStart-startup"))["additionalContext"]


def test_the_cap_is_exact_under_parallel_spawns(codex_home, policy, hook, router):
    write(policy, POLICY + "max_children = 3")
    assert hook(spawn(reasoning_effort="ultra"))  # a denial takes no place
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: run(installed_command(codex_home), spawn()), range(8)))
    assert sorted("limit of children (3)" in each.stdout for each in results) == [False] * 3 + [True] * 5
    assert sum(each["decision"] == "allowed" for each in router("log")["decisions"]) == 3
    assert hook(spawn("v2", {"session_id": "../another"})) is None


def test_the_ledger_is_exact_under_contention(codex_home):
    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(lambda _: ledger.take_place(str(codex_home), "s", 100), range(300))) == 100


@pytest.mark.parametrize(("starts", "places_freed"), [(["a", "a"], 1), (["a", "b"], 0), ([], 0)])
def test_a_place_comes_back_only_if_its_child_is_known_not_to_have_started(
    hook, policy, monkeypatch, starts, places_freed
):
    write(policy, POLICY + "max_children = 2")
    assert [hook(spawn()), hook(spawn())] == [None, None]
    for agent_id in starts:
        hook(event("SubagentStart-v2", agent_id=agent_id, agent_type="worker"))
    assert hook(spawn())
    later = time.time() + 121
    monkeypatch.setattr(time, "time", lambda: later)
    assert [hook(spawn()), hook(spawn())].count(None) == places_freed


def test_old_ledgers_are_forgotten(hook, policy, monkeypatch):
    write(policy, POLICY + "max_children = 1")
    hook(spawn())
    hook(event("SessionStart-startup"))
    assert hook(spawn())
    later = time.time() + 91 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    hook(event("SessionStart-startup"))
    assert hook(spawn()) is None


def test_the_log_has_decisions_and_no_task_text(hook, cli, router, codex_home):
    hook(spawn(message="the secret task", task_name="secret_name"))
    hook(spawn("v1-items", items=[{"text": "secret"}], reasoning_effort="ultra", agent_type="a\x1b[2J\nb"))
    assert [(each["decision"], each["reason"]) for each in router("log")["decisions"]] == [
        ("allowed", None),
        ("denied", ULTRA),
    ]
    (line,) = cli("router", "log", "--codex-home", codex_home, "-n", 1).stdout.splitlines()
    assert line.endswith(f"denied   a b  gpt-5.6-sol/ultra  {ULTRA}")
    files = snapshot(codex_home / "fabrica-router").values()
    assert all(mode == 0o600 and b"secret" not in data for mode, data in files)


def test_the_log_is_bounded_and_survives_a_torn_line(hook, router, codex_home, monkeypatch):
    monkeypatch.setattr(decisions, "_ROTATE_BYTES", 1000)
    for number in range(22):
        hook(spawn(agent_type=str(number)))
    with open(codex_home / "fabrica-router/decisions.jsonl", "a") as log:
        log.write('{"version": 1, "ti')
    kept = [int(each["agent_type"]) for each in router("log")["decisions"]]
    assert 4 < len(kept) < 12 and kept == list(range(22 - len(kept), 22))
