"""A tool under another framework's loop behaves as under ours: it asks first, and a failure is a result."""

from collections.abc import Mapping
from typing import Any

from fabrica.core.messages import ToolCallRequest, ToolCallResult
from fabrica.core.toolbox import Outcome, Toolbox, ToolRules
from fabrica.core.tools import RegisteredTool
from fabrica.system.files import image_url

_RULES = ToolRules(read_image=image_url)


async def run_tool(tool: RegisteredTool, arguments: Mapping[str, Any]) -> ToolCallResult:
    return (await run_call(tool, ToolCallRequest("call", tool.definition.name, arguments)))[0]


async def run_call(tool: RegisteredTool, call: ToolCallRequest) -> Outcome:
    toolbox = Toolbox([tool], _RULES)
    return await toolbox.refusal(call) or await toolbox.execute(call)
