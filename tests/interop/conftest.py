import pytest

from tests.support import require_loopback_only


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    require_loopback_only()
