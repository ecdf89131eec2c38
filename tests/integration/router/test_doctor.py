"""The doctor's verdicts, with a stand-in for `codex app-server`. tests/interop asks the real one."""

import json

import pytest

from fabrica.router import doctor
from tests.unit.router.samples import POLICY, role_file, write


@pytest.fixture
def answers(router, codex_home, tmp_path, monkeypatch):
    """What Codex will answer, by method. As they are, all is well."""
    router("install", "--policy", write(tmp_path / "p.toml", POLICY + "allow_numeric_fork_turns = false"))
    events = json.loads((codex_home / "hooks.json").read_text())["hooks"].values()
    state = {"trustStatus": "trusted", "enabled": True}
    hooks = [{"command": group["hooks"][0]["command"], "matcher": group.get("matcher"), **state} for (group,) in events]
    efforts = [{"reasoningEffort": "low"}, {"reasoningEffort": "high"}]
    models = [{"model": name, "supportedReasoningEfforts": efforts} for name in ("gpt-5.6-sol", "gpt-6-luna")]
    answers = {"hooks/list": {"data": [{"hooks": hooks}]}, "model/list": {"data": models}}
    monkeypatch.setattr(doctor.AppServer, "__enter__", lambda server: server)
    monkeypatch.setattr(doctor.AppServer, "__exit__", lambda *_: None)
    monkeypatch.setattr(doctor.AppServer, "call", lambda _server, method, _params: answers[method])
    monkeypatch.setattr(doctor, "_shell", lambda: "/bin/sh")
    return answers


def findings(report, level):
    return " ".join(check["detail"] for check in report["checks"] if check["level"] == level)


def test_all_is_well(answers, cli, codex_home):
    result = cli("router", "doctor", "--codex-home", codex_home)
    *checks, verdict = result.stdout.splitlines()
    assert (result.exit_code, verdict) == (0, "The policy is enforced.")
    assert {line.split()[0] for line in checks} == {"ok"}


@pytest.mark.parametrize(
    ("change", "finding"),
    [({"trustStatus": "modified"}, "is modified"), ({"enabled": False}, "disabled"), ({"matcher": "x"}, "not load")],
)
def test_a_spawn_hook_that_codex_skips_fails(answers, router, change, finding):
    answers["hooks/list"]["data"][0]["hooks"][0].update(change)
    report = router("doctor", exit_code=1)
    assert (report["status"], report["enforced"]) == ("not_enforced", False) and finding in findings(report, "problem")


def test_a_shell_that_prints_before_the_denial_fails(answers, router, tmp_path, monkeypatch):
    shell = write(tmp_path / "chatty", '#!/bin/sh\necho Welcome\nexec /bin/sh "$@"\n')
    shell.chmod(0o755)
    monkeypatch.setattr(doctor, "_shell", lambda: str(shell))
    assert "printed: Welcome" in findings(router("doctor", exit_code=1), "problem")


def test_warnings_name_what_gets_round_the_policy(answers, router, codex_home):
    sol, luna = answers["model/list"]["data"]
    sol.update(description="Legacy model.", supportedReasoningEfforts=[])
    luna["model"] = "renamed"
    rival = {
        "eventName": "preToolUse",
        "key": "rival",
        "matcher": "Agent|Bash",
        "trustStatus": "trusted",
        "enabled": True,
    }
    answers["hooks/list"]["data"][0]["hooks"] += [rival, rival | {"key": "harmless", "matcher": "^Bash$"}]
    config = codex_home / "config.toml"
    write(config, f'model_reasoning_effort = "ultra"\nprofiles.fast.features.hooks = false\n{config.read_text()}')
    write(codex_home / "csv.config.toml", "features.enable_fanout = true")
    write(codex_home / "agents/deep.toml", role_file("deep", 'model_reasoning_effort = "ultra"'))
    write(codex_home / "agents/half.toml", role_file("half", 'model = "gpt-5.6-sol"\nfeatures.hooks = false'))
    write(codex_home / "fabrica-router/policy.toml", POLICY)
    warnings = findings(router("doctor"), "warning")
    for expected in (
        "lacks gpt-6-luna",
        "legacy: gpt-5.6-sol. Draft a policy with `fabrica router policy --from-catalog`",
        "lacks that effort in gpt-5.6-sol/high",
        "rival also sees spawns",
        "children inherit",
        "the profile `fast` turns hooks off",
        "enable_fanout",
        "Every spawn of `deep` is denied",
        "run `half` on a route from config.toml",
        "half.toml turns hooks off",
        "allow_numeric_fork_turns = false",
    ):
        assert expected in warnings
    assert "harmless" not in warnings


def test_an_answer_in_an_unknown_form_is_no_proof(answers, router):
    answers["hooks/list"] = {"data": []}
    assert "does not know" in findings(router("doctor", exit_code=1), "problem")


def test_without_an_installation_or_without_codex_nothing_is_proved(router):
    assert "not installed" in findings(router("doctor", exit_code=1), "problem")
    router("install")
    assert "was not found" in findings(router("doctor", "--codex", "no-such-codex", exit_code=1), "problem")
