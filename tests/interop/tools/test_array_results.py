import json

import numpy as np
import pytest

from fabrica import Agent
from fabrica.testing import Reply, ScriptedModel


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int64(3), 3),
        (np.bool_(True), True),
        (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        ({np.int64(1): [np.float32(0.5)]}, {"1": [0.5]}),
        (np.array(["2026-01-02T03:04:05"], "datetime64[ns]"), ["2026-01-02T03:04:05.000000000"]),
        (range(3), "range(0, 3)"),
    ],
)
async def test_the_model_gets_the_value_of_whatever_a_tool_returns(value, expected):
    def measure() -> object:
        return value

    result = await Agent(model=ScriptedModel(Reply.call("measure"), "ok"), tools=[measure]).run("go")
    assert json.loads(result.tool_results[0].result_text) == expected
