"""The router inside the real Codex CLI. Only the model is scripted."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.router import install_user_config, installation_status, load_policy, role_contracts, rollback_user_config
from tests.interop.router.codex_probe import BLOCKED, Codex
from tests.support import ROOT, program
from tests.unit.router.samples import CONFIGS, POLICY, ROLES, ULTRA, role_file, write

OFFLINE = b"features.plugins = false\n"  # or Codex waits for its plugin list before it exits
SOL_HIGH = ("gpt-5.6-sol", "high")
CONTRACT = next(each.developer_instructions for each in role_contracts() if each.agent_type == "reviewer")
both_versions = pytest.mark.parametrize("codex", ["codex", "codex-oldest"], indirect=True)


@pytest.fixture
def codex(request, tmp_path):
    (tmp_path / "codex home").mkdir()
    return Codex(program(getattr(request, "param", "codex")), tmp_path / "codex home")


@pytest.fixture
def doctor(cli, codex):
    def run():
        result = cli("router", "doctor", "--codex-home", codex.home, "--codex", codex.program)
        return result.exit_code, result.stdout

    return run


def install_and_trust(codex, policy=None, **options):
    install_user_config(codex.home, policy=policy and write(codex.home.parent / "policy.toml", policy), **options)
    codex.trust()


@both_versions
def test_install_trust_deny_allow_and_roll_back(codex, doctor):
    config = write(codex.home / "config.toml", OFFLINE + CONFIGS["comments"])
    config.chmod(0o644)
    install_user_config(codex.home)
    status, report = doctor()
    assert status == 1 and "untrusted" in report
    assert codex.spawn("v2", {"reasoning_effort": "ultra"}).children  # the doctor is right: nothing stops it yet

    codex.trust()
    assert doctor()[0] == 0
    assert (installation_status(codex.home).status, installation_status(codex.home).warnings) == ("success", ())
    for shape in ("v1", "v2"):
        denied = codex.spawn(shape, {"reasoning_effort": "ultra"})
        assert f"{BLOCKED}: {ULTRA}" in denied.told[0] and not denied.children
        assert "Allowed routes" in denied.root_input and "The user has set a routing policy" in denied.root_input
        allowed = codex.spawn(shape)
        assert allowed.routes == [SOL_HIGH] and CONTRACT in allowed.child_input

    rollback_user_config(codex.home)
    assert (codex.hooks(), codex.roles()) == ([], set())
    assert "# mine" in config.read_text() and "# the end" in config.read_text() and "trusted_hash" in config.read_text()


@both_versions
def test_the_docs_list_this_version(codex):
    version = subprocess.run([codex.program, "--version"], capture_output=True, text=True, check=True).stdout.split()[
        -1
    ]
    assert f"| {version} |" in (ROOT / "docs/reference/router.md").read_text()


@both_versions
def test_a_lost_launcher_blocks_spawns(codex, doctor, tmp_path):
    launcher = Path(shutil.copy(Path(sys.executable).with_name("fabrica-router-hook"), tmp_path))
    write(codex.home / "config.toml", OFFLINE)
    install_and_trust(codex, hook_command=[launcher])
    launcher.unlink()
    # A task that is longer than a pipe holds makes sure that Codex is still writing when the hook fails.
    turn = codex.spawn("v2", {}, {"message": "Review it. " * 10_000})
    assert ["fabrica router doctor" in each for each in turn.told] == [True, True] and not turn.children
    assert doctor()[0] == 1


@both_versions
def test_a_role_that_pins_ultra_is_denied(codex):
    write(codex.home / "agents/x.toml", role_file("deep", 'model = "gpt-5.6-sol"\nmodel_reasoning_effort = "ultra"'))
    install_and_trust(codex)
    turn = codex.spawn("v2", {"agent_type": "deep"})
    assert ULTRA in turn.told[0] and not turn.children


def test_a_pin_is_found_under_a_project_root_that_git_does_not_mark(codex, tmp_path):
    project = tmp_path / "project"
    write(project / ".codex/agents/x.toml", role_file("deep", 'model_reasoning_effort = "ultra"'))
    write(project / "src/main.py", "")
    write(project / "ROOT", "")
    write(codex.home / "config.toml", f'project_root_markers = ["ROOT"]\nprojects."{project}".trust_level = "trusted"')
    install_and_trust(codex)
    turn = codex.spawn("v2", {"agent_type": "deep"}, cwd=project / "src")
    assert ULTRA in turn.told[0] and not turn.children


@both_versions
def test_status_finds_the_trust_of_a_linked_hooks_file(codex, tmp_path):
    write(codex.home / "config.toml", OFFLINE)
    (codex.home / "hooks.json").symlink_to(write(tmp_path / "dotfiles/linked.json", "{}"))
    install_and_trust(codex, follow_symlinks=True)
    assert installation_status(codex.home).warnings == ()


@both_versions
def test_the_cap_and_the_ban_on_nesting(codex):
    install_and_trust(codex, POLICY + "max_children = 2\nallow_nested = false")
    turn = codex.spawn("v2", {}, {}, {}, {}, by_child={})
    assert turn.routes == [SOL_HIGH] * 2 and sum("limit of children" in each for each in turn.told) == 2
    assert "may not spawn" in turn.children_told[0]


def test_a_broken_policy_blocks_spawns(codex):
    install_and_trust(codex)
    write(codex.home / "fabrica-router/policy.toml", "routine = [")
    turn = codex.spawn("v1")
    assert "not valid TOML" in turn.told[0] and not turn.children


def test_the_users_hooks_and_role_keep_working(codex):
    def group(words):
        return {"matcher": "startup", "hooks": [{"type": "command", "command": f"echo {words}"}]}

    hooks = write(
        codex.home / "hooks.json", json.dumps({"hooks": {"SessionStart": [group("Earlier hook")]}}).encode("utf-8-sig")
    )
    write(codex.home / "agents/reviewer.toml", role_file("reviewer"))
    install_user_config(codex.home)
    document = json.loads(hooks.read_text())
    document["hooks"]["SessionStart"].append(group("Later hook"))
    write(hooks, json.dumps(document))
    codex.trust()
    turn = codex.spawn("v2")
    assert "Earlier hook" in turn.root_input and "Later hook" in turn.root_input
    assert "like a pirate" in turn.child_input and CONTRACT not in turn.child_input
    rollback_user_config(codex.home)
    assert [hook["trustStatus"] for hook in codex.hooks()] == ["trusted", "trusted"]


@pytest.mark.parametrize("content", CONFIGS.values(), ids=CONFIGS)
def test_codex_loads_what_install_and_rollback_leave(codex, content):
    config = write(codex.home / "config.toml", content)
    write(codex.home / "hooks.json", "")
    install_and_trust(codex)
    theirs = {"mine"} if b"Mine." in content else set()
    assert codex.roles() == ROLES | theirs
    assert installation_status(codex.home).status == "success"
    rollback_user_config(codex.home)
    assert codex.roles() == ({"reviewer"} if b"My reviewer" in content else theirs)
    assert b"Fabrica" not in config.read_bytes()


def test_a_drafted_policy_admits_current_models_and_needs_no_new_trust(codex, cli, doctor, tmp_path):
    install_and_trust(codex)
    assert "legacy: gpt-5.6-terra, gpt-5.6-sol" in doctor()[1]
    draft = write(tmp_path / "draft.toml", cli("router", "policy", "--from-catalog", "--codex", codex.program).stdout)
    assert load_policy(draft).denial(*SOL_HIGH)
    install_user_config(codex.home, policy=draft)
    status, report = doctor()
    assert status == 0 and "Codex offers every route" in report
    assert codex.spawn("v2", {"model": "gpt-6-luna"}).routes == [("gpt-6-luna", "high")]


def test_doctor_sees_hooks_that_are_disabled_or_turned_off(codex, doctor):
    install_user_config(codex.home)
    codex.trust(enabled=False)
    status, report = doctor()
    assert status == 1 and "disabled" in report
    codex.trust(enabled=True)
    config = codex.home / "config.toml"
    write(config, f"features.hooks = false\n{config.read_text()}")
    status, report = doctor()
    assert status == 1 and "turns hooks off" in report
