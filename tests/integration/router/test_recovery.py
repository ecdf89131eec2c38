import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.router import install_user_config, installation_status, plan_user_installation, rollback_user_config
from fabrica.router.config_edits import parse_config
from tests.unit.router.samples import CONFIGS, snapshot, write


@pytest.mark.parametrize("operation", ["install", "rollback"])
def test_the_next_command_recovers_from_a_kill_at_every_write(tmp_path, operation):
    home = tmp_path / "home"
    write(home / "config.toml", CONFIGS["comments"]).chmod(0o640)
    write(home / "hooks.json", "{ }")
    original = snapshot(home)
    install_user_config(home)
    installed = snapshot(home)
    if operation == "install":
        rollback_user_config(home)
    subprocess.run([sys.executable, Path(__file__).with_name("killer.py"), operation, tmp_path], check=True)
    remains = list(tmp_path.glob("killed-*"))
    assert len(remains) > 15

    def restore(killed):
        shutil.rmtree(home)
        shutil.copytree(killed, home)

    for killed in remains:
        restore(killed)
        left = snapshot(home)
        assert all(left[name] in (original[name], installed[name]) for name in original)
        assert plan_user_installation(home).status == "success" and snapshot(home) == left
        assert installation_status(home).status == "success" and snapshot(home) in (original, installed)

        restore(killed)
        rollback_user_config(home)
        assert snapshot(home) == original

        restore(killed)  # and when Codex writes between the kill and the next command
        write(home / "config.toml", b"added = 1\n" + left["config.toml"][1])
        install_user_config(home)
        assert installation_status(home).state == "installed"
        rollback_user_config(home)
        assert parse_config((home / "config.toml").read_bytes()) == parse_config(b"added = 1\n" + CONFIGS["comments"])
        assert snapshot(home).keys() == original.keys()
