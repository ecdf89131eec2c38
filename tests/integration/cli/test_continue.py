from fabrica import Agent
from fabrica.app.agents import session_for
from fabrica.app.sessions import continued, latest_session
from fabrica.app.spec import AgentSpec
from fabrica.system.settings import load_settings
from fabrica.testing import ScriptedModel


def test_a_programs_session_in_the_same_folder_is_passed_over(backend, cli):
    backend.script(then="ok")
    cli("run", "first", "--session", "mine")
    Agent(model=ScriptedModel("hi"), session="a customer").run_sync("private")
    assert cli("run", "second", "--continue").stdout == "ok\n"
    assert b"first" in backend.requests[-1].body and b"private" not in backend.requests[-1].body


def test_a_selection_goes_with_the_skills_or_servers_that_it_was_made_among():
    stored = AgentSpec(skills=("old",), resources=("old:a.md",), mcp_config="/old.json", mcp_tools=("old",))
    Agent(model=ScriptedModel("hi"), session=session_for("s", stored, load_settings())).run_sync("first")
    spec, _ = continued(latest_session(), AgentSpec(mcp_config="/new.json"), ["mcp_config"], load_settings())
    assert (spec.mcp_config, spec.mcp_tools, spec.resources) == ("/new.json", (), ("old:a.md",))
