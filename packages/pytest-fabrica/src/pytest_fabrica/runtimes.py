"""Which runtimes are there, and making them seem to be."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_fabrica.mocking import RUNTIME_MODULES, FabricMocker

if TYPE_CHECKING:
    from fabrica.fabric.runners.registry import RuntimeSpec

Modules = dict[str, ModuleType]


@pytest.fixture
def agentic_runtime_available() -> Callable[[str], bool]:
    """A function that tells whether a runtime, or any other module, is installed."""
    from fabrica.fabric.runners import registry

    def is_available(name: str) -> bool:
        if name in registry.runtime_names():
            return registry.is_runtime_available(name)
        try:
            return find_spec(name) is not None
        except ImportError:
            return False

    return is_available


@pytest.fixture
def agentic_runtime_registry() -> Iterator[dict[str, "RuntimeSpec"]]:
    """Fabrica's own table of runtimes, in order of priority. Changes to it end with the test."""
    from fabrica.fabric.runners.registry import _RUNTIMES

    before = dict(_RUNTIMES)
    yield _RUNTIMES
    _RUNTIMES.clear()
    _RUNTIMES.update(before)


@pytest.fixture
def agentic_runtime_modules() -> dict[str, tuple[str, ...]]:
    """The modules that a mock of each runtime replaces."""
    return dict(RUNTIME_MODULES)


@pytest.fixture
def fabric_mocker(agentic_runtime_registry: object) -> Iterator[FabricMocker]:
    """The test's `FabricMocker`. All mock fixtures share it, so that they are undone in the right order."""
    mocker = FabricMocker()
    yield mocker
    mocker.restore_modules()


@pytest.fixture
def agentic_fabric_mocker(fabric_mocker: FabricMocker) -> FabricMocker:
    """Another name for `fabric_mocker`."""
    return fabric_mocker


@pytest.fixture
def agentic_mock_runtime(fabric_mocker: FabricMocker) -> Callable[[str], Modules]:
    """A function that mocks the named runtime and returns its modules."""
    return fabric_mocker.mock_runtime


@pytest.fixture
def mock_crewai(fabric_mocker: FabricMocker) -> Modules:
    """CrewAI's mocked modules, by name."""
    return fabric_mocker.mock_crewai()


@pytest.fixture
def mock_langgraph(fabric_mocker: FabricMocker) -> Modules:
    """LangGraph's mocked modules, by name."""
    return fabric_mocker.mock_langgraph()


@pytest.fixture
def mock_strands(fabric_mocker: FabricMocker) -> Modules:
    """Strands' mocked modules, by name."""
    return fabric_mocker.mock_strands()


@pytest.fixture
def mock_agentic_frameworks(fabric_mocker: FabricMocker) -> Modules:
    """The mocked modules of all three frameworks, by name."""
    return fabric_mocker.mock_all_frameworks()
