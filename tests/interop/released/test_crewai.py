import pytest

from tests.released import surface
from tests.released.samples import LATEST, python_names
from tests.support import code_blocks

pytestmark = pytest.mark.crewai


def test_the_adapter_keeps_its_names(monkeypatch):
    monkeypatch.setenv("CREWAI_DISABLE_TELEMETRY", "true")
    module = "fabrica.integrations.crewai"
    assert surface.python_losses(module, python_names(module)) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_example(backend):
    backend.script("Plum.")
    [example] = [
        each for each in code_blocks(LATEST.page("docs/guides/frameworks.md")) if "integrations.crewai" in each
    ]
    exec(example, names := {})
    assert names["answer"].strip() == "Plum."
