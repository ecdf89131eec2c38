import pytest

from fabrica.bootstrap import (
    LocalAgentContextBlock,
    LocalAgentRunCommand,
    RegisteredTool,
    ToolAwareModelResponse,
    ToolCallRequest,
    ToolDefinition,
    ToolLoopLimits,
    create_codex_local_agent_runtime,
    create_registered_tool_loop_runtime,
)


class Repeater:
    def __init__(self, rounds):
        self.rounds = rounds

    def run_turn(self, command, available_tools, tool_results=()):
        if len(tool_results) < self.rounds:
            call = ToolCallRequest(
                call_id="same-id", tool_name=available_tools[0].name, arguments={"word": command.prompt}
            )
            return ToolAwareModelResponse(tool_calls=(call,))
        return ToolAwareModelResponse(output_text=tool_results[-1].result_text)


def test_the_codex_runtime(backend):
    backend.script("pong")
    command = LocalAgentRunCommand(
        "ping", context=(LocalAgentContextBlock("Be terse.", "Style"),), model_hint="gpt-6-luna"
    )
    result = create_codex_local_agent_runtime().run(command)
    assert (result.succeeded, result.output_text) == (True, "pong")
    assert (backend.requests[0].instructions, backend.requests[0].json["model"]) == (
        "## Style\n\nBe terse.",
        "gpt-6-luna",
    )


def test_a_failure_is_a_status():
    assert create_codex_local_agent_runtime().run(LocalAgentRunCommand("ping")).status == "not_logged_in"


@pytest.mark.parametrize(
    ("rounds", "limits", "status", "calls", "length"),
    [(4, None, "success", 4, 4000), (5, None, "max_steps", 4, 0), (1, ToolLoopLimits(1, 100), "success", 1, 100)],
)
def test_the_tool_loop_keeps_its_limits(rounds, limits, status, calls, length):
    seen = []
    tool = RegisteredTool(ToolDefinition("echo", "Echo"), lambda arguments: seen.append(1) or arguments["word"] * 5000)
    runtime = create_registered_tool_loop_runtime(model=Repeater(rounds), tools=(tool,), limits=limits)
    result = runtime.run(LocalAgentRunCommand(prompt="a"))
    assert (result.status, len(seen), len(result.output_text)) == (status, calls, length)
