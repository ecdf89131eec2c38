import pytest

from fabrica.bootstrap import (
    LocalAgentContextBlock,
    LocalAgentRunCommand,
    ToolLoopLimits,
    create_codex_pydantic_ai_local_agent_runtime,
    create_pydantic_ai_local_agent_runtime,
    create_pydantic_ai_registered_tool_loop_runtime,
)
from fabrica.testing import Fault, Reply
from tests.support import frameworks as given

pai = pytest.importorskip("pydantic_ai.messages")

COMMAND = LocalAgentRunCommand(prompt="Ping.", context=(LocalAgentContextBlock("Be exact."),))


class Answering:
    def __init__(self, answer):
        self.answer, self.requests = answer, []

    def complete(self, request):
        self.requests.append(request)
        return self.answer(request)

    run_turn = complete


def test_a_completion_gets_the_context_and_the_prompt():
    completion = Answering(lambda request: f"<{request.prompt}>")
    runtime = create_pydantic_ai_local_agent_runtime(completion=completion)
    assert runtime.run(LocalAgentRunCommand(prompt="Ping.", model_hint="small")).output_text == "<Ping.>"
    assert runtime.run(COMMAND).output_text == "<Be exact.\n\nPing.>"
    assert [request.model_hint for request in completion.requests] == ["small", None]


@pytest.mark.parametrize(("answer", "status"), [(lambda _: 1 / 0, "llm_error"), (lambda _: None, "invalid_response")])
def test_a_failure_is_a_result(answer, status):
    assert create_pydantic_ai_local_agent_runtime(completion=Answering(answer)).run(COMMAND).status == status
    assert create_pydantic_ai_registered_tool_loop_runtime(turn_runner=Answering(answer)).run(COMMAND).status == status


def test_the_subscription_answers_through_pydantic_ai(backend):
    backend.script(Reply("Pong.", usage=given.USAGE), Fault.usage_limit())
    runtime = create_codex_pydantic_ai_local_agent_runtime()
    assert backend.connections == 0
    result = runtime.run(COMMAND)
    assert (result.output_text, result.usage.total_tokens, result.usage.reasoning_tokens) == ("Pong.", 120, 5)
    assert backend.requests[0].instructions == "Be exact."
    assert runtime.run(COMMAND).status == "quota_exhausted"


def test_a_turn_runner_calls_a_tool_and_reads_its_result():
    def turn(request):
        if not request.tool_results:
            return pai.ModelResponse([pai.ToolCallPart(request.available_tools[0].name, {"a": 3, "b": 9}, "call-1")])
        return pai.ModelResponse([pai.TextPart(f"It is {request.messages[-1].parts[0].content}.")])

    runner = Answering(turn)
    result = create_pydantic_ai_registered_tool_loop_runtime(turn_runner=runner, tools=[given.ADD]).run(COMMAND)
    assert result.output_text == "It is 12."
    kinds = [part.part_kind for message in runner.requests[1].messages for part in message.parts]
    assert kinds == ["user-prompt", "tool-call", "tool-return"]


def test_a_turn_runner_is_held_to_its_limits():
    runner = Answering(lambda _: pai.ModelResponse([pai.ToolCallPart("missing", {})]))
    limits = ToolLoopLimits(max_tool_iterations=2)
    result = create_pydantic_ai_registered_tool_loop_runtime(turn_runner=runner, limits=limits).run(COMMAND)
    assert (result.status, len(runner.requests)) == ("max_steps", 3)
    assert runner.requests[1].messages[-1].parts[0].outcome == "failed"
