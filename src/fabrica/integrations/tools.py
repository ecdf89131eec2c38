"""A tool under another framework's loop behaves as under ours: it asks first, and a failure is a result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fabrica.core.messages import ToolCallRequest, ToolCallResult
from fabrica.core.toolbox import Outcome, Toolbox, ToolRules
from fabrica.core.tools import RegisteredTool
from fabrica.system.attachments import read_file_part
from fabrica.system.images import read_image

_RULES = ToolRules(read_image=read_image, read_file=read_file_part)


async def run_tool(tool: RegisteredTool, arguments: Mapping[str, Any]) -> ToolCallResult:
    """For an adapter's `as_tool`, which has no form for a PDF. The model is told, so that it does not guess."""
    outcome = await run_call(tool, ToolCallRequest("call", tool.definition.name, arguments))
    result = outcome.for_model
    if result.files:
        return replace(
            result, result_text=f"{result.result_text}\n[The PDF is left out: this framework cannot pass it on.]"
        )
    return result


async def run_call(tool: RegisteredTool, call: ToolCallRequest) -> Outcome:
    return await Toolbox([tool], _RULES).run(call)
