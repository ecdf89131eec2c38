"""Tests as a user of the plugin writes them. test_plugin.py runs them in a pytest of their own."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from fabrica.fabric import detect_framework, find_fabric_agent, run_fabric_agent_auto
from fabrica.fabric.runners import registry

BEFORE = dict(registry.runtime_specs()), registry.available_runtimes()


@pytest.fixture(autouse=True)
def everything_is_undone():
    yield
    assert (dict(registry.runtime_specs()), registry.available_runtimes()) == BEFORE
    assert list(registry.runtime_specs()) == list(BEFORE[0])
    assert not [name for name, module in list(sys.modules.items()) if type(module).__name__ == "_MockModule"]


def test_a_child_process_reaches_the_backend(loopback_backend):
    loopback_backend.script("pong")
    command = [sys.executable, "-m", "fabrica", "run", "ping"]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True) == "pong\n"


@pytest.mark.parametrize(
    ("sample", "in_last_request"),
    [
        ("simple_fabric_agent_config", "2 + 2"),
        ("agentic_fabric_agent_config", "Check that it works"),
        ("multi_agent_fabric_agent_config", "the reply"),
        ("fabric_agent_with_knowledge", "color is blue"),
    ],
)
def test_every_sample_runs(request, scripted_model, sample, in_last_request):
    scripted_model.script(then="the reply")
    assert run_fabric_agent_auto(request.getfixturevalue(sample), model=scripted_model) == "the reply"
    assert in_last_request in repr(scripted_model.requests[-1])


def test_the_workspace(agentic_workspace, agentic_fabric_agent_config, temp_fabric_dir):
    loaded = find_fabric_agent("test_fabric_agent", "sample", workspace_root=agentic_workspace)
    assert loaded["tasks"] == agentic_fabric_agent_config["tasks"]
    assert [each.name for each in temp_fabric_dir.iterdir()] == ["fabric_agents"]


class TestOwnAgent:
    @pytest.fixture
    def agentic_fabric_agent_config(self, fabric_agent_with_knowledge):
        return {**fabric_agent_with_knowledge, "preferred_framework": "strands"}

    def test_it_is_in_the_workspace(self, agentic_workspace):
        loaded = find_fabric_agent("knowledge_fabric_agent", workspace_root=agentic_workspace)
        assert loaded["preferred_framework"] == "strands"
        assert "blue" in (loaded["knowledge_paths"][0] / "test_info.md").read_text()


@pytest.mark.parametrize("runtime", ["crewai", "langgraph", "strands"])
def test_a_mocked_runtime(request, runtime, agentic_runtime_modules, simple_fabric_agent_config, scripted_model):
    modules = request.getfixturevalue(f"mock_{runtime}")
    assert tuple(modules) == agentic_runtime_modules[runtime]
    assert detect_framework(runtime) == runtime and find_spec(runtime)
    scripted_model.script("4")
    assert run_fabric_agent_auto(simple_fabric_agent_config, framework=runtime, model=scripted_model) == "4"


def test_mocks_record_calls_and_combine(mock_agentic_frameworks, mock_crewai, agentic_fabric_mocker):
    from crewai import Agent
    from langgraph.prebuilt import create_react_agent

    Agent(role="r")
    mock_crewai["crewai"].Agent.assert_called_once_with(role="r")
    assert create_react_agent is mock_agentic_frameworks["langgraph"].prebuilt.create_react_agent
    assert agentic_fabric_mocker.patch("strands.Agent", "patched") == sys.modules["strands"].Agent


def test_hiding_a_runtime(fabric_mocker, agentic_mock_runtime, agentic_runtime_available):
    agentic_mock_runtime("strands")
    assert agentic_runtime_available("strands")
    fabric_mocker.hide_runtime("strands")
    names = ("strands", "native", "json", "no.such_module")
    assert list(map(agentic_runtime_available, names)) == [False, True, True, False]
    with pytest.raises(ValueError, match="crewai, langgraph, strands"):
        agentic_mock_runtime("crew")


def test_a_real_module_comes_back(fabric_mocker):
    import email.utils

    real = email.utils
    assert fabric_mocker.mock_module("email.utils") is email.utils
    fabric_mocker.mock_module("absent.child")
    fabric_mocker.restore_modules()
    assert email.utils is sys.modules["email.utils"] is real


def test_the_registry_is_live(agentic_runtime_registry):
    registry.register_runtime(replace(agentic_runtime_registry["native"], name="mine"))
    del agentic_runtime_registry["crewai"]
    assert registry.runtime_names() == ["native", "langgraph", "strands", "mine"]
