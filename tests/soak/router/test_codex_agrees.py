"""Whatever config the real Codex could load, it can still load after install, and after rollback."""

import os
import subprocess
import time

import pytest

from fabrica.router import InstallationError, install_user_config, rollback_user_config
from tests.support import ROOT, program
from tests.unit.router.mutations import damaged_config
from tests.unit.router.samples import write

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))


@pytest.mark.timeout(0)
@pytest.mark.parametrize("name", ["codex", "codex-oldest"])
def test_no_config_is_made_unloadable(tmp_path, name):
    def loads(home):
        command = [ROOT / "scripts/isolated", program(name), "features", "list"]
        return not subprocess.run(command, env=os.environ | {"CODEX_HOME": str(home)}, capture_output=True).returncode

    seen, checked, seed, deadline = set(), 0, 0, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        if (content := damaged_config(seed := seed + 1)) in seen:
            continue
        seen.add(content)
        config = write(tmp_path / str(seed) / "config.toml", content)
        if not loads(config.parent):
            continue
        try:
            install_user_config(config.parent)
        except InstallationError as error:  # Codex lets a few things pass that are no TOML
            assert "not valid TOML" in str(error) and config.read_bytes() == content
            continue
        assert loads(config.parent), content
        write(config, config.read_bytes() + b"\n# touched\n")
        rollback_user_config(config.parent)
        assert loads(config.parent), content
        checked += 1
    print(f"{checked} loadable configs of {len(seen)}")
    assert checked
