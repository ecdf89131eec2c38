import fcntl
import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabrica.router import (
    InstallationError,
    install_user_config,
    installation_status,
    plan_user_installation,
    rollback_user_config,
    transaction,
)
from fabrica.router.config_edits import agents_in, parse_config
from tests.unit.router.samples import CONFIGS, ROLES, role_file, snapshot, spawn, write

MINE = {"matcher": "startup", "hooks": [{"type": "command", "command": "echo привет"}]}
HOOKS = {
    "empty": b"",
    "bare": b"{}",
    "own startup hook": json.dumps({"description": "mine", "hooks": {"SessionStart": [MINE], "Stop": []}}).encode(),
    "bom, tabs, crlf": json.dumps({"hooks": {"PreToolUse": [MINE]}}, indent="\t")
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
}


def hooks_of(codex_home):
    return json.loads((codex_home / "hooks.json").read_text())["hooks"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_fresh_home_from_plan_to_rollback(router, codex_home):
    codex_home.rmdir()
    plan = router("plan")
    assert router("status")["state"] == router("rollback")["state"] == plan["state"] == "not_installed"
    assert not codex_home.exists()
    installed = router("install")
    assert installed["changes"] == plan["changes"] and len(plan["changes"]) == 4
    assert (installed["status"], installed["error"], installed["state"]) == ("success", None, "installed")
    assert parse_config((codex_home / "config.toml").read_bytes()).keys() == {"agents"}  # no trust is written
    assert {mode for mode, _ in snapshot(codex_home).values()} == {0o600, 0o700}
    assert "not enforced until you trust" in router("status")["warnings"][0]
    assert router("install")["changes"] == router("plan")["changes"] == []
    assert sorted(router("rollback")["changes"]) == sorted(plan["changes"])
    assert snapshot(codex_home) == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [pytest.param("config.toml", each, id=key) for key, each in CONFIGS.items()]
    + [pytest.param("hooks.json", each, id=f"hooks {key}") for key, each in HOOKS.items()],
)
def test_untouched_files_come_back_byte_for_byte(codex_home, hook, name, content):
    write(codex_home / name, content).chmod(0o640)
    before = snapshot(codex_home)
    install_user_config(codex_home)
    assert agents_in((codex_home / "config.toml").read_bytes()).keys() >= ROLES
    assert snapshot(codex_home)[name][0] == 0o640
    assert installation_status(codex_home).status == "success"
    assert hook(spawn()) is None
    rollback_user_config(codex_home)
    assert snapshot(codex_home) == before


@pytest.mark.parametrize("content", CONFIGS.values(), ids=CONFIGS)
def test_after_a_rewrite_rollback_removes_just_our_entries(codex_home, content):
    config = write(codex_home / "config.toml", content)
    install_user_config(codex_home)
    added = b'\n[projects."/p"]\ntrust_level = "trusted"\n'
    write(config, config.read_text("utf-8-sig").encode() + added).chmod(0o600)  # as Codex does: LF, no mark, private
    assert installation_status(codex_home).status == "success"
    rollback_user_config(codex_home)
    assert parse_config(config.read_bytes()) == parse_config(content + added)
    assert config.read_bytes().count(b"#") == content.count(b"#")
    assert snapshot(codex_home)["config.toml"][0] == 0o600


def test_files_that_root_writes_stay_their_users(codex_home, monkeypatch):
    owners = {}
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # the tests cannot count on a second account
    monkeypatch.setattr(os, "chown", lambda path, user, *_, **__: owners.update({path: user}))
    install_user_config(codex_home)
    assert {owners.get(path) for path in codex_home.rglob("*")} == {os.getuid()}


def test_a_changed_mode_is_no_obstacle_and_is_kept(router, codex_home):
    write(codex_home / "config.toml", "a = 1").chmod(0o644)
    router("install")
    (codex_home / "config.toml").chmod(0o600)
    assert router("status")["state"] == "installed"
    router("rollback")
    assert snapshot(codex_home) == {"config.toml": (0o600, b"a = 1")}


def test_no_group_of_the_users_changes_place(router, codex_home):
    write(codex_home / "hooks.json", HOOKS["own startup hook"])
    router("install")
    events = hooks_of(codex_home)
    assert events["SessionStart"][0] == MINE
    events["SessionStart"].append(MINE)
    write(codex_home / "hooks.json", json.dumps({"hooks": events}))
    router("rollback")
    assert hooks_of(codex_home) == {"SessionStart": [MINE, {"hooks": []}, MINE], "Stop": []}


def test_a_users_role_file_is_not_hidden(router, codex_home):
    write(codex_home / "agents/any.toml", role_file("reviewer"))
    assert "`reviewer` exists already" in router("install")["warnings"][0]
    assert agents_in((codex_home / "config.toml").read_bytes()).keys() == ROLES - {"reviewer"}
    write(codex_home / "agents/later.toml", role_file("researcher"))
    assert "hides yours in" in router("status")["warnings"][0]


def test_entries_that_were_there_are_verified_but_not_claimed(router, codex_home):
    router("install")
    shutil.rmtree(codex_home / "fabrica-router")
    before = snapshot(codex_home)
    assert "another installation" in router("plan", "--hook-executable", "/bin/sh", exit_code=1)["error"]
    assert len(router("install")["changes"]) == 2
    assert "no receipt covers" in router("rollback")["warnings"][0]
    assert snapshot(codex_home) == before


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("config.toml", "model = ", "not valid TOML"),
        ("config.toml", "a = {\n}\nb = ?", "line 3"),
        ("config.toml", "agents = 3", "must be a table"),
        ("config.toml", "[[agents]]", "must be a table"),
        ("config.toml", "a = 1".encode("utf-16"), "not UTF-8"),
        ("config.toml/x", "", "not a regular file"),
        ("hooks.json", '{"hooks": {},}', "not valid JSON"),
        ("hooks.json", '{"hooks": {}, "hooks": {}}', "duplicate key"),
        ("hooks.json", '{"description": "\\ud800"}', "not valid JSON"),
        ("hooks.json", "[]", "must have the form"),
        ("hooks.json", '{"hooks": {"PreToolUse": [{"hooks": [1]}]}}', "must have the form"),
        ("hooks.json", '{"$schema": "x"}', "top-level key '$schema'"),
        ("hooks.json", '{"hooks": {"Stop": [{"hooks": [{"command": "x"}]}]}}', "group 1 of Stop"),
        ("fabrica-router", "", "not a folder"),
        ("fabrica-router/installation.json", "{}", "installation.json cannot be used"),
        ("fabrica-router/journal.json", "[", "journal.json cannot be used"),
        ("fabrica-router/policy.toml", "x = 1", "unknown key"),
    ],
)
def test_plan_reports_what_install_refuses_and_nothing_is_touched(router, codex_home, name, content, complaint):
    write(codex_home / name, content)
    before = snapshot(codex_home)
    plan = router("plan", exit_code=1)
    assert complaint in plan["conflicts"][0]
    refusal = router("install", exit_code=1)
    assert (refusal["status"], refusal["error"]) == (plan["status"], plan["error"])
    assert snapshot(codex_home) == before


def test_plan_lists_every_conflict(codex_home):
    write(codex_home / "config.toml", "=")
    write(codex_home / "hooks.json", "=")
    assert len(plan_user_installation(codex_home, ("relative",), policy="absent.toml").conflicts) == 4


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.toml", "[agents.reviewer]", '[agents.reviewer]\nconfig_file = "x"'),
        ("hooks.json", "spawn_agent$", "other"),
    ],
)
def test_an_edit_to_our_entry_stops_install_and_rollback(router, codex_home, name, old, new):
    router("install")
    edit(codex_home / name, old, new)
    before = snapshot(codex_home)
    assert router("status", exit_code=1)["state"] == "modified"
    for command in ("plan", "install", "rollback"):
        assert "was edited" in router(command, exit_code=1)["error"]
    assert snapshot(codex_home) == before


def test_deleted_entries_are_reported_and_do_not_stop_rollback(router, codex_home):
    router("install")
    (codex_home / "hooks.json").unlink()
    assert "PreToolUse hook is gone" in router("status", exit_code=1)["error"]
    router("rollback")
    assert snapshot(codex_home) == {}


def test_an_edited_receipt_stops_rollback(router, codex_home):
    router("install")
    edit(codex_home / "fabrica-router/installation.json", '"reviewer"', '"mine"')
    assert router("rollback", exit_code=1)["status"] == "invalid_receipt"


def test_a_copied_home_is_not_called_healthy(router, codex_home, tmp_path):
    router("install")
    copy = shutil.copytree(codex_home, tmp_path / "copy")
    assert "were installed for" in installation_status(copy).error
    rollback_user_config(copy)
    assert snapshot(copy) == {} and router("status")["state"] == "installed"


def test_a_lost_launcher_is_reported_and_does_not_stop_rollback(router, codex_home, tmp_path):
    launcher = write(tmp_path / "launcher", "#!/bin/sh\n")
    assert router("plan", "--hook-executable", launcher, exit_code=1)["status"] == "launcher_unusable"
    launcher.chmod(0o755)
    router("install", "--hook-executable", launcher)
    assert "Roll back" in router("install", "--hook-executable", "/bin/sh", exit_code=1)["error"]
    launcher.unlink()
    assert router("status", exit_code=1)["status"] == "launcher_unusable"
    router("rollback")
    assert snapshot(codex_home) == {}


@pytest.mark.parametrize(("folder", "is_used"), [("bin", True), ("shims", False)])
def test_the_launcher_on_path_is_used_unless_it_is_a_shim(router, codex_home, tmp_path, monkeypatch, folder, is_used):
    on_path = write(tmp_path / folder / "fabrica-router-hook", "#!/bin/sh\n")
    on_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(on_path.parent))
    router("install")
    assert (str(on_path) in (codex_home / "hooks.json").read_text()) == is_used


@pytest.mark.parametrize("name", ["config.toml", "hooks.json", "fabrica-router"])
def test_a_symlink_is_refused_with_the_way_out_and_followed_on_request(router, codex_home, tmp_path, name):
    target = tmp_path / "dotfiles" / name
    write(target, "\n") if "." in name else target.mkdir(parents=True)
    (codex_home / name).symlink_to(target)
    before = snapshot(target.parent)
    assert "--follow-symlinks" in router("install", exit_code=1)["error"]
    assert snapshot(target.parent) == before
    router("install", "--follow-symlinks")
    assert snapshot(target.parent) != before and router("status")["state"] == "installed"
    router("rollback")
    assert (codex_home / name).is_symlink() and snapshot(target.parent) == before


def test_a_symlinked_home_is_the_same_home(router, codex_home, tmp_path):
    (tmp_path / "link").symlink_to(codex_home)
    install_user_config(tmp_path / "link")
    assert router("status")["state"] == "installed"


TRUST = '[hooks.state."HOME/hooks.json:pre_tool_use:0:0"]\ntrusted_hash = "sha256:0"\n'


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (TRUST.replace("HOME", "/project/.codex"), "until you trust"),
        (TRUST.replace(":0:0", ":1:0"), "until you trust"),
        ("[hooks]\nstate = 3", "until you trust"),
        (TRUST + "enabled = false", "until you enable"),
        (TRUST + "[features]\nhooks = false", "`hooks = false`"),
    ],
)
def test_status_warns_when_the_config_shows_that_codex_skips_the_hook(router, codex_home, settings, warning):
    write(codex_home / "config.toml", settings.replace("HOME", str(codex_home)))
    assert warning in router("install")["warnings"][0] and warning in router("status")["warnings"][0]


def test_trust_from_before_an_install_is_not_taken_for_granted(router, codex_home):
    write(codex_home / "config.toml", TRUST.replace("HOME", str(codex_home)))
    assert "earlier hook" in router("install")["warnings"][0]
    assert router("install")["warnings"] == router("status")["warnings"] == []


@pytest.mark.parametrize("command", ["log", "policy", "policy --from-catalog"])
def test_a_mistyped_home_is_called_that(cli, tmp_path, command):
    result = cli("router", *command.split(), "--codex-home", tmp_path / "typo")
    assert result.exit_code == 2 and "is not a folder" in result.stderr


@pytest.mark.parametrize("command", ["status", "rollback"])
def test_a_mistyped_home_does_not_pass_for_a_clean_one(cli, tmp_path, command):
    result = cli("router", command, "--codex-home", tmp_path / "typo")
    assert result.exit_code == 0 and "typo does not exist" in result.stderr


@pytest.mark.parametrize("command", ["plan", "install", "status", "rollback", "doctor", "log"])
def test_the_home_must_be_named(cli, monkeypatch, codex_home, command):
    monkeypatch.setenv("CODEX_HOME", str(codex_home))
    assert cli("router", command).exit_code == cli("router", command, "--codex-home", " ").exit_code == 2


def test_a_held_lock_refuses_every_command(router, codex_home, monkeypatch):
    monkeypatch.setattr(transaction, "_LOCK_WAIT_SECONDS", 0)
    holder = os.open(codex_home, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    for command in ("plan", "install", "status", "rollback"):
        assert router(command, exit_code=1)["status"] == "installation_locked"
    os.close(holder)
    router("install")


def test_installs_at_once_give_one_clean_installation(codex_home):
    def install(_):
        try:
            return bool(install_user_config(codex_home).changes)
        except InstallationError as error:
            assert error.code == "installation_locked"
            return False

    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            assert sum(pool.map(install, range(2))) == 1
            assert [len(groups) for groups in hooks_of(codex_home).values()] == [1, 1, 1]
            rollback_user_config(codex_home)
            assert snapshot(codex_home) == {}


def test_a_failed_write_is_undone_at_once(router, codex_home, monkeypatch):
    write(codex_home / "config.toml", CONFIGS["comments"])
    before, real = snapshot(codex_home), transaction.write_atomic

    def full_disk(path, data, mode):
        if path.name == "hooks.json":
            raise OSError(28, "No space left on device")
        real(path, data, mode=mode)

    monkeypatch.setattr(transaction, "write_atomic", full_disk)
    assert "hooks.json: No space left" in router("install", exit_code=1)["error"]
    assert snapshot(codex_home) == before


def test_a_rollback_that_cannot_write_does_not_begin(router, codex_home, tmp_path, monkeypatch):
    store = tmp_path.resolve() / "store"
    (codex_home / "config.toml").symlink_to(write(store / "config.toml", "a = 1"))
    router("install", "--follow-symlinks")
    before, access = snapshot(codex_home), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != store and access(path, mode))  # root ignores modes
    assert f"{store} is not a folder that you can write to" in router("rollback", exit_code=1)["error"]
    assert snapshot(codex_home) == before


def test_a_receipt_may_have_unknown_fields_but_not_a_newer_version(router, codex_home):
    router("install")
    path = codex_home / "fabrica-router/installation.json"
    fields = json.loads(path.read_text())["receipt"] | {"added_later": 1}
    stored = {"sha256": hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest(), "receipt": fields}
    path.write_text(json.dumps(stored | {"version": 2}))
    refusal = router("rollback", exit_code=1)
    assert refusal["status"] == "invalid_receipt" and "format 2, from a newer Fabrica" in refusal["error"]
    path.write_text(json.dumps(stored | {"version": 1}))
    assert router("rollback")["state"] == "not_installed" and not list(codex_home.iterdir())


def test_a_home_with_the_hooks_of_both_routers_is_not_healthy(router, codex_home):
    router("install")
    hooks = json.loads((codex_home / "hooks.json").read_text())
    theirs = {"hooks": [{"type": "command", "command": "/bin/codex-subagent-router-hook session-start"}]}
    hooks["hooks"]["SessionStart"].append(theirs)
    write(codex_home / "hooks.json", json.dumps(hooks))
    assert "codex-subagent-router run beside" in router("status", exit_code=1)["error"]
    router("rollback")
    assert "its receipt is gone. Run `codex-subagent-router rollback" in router("install", exit_code=1)["error"]
