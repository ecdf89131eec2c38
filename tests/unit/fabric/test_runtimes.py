import pickle
import sys
from types import ModuleType

import pytest

from fabrica import FabricaError, RunFailedError, fabric
from fabrica.fabric import AgenticData, RuntimeUnavailableError
from fabrica.fabric.core import decomposer
from fabrica.fabric.runners import registry
from fabrica.fabric.runners.base import BaseRunner
from fabrica.testing import Fault, ScriptedModel
from tests.support.fabrics import said, solo


@pytest.fixture(autouse=True)
def only_crewai_and_strands(monkeypatch):
    for name, present in {"crewai": True, "strands": True, "langgraph": False}.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name) if present else None)


@pytest.mark.parametrize(
    ("requested", "active", "config", "chosen"),
    [
        (None, None, {}, "native"),
        ("auto", None, {"preferred_framework": "strands"}, "strands"),
        (None, None, {"preferred_framework": "langgraph"}, "native"),
        (None, None, {"required_framework": "crewai", "preferred_framework": "strands"}, "crewai"),
        (None, None, {"runtime": "crewai"}, "crewai"),
        (None, "crewai", {"preferred_framework": "strands"}, "crewai"),
        (" Strands ", "crewai", {}, "strands"),
        ("strands", "crewai", {"framework": "strands"}, "strands"),
    ],
)
def test_precedence(requested, active, config, chosen):
    assert AgenticData(active_runtime=active).select_runtime(requested, fabric_agent_config=config) == chosen


@pytest.mark.parametrize(("requested", "active"), [("langgraph", None), (None, "langgraph"), ("native", "crewai")])
def test_a_requirement_is_a_constraint(requested, active):
    with pytest.raises(ValueError, match=f"requires crewai, but .*{requested or active}") as caught:
        AgenticData(active_runtime=active).run_fabric_agent({**solo(), "runtime": "crewai"}, runtime=requested)
    assert caught.value.code == "runtime_conflict"


def test_an_absent_runtime_says_what_to_install():
    session = AgenticData({"task": "summarize"}).use_runtime("langgraph", strict=False)
    for attempt in (
        lambda: session.use_runtime("langgraph"),
        lambda: session.run_fabric_agent(solo()),
        lambda: decomposer.get_runner("langgraph"),
    ):
        with pytest.raises(RuntimeUnavailableError, match="pip install langchain langgraph") as caught:
            attempt()
    assert pickle.loads(pickle.dumps(caught.value)).runtime == "langgraph"
    assert session.clear_runtime().select_runtime() == "native"
    with pytest.raises(ValueError, match="Did you mean `crewai`"):
        session.use_runtime("crew-ai", strict=False)


def test_the_facade_reports_runtimes():
    assert decomposer.get_available_frameworks() == ["native", "crewai", "strands"]
    assert [decomposer.detect_framework(name) for name in ("strands", "langgraph", "auto")] == [
        "strands",
        *["native"] * 2,
    ]
    assert not decomposer.is_framework_available("x")
    assert [each["available"] for each in decomposer.get_framework_info()] == [True, True, False, True]
    assert decomposer.get_framework_info("strands")["install"] == "pip install strands-agents"


@pytest.mark.parametrize(
    "call",
    [
        fabric.detect_framework,
        fabric.get_runner,
        fabric.get_framework_info,
        lambda name: fabric.discover_packages(framework=name),
        lambda name: fabric.list_fabric_agents(framework=name),
        lambda name: fabric.find_fabric_agent("crew", framework=name),
    ],
)
def test_a_misspelt_runtime_is_an_error_that_lists_the_names(call):
    with pytest.raises(ValueError, match=r"Did you mean `crewai`\? Choose from: native, crewai, langgraph, strands"):
        call("crewia")


def test_a_subclass_in_the_style_of_agentic_fabric_runs():
    class Theirs(BaseRunner):
        framework_name = "theirs"

        def __init__(self):
            self.prefix = "> "

        def build_fabric_agent(self, fabric_agent_config):
            return fabric_agent_config["name"]

        def run(self, fabric_agent, inputs):
            return self.prefix + fabric_agent + inputs.get("x", "")

        def build_agent(self, agent_config, tools=None):
            return agent_config

        def build_task(self, task_config, agent):
            return task_config

    model = ScriptedModel()
    assert Theirs().build_and_run({"name": "n"}) == Theirs().call_capability("run", "n", {}) == "> n"
    assert Theirs().get_llm(model) is model


def test_agentic_data_holds_a_value_and_runs_registered_agents():
    model = ScriptedModel("one", "two", Fault.usage_limit())
    session = AgenticData({"task": "summarize"}, model=model).register_fabric_agent("repo_summarizer", solo())
    session["extra"] = 1
    assert session.as_builtin() == {"task": "summarize", "extra": 1} and len(session) == 2 and "task" in session
    assert session.run_fabric_agent("repo_summarizer", repo="a/b") == "one" and "repo: a/b" in said(model.requests[0])
    assert session.run_repo_summarizer() == "two" and "run_repo_summarizer" in dir(session)
    with pytest.raises(RunFailedError, match="The task `t` failed"):
        session.call_runtime("run_fabric_agent", solo())
    with pytest.raises(KeyError, match="No fabric agent `repo_summarizer`"):
        session.unregister_fabric_agent("repo_summarizer").run_fabric_agent("repo_summarizer")


def test_the_fallback_has_no_providers():
    from fabrica.fabric.plain_data import PlainData
    from fabrica.fabric.vendor import vendor_tools

    assert vendor_tools(PlainData()) == []
    with pytest.raises(FabricaError, match="pip install vendor-fabric"):
        PlainData().call("get_object", "aws")


def test_a_registered_runtime_runs(monkeypatch):
    class Echo:
        def build_fabric_agent(self, config):
            return config["name"]

        def run(self, built, inputs):
            return f"{built} {inputs['x']}"

    monkeypatch.setattr(registry, "_RUNTIMES", dict(registry.runtime_specs()))
    monkeypatch.setattr(sys.modules["crewai"], "Echo", Echo, raising=False)
    registry.register_runtime(registry.RuntimeSpec("echo", "crewai", "crewai", "Echo", "pip install echo"))
    assert decomposer.run_fabric_agent_auto({"name": "n"}, {"x": 1}, "echo") == "n 1"
