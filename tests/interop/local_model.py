"""The real default local model. Import the fixture: `from tests.interop.local_model import local_model`."""

import pytest

from fabrica.models import LocalModel
from fabrica.models.local.hub import Repository
from fabrica.models.local.model import DEFAULT_MODEL
from fabrica.system.extras import has_extra
from tests.support import TOOLS, missing


@pytest.fixture
def local_model(home, monkeypatch):
    """A `LocalModel()`. It is also in HOME's cache and chosen by FABRICA_PROVIDER, for commands and child processes."""
    (home / ".cache/fabrica").mkdir(parents=True, exist_ok=True)
    (home / ".cache/fabrica/models").symlink_to(TOOLS / "cache/fabrica/models")
    if not has_extra("local") or not Repository(DEFAULT_MODEL).cached():
        missing("install the `local` extra and run scripts/fetch-test-model")
    monkeypatch.setenv("FABRICA_PROVIDER", "local")
    return LocalModel()
