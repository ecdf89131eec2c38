import pytest

from fabrica.testing import Fault, Reply
from tests.support import frameworks as given

pytestmark = [pytest.mark.crewai, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
crewai = pytest.importorskip("crewai")

from crewai.utilities.agent_utils import is_context_length_exceeded  # noqa: E402

from fabrica.integrations.crewai import FabricaLLM, as_tool  # noqa: E402


def crew(*tools, stream=False, **task):
    agent = crewai.Agent(
        role="Clerk", goal="Add.", backstory=given.INSTRUCTIONS, llm=FabricaLLM(), tools=list(map(as_tool, tools))
    )
    tasks = [crewai.Task(description="3 + 9?", expected_output="A sum.", agent=agent, **task)]
    return crewai.Crew(agents=[agent], tasks=tasks, stream=stream)


def test_a_crew_calls_a_tool(backend):
    backend.script(*given.ADDING)
    result = crew(given.ADD).copy().kickoff()
    given.assert_added(backend)
    assert backend.requests[0].json["tools"][0]["parameters"] == given.ADD_SCHEMA
    assert result.raw == "It is 12."
    assert (result.token_usage.total_tokens, result.token_usage.cached_prompt_tokens) == (240, 120)


async def test_a_crew_runs_async(backend):
    backend.script(*given.ADDING)
    assert (await crew(given.ADD).akickoff()).raw == "It is 12."
    given.assert_added(backend)


@pytest.mark.parametrize("tools", [[], [given.ADD]])
def test_a_crew_streams_through_a_retry(backend, tools):
    backend.script(Fault.cut("One two"), "One two three")
    pieces = [chunk.content for chunk in crew(*tools, stream=True).kickoff()]
    assert len(pieces) > 1
    assert "".join(pieces) == "One two three"


@pytest.mark.parametrize("tools", [[], [given.ADD]])
def test_structured_output(backend, tools):
    backend.script(then=lambda request: given.STRICT_STOCK if "text" in request.json else "Three nails.")
    assert crew(*tools, output_pydantic=given.Stock).kickoff().pydantic == given.STOCK
    assert crew(*tools, output_json=given.Stock).kickoff().json_dict == given.STOCK.model_dump()


def test_a_denied_call_does_not_run(backend):
    backend.script(Reply.call("wipe"), "Denied.")
    ran = []
    crew(given.refused_tool(ran)).kickoff()
    assert (backend.requests[1].tool_outputs, ran) == (["Error: The user denied this call."], [])


def test_direct_calls(backend):
    backend.script("a STOP b", "Seen.", Reply.call("add", a=1, b=2), Fault.failed("context_length_exceeded"))
    llm = FabricaLLM(stop=["STOP"], temperature=0)
    assert llm.call("Go.") == "a "
    llm.call([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": given.PNG_URL}}]}])
    assert given.images_in(backend.requests[1]) == [given.PNG_URL]
    tools = [{"type": "function", "function": {"name": "add", "parameters": given.ADD_SCHEMA}}]
    assert llm.call("1 + 2?", tools, available_functions={"add": lambda a, b: a + b}) == "3"
    with pytest.raises(Exception, match="context") as raised:
        llm.call("Go.")
    assert is_context_length_exceeded(raised.value)
