import re

import pytest

from tests.support import require_loopback_only


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    require_loopback_only()


def pytest_ignore_collect(collection_path, config):
    """CrewAI's environment and the other one each leave out the files that they cannot import."""
    if collection_path.suffix != ".py":
        return None
    if config.option.markexpr == "crewai":
        return not re.search(r"mark\.crewai|sdk_major", collection_path.read_text()) or None  # that fixture marks too
    return (config.option.markexpr == "not crewai" and collection_path.name == "test_crewai.py") or None
