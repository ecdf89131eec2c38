"""The default model on a real llama.cpp. It is weak, so these check the form of what it says."""

import signal
import subprocess
from typing import Literal

import pytest
from pydantic import BaseModel

from fabrica import Agent, TextMessage
from fabrica.core.ports import ModelRequest
from fabrica.models import ChatModel, LocalModel, ResponsesModel
from fabrica.models.local.hub import Repository
from fabrica.models.local.server import server_for
from fabrica.tools.functions import function_tool
from tests.interop.local_model import local_model  # noqa: F401
from tests.released.samples import with_released
from tests.support import FABRICA, fabrica, run_examples, wait_until

pytestmark = [pytest.mark.usefixtures("local_model"), pytest.mark.timeout(300)]


class Capital(BaseModel):
    city: Literal["Oslo", "Paris"]


class Answer(BaseModel):
    capital: Capital


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def test_the_command_prints_the_answer_and_nothing_else():
    result = fabrica("run", "What is the capital of France?")
    assert (result.returncode, result.stderr) == (0, "")
    assert "Paris" in result.stdout


def test_ctrl_c_ends_a_run_cleanly(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file:
        command = [*FABRICA, "--verbose-diagnostics", "run", "Write a very long story."]
        run = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    wait_until(lambda: "POST" in log.read_text(), 100)
    run.send_signal(signal.SIGINT)
    assert run.wait(10) == 130
    assert "Traceback" not in log.read_text()


def test_a_tool_is_called_and_the_run_ends():
    result = Agent(tools=[add], max_steps=4).run_sync("What is 1234 + 4321?")
    assert result.succeeded
    assert result.tool_results[0].result_text == "5555"


async def test_a_nested_schema_holds_in_a_required_call():
    def visit(answer: Answer, days: int) -> None:
        """Visit a capital."""

    model, question = LocalModel(), [TextMessage("Visit the capital of France for 2 days.")]
    response = await model.complete(ModelRequest("", question, [function_tool(visit).definition], "required"))
    assert Answer.model_validate(response.tool_calls[0].arguments["answer"])


@pytest.mark.parametrize("kind", [ChatModel, ResponsesModel])
async def test_the_remote_models_speak_to_a_real_llama_cpp(kind):
    model = LocalModel()
    server = server_for(Repository(model.name).cached(), model.context_window)
    options = {"base_url": f"{server.url}/v1", "extra_body": {"temperature": 0}}
    agent = Agent("Be brief.", model=kind("any", api_key=server.key, **options))
    events = [event async for event in agent.run_stream("What is the capital of France?")]
    first = events[-1].result
    assert "Paris" in first.output_text
    assert "".join(event.text for event in events if event.event_type == "text_delta") == first.output_text
    second = await agent.run("And the capital of Italy?", history=first.history)
    assert "Rome" in second.output_text
    assert 0 < second.usage.cached_tokens < second.usage.input_tokens
    assert (await Agent(model=kind("any", api_key="wrong", **options)).run("Hi.")).status == "authentication_failed"


@pytest.mark.parametrize("page", with_released("docs/guides/local-model.md"))
def test_the_example(page):
    assert run_examples(page)["result"].output.name
