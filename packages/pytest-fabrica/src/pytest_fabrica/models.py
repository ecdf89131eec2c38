"""Models that say what a test tells them to."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fabrica.testing import LoopbackBackend, ScriptedModel


@pytest.fixture
def scripted_model() -> "ScriptedModel":
    """A model with no sockets. Queue its replies with `.script(...)`, and pass it as `model=`."""
    from fabrica.testing import ScriptedModel

    return ScriptedModel()


@pytest.fixture
def loopback_backend(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["LoopbackBackend"]:
    """A Codex backend on 127.0.0.1 that is the default model of this process and its children."""
    from fabrica.testing import LoopbackBackend

    home = tmp_path_factory.mktemp("fabrica")
    for name in [name for name in os.environ if name.startswith("FABRICA_")]:
        monkeypatch.delenv(name)
    with LoopbackBackend() as backend:
        environment = backend.login(home / "codex")
        environment |= {f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in ("config", "data", "cache")}
        # These outrank the user's config.toml on a system that does not look for it by XDG_CONFIG_HOME.
        environment |= {"FABRICA_PROVIDER": "codex", "FABRICA_CODEX_AUTH_FILE": str(home / "codex/auth.json")}
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield backend
