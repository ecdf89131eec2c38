"""These spend a little of your real subscription. Each prints an observation that is safe to share."""

import json
import os

import pytest
from pydantic import BaseModel

from fabrica import Agent
from fabrica.bootstrap import LocalAgentRunCommand, create_codex_local_agent_runtime
from fabrica.models import CodexModel

pytestmark = [
    pytest.mark.live_codex,
    pytest.mark.skipif(
        os.environ.get("FABRICA_RUN_LIVE_CODEX_TESTS") != "1", reason="FABRICA_RUN_LIVE_CODEX_TESTS is not 1"
    ),
]
PING = "Reply with the single word: pong"


class Total(BaseModel):
    total: int


def observe(check, result):
    facts = {"check": check, "status": result.status, "error": result.error, "models": list(result.usage_by_model)}
    print(json.dumps({**facts, "usage": result.usage.model_dump()}))


async def test_transport():
    model = CodexModel()
    result = await Agent(model=model).run(PING)
    observe("text", result)
    assert "pong" in result.output.lower()
    assert (await model.quota()).windows and await model.available_models()


def test_runtime_answers():
    result = create_codex_local_agent_runtime().run(LocalAgentRunCommand(prompt=PING))
    observe("runtime", result)
    assert "pong" in result.output.lower()


async def test_runtime_calls_a_tool_and_fills_a_schema():
    def stock(item: str) -> int:
        """How many of an item are in stock."""
        return 7319

    result = await Agent(model=CodexModel(), tools=[stock], output_type=Total).run("How many bolts are in stock?")
    observe("tool and schema", result)
    assert result.output == Total(total=7319)
