"""One suite on all four real runtimes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.fabric import compose_fabric_agent, find_fabric_agent
from fabrica.testing import Reply, ScriptedModel
from tests.fabric_support import Concurrency, Conformance, said, solo, write_team
from tests.support import fabrica, program

RUNTIMES = ["native", "langgraph", "strands", pytest.param("crewai", marks=pytest.mark.crewai)]
SWITCHES = {"langgraph": "LANGSMITH_TRACING", "strands": "STRANDS_OTEL_DISABLED", "crewai": "CREWAI_TRACING_ENABLED"}


@pytest.fixture(autouse=True)
def own_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.mark.parametrize("runtime", RUNTIMES)
class TestEveryRuntime(Conformance):
    def test_an_agent_gets_the_tool_it_names_from_a_real_mcp_server(self, runtime):
        server = {"command": program("mcp-server-everything"), "args": ["stdio"]}
        Path("mcp.json").write_text(json.dumps({"mcpServers": {"all": server}}))
        tasks = "one: {description: A, agent: a}\ntwo: {description: B, agent: b}\n"
        write_team("a: {tools: [mcp://all/echo]}\nb: {}\n", tasks)
        model = ScriptedModel(lambda request: Reply.call(request.tools[0].name, message="ping"), "heard", "end")
        options = {"model": model, "mcp_config": "mcp.json", "allow_tools": ["mcp://all/echo"]}
        assert compose_fabric_agent(find_fabric_agent("crew"), runtime, **options).run_sync().output == "end"
        assert [len(each.tools) for each in model.requests] == [1, 1, 0] and "Echo: ping" in said(model.requests[1])


@pytest.mark.parametrize("runtime", RUNTIMES[:3])
class TestConcurrentRuntimes(Concurrency):
    pass


@pytest.mark.parametrize("runtime", RUNTIMES[1:])
def test_telemetry_is_off_unless_the_user_set_it(runtime, monkeypatch):
    agent = compose_fabric_agent(solo(), runtime, model=ScriptedModel(then="ok"))
    for name in [name for name in os.environ if name.startswith(("LANG", "STRANDS_", "CREWAI_"))]:
        monkeypatch.delenv(name)
    assert agent.run_sync().succeeded and os.environ[SWITCHES[runtime]] == ("true" if runtime == "strands" else "false")
    monkeypatch.setenv(SWITCHES[runtime], "0")
    assert agent.run_sync().succeeded and os.environ[SWITCHES[runtime]] == "0"


@pytest.mark.parametrize("runtime", RUNTIMES[1:])
def test_a_pinned_folder_runs_on_its_framework_and_prints_only_the_answer(runtime, backend):
    write_team(folder=f".{runtime}", entry="llm: claude-sonnet-4-5\n")
    backend.script("The answer.")
    ran = fabrica("fabric", "run", "crew")
    assert (ran.returncode, ran.stdout) == (0, "The answer.\n")
    assert [line.split()[0] for line in ran.stderr.splitlines()] == ["Warning:", "t:", "t:"], ran.stderr


def test_a_preferred_framework_is_used_when_installed():
    assert compose_fabric_agent({**solo(), "preferred_framework": "strands"}).runtime == "strands"


def test_detection_imports_no_framework():
    code = "import sys, fabrica.fabric as f; print(*f.get_available_frameworks(), *sorted(sys.modules))"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert words[:3] == ["native", "langgraph", "strands"]
    assert not {"langgraph", "langchain", "strands", "vendor_fabric", "boto3"} & set(words[3:])


def test_an_unknown_mcp_tool_fails_before_any_model_call():
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"all": {"command": program("mcp-server-everything")}}}))
    model = ScriptedModel()
    result = compose_fabric_agent(solo("mcp://all/nope"), model=model, mcp_config="mcp.json").run_sync()
    assert (result.status, model.requests) == ("unknown_tool", [])


def test_a_langchain_tool_object_is_a_tool():
    from langchain_core.tools import tool

    @tool
    def double(number: int) -> int:
        """Double it."""
        return number * 2

    model = ScriptedModel(Reply.call("double", number=21), "ok")
    assert compose_fabric_agent(solo(double), model=model).run_sync().succeeded and "42" in said(model.requests[1])


@pytest.mark.crewai
def test_a_hierarchical_crew_has_a_manager_on_our_model():
    call = Reply.call("delegate_work_to_coworker", coworker="Helper", task="Do it", context="None")
    model = ScriptedModel(call, "from the helper", "from the manager")
    result = compose_fabric_agent({**solo(), "process": "hierarchical"}, "crewai", model=model).run_sync()
    assert result.output == "from the manager" and "from the helper" in said(model.requests[2])


@pytest.mark.crewai
def test_a_crew_plans_on_our_model():
    plan = {"list_of_plans_per_task": [{"task_number": 1, "task": "Do it", "plan": "STEP ONE"}]}
    model = ScriptedModel(Reply.json(plan), "done")
    result = compose_fabric_agent({**solo(), "planning": True}, "crewai", model=model).run_sync()
    assert result.output == "done" and "STEP ONE" in said(model.requests[-1])


@pytest.mark.crewai
def test_crewai_does_not_load_a_projects_dotenv():
    Path(".env").write_text("FROM_THE_PROJECT=1\n")
    code = "import os, fabrica.fabric as f; f.get_runner('crewai').get_llm(); print(os.environ.get('FROM_THE_PROJECT'))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "None\n"
