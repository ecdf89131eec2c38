"""Any Fabrica model as a Strands model."""

import base64
import copy
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypeVar

from fabrica.core.images import data_url
from fabrica.core.messages import ToolCallRequest
from fabrica.core.ports import Model
from fabrica.core.records import to_json
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.integrations.bridge import Answer, Bridge, overflow_as
from fabrica.integrations.prompt import Content, Image, Prompt, model_settings, unsupported
from fabrica.integrations.tools import run_tool
from fabrica.system.extras import require_extra

try:
    from pydantic import BaseModel
    from strands.models import Model as StrandsModel
    from strands.tools.tools import PythonAgentTool
    from strands.types.content import Messages
    from strands.types.exceptions import ContextWindowOverflowException
    from strands.types.streaming import StreamEvent
    from strands.types.tools import ToolResult, ToolSpec, ToolUse
except ImportError:
    require_extra("strands", "fabrica.integrations.strands")
    raise

__all__ = ["FabricaStrandsModel", "as_tool"]
T = TypeVar("T", bound=BaseModel)


class FabricaStrandsModel(StrandsModel):
    """A Strands model that answers with your subscription, or with any other Fabrica model.

    Args:
        model: Any Fabrica model, a model's name, or None for the one that your settings choose at first use.
        streaming: Whether text is passed on as it arrives. Without it, a broken stream can always be retried.
        reasoning_effort: Such as "low" or "high". By default, the model's own.
        **model_config: As for `update_config`.

    Example:
        agent = strands.Agent(model=FabricaStrandsModel())
        agent("Name a fruit.")
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        streaming: bool = True,
        reasoning_effort: str | None = None,
        **model_config: Any,
    ) -> None:
        self._bridge = Bridge(model, overflow_as(ContextWindowOverflowException))
        self._config: dict[str, Any] = {"streaming": streaming, "reasoning_effort": reasoning_effort}
        self.update_config(**model_config)

    @property
    def config(self) -> dict[str, Any]:
        """Strands reads this for its traces."""
        return self.get_config()

    def get_config(self) -> dict[str, Any]:
        """The model's `model_id` and `context_window_limit`, and the options that have been set."""
        model = self._bridge.model
        return {"model_id": model.name, "context_window_limit": model.context_window, **self._config}

    def update_config(self, **model_config: Any) -> None:
        """Change `model_id`, `streaming`, `reasoning_effort` or a setting such as `temperature`, for later requests."""
        if "model_id" in model_config:
            self._bridge = Bridge(model_config.pop("model_id"), overflow_as(ContextWindowOverflowException))
        self._config |= model_config

    async def stream(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec] | None = None,
        system_prompt: str | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        """Answer one request with Strands' stream events. A Strands agent calls this."""
        prompt, started = self._prompt(messages, system_prompt), time.monotonic()
        prompt.tools = [
            ToolDefinition(spec["name"], spec["description"], spec["inputSchema"]["json"]) for spec in tool_specs or ()
        ]
        choice = kwargs.get("tool_choice") or {}
        prompt.tool_choice = choice["tool"]["name"] if "tool" in choice else "required" if "any" in choice else "auto"
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockStart": {"start": {}}}
        async with aclosing(self._bridge.stream(prompt, live=self._config["streaming"])) as events:
            async for event in events:
                if isinstance(event, str):
                    yield {"contentBlockDelta": {"delta": {"text": event}}}
                    continue
                for closing in _closing_events(event, time.monotonic() - started):
                    yield closing

    async def structured_output(
        self, output_model: type[T], prompt: Messages, system_prompt: str | None = None, **kwargs: Any
    ) -> AsyncGenerator[dict[str, T | Any], None]:
        """Yield one event, whose `output` is the answer as an instance of `output_model`."""
        typed = self._prompt(prompt, system_prompt)
        typed.output_schema = output_model.model_json_schema()
        yield {"output": output_model.model_validate_json((await self._bridge.answer(typed)).text)}

    def _prompt(self, messages: Sequence[Mapping[str, Any]], system_prompt: str | None) -> Prompt:
        settings = model_settings(self._config, self._config.get("params") or {})
        prompt = Prompt(effort=self._config["reasoning_effort"], settings=settings)
        prompt.add_message("system", [system_prompt or ""])
        for message in messages:
            blocks = message["content"]
            if message["role"] == "assistant":
                uses = _all("toolUse", blocks)
                calls = [ToolCallRequest(use["toolUseId"], use["name"], use["input"]) for use in uses]
                memos = _all("signature", _all("reasoningText", _all("reasoningContent", blocks)))
                prompt.add_reply("".join(_all("text", blocks)), calls, memos[-1] if memos else None)
                continue
            for result in _all("toolResult", blocks):
                prompt.add_result(result["toolUseId"], "", _content(result["content"]))
            prompt.add_message("user", _content(blocks))
        return prompt


def as_tool(tool: RegisteredTool) -> PythonAgentTool:
    """A Fabrica tool as a Strands tool.

    The tool still checks its arguments and asks for its confirmation. The model reads a failure as an error result.

    Example:
        strands.Agent(model=FabricaStrandsModel(), tools=[as_tool(tool) for tool in workspace_tools(".")])
    """

    async def run(use: ToolUse, /, **_: Any) -> ToolResult:
        result = await run_tool(tool, use["input"])
        return {
            "toolUseId": use["toolUseId"],
            "status": "success" if result.status == "success" else "error",
            "content": [{"text": result.result_text}, *map(_image_block, result.images)],
        }

    definition = tool.definition
    spec: ToolSpec = {
        "name": definition.name,
        "description": definition.description or definition.name,
        "inputSchema": {"json": copy.deepcopy(dict(definition.argument_schema))},  # Strands edits it
    }
    return PythonAgentTool(definition.name, spec, run)


def _all(key: str, blocks: Sequence[Mapping[str, Any]]) -> list[Any]:
    return [block[key] for block in blocks if key in block]


def _content(blocks: Sequence[Mapping[str, Any]]) -> Content:
    for block in blocks:
        if "text" in block:
            yield block["text"]
        elif "json" in block:
            yield to_json(block["json"])
        elif "bytes" in block.get("image", {}).get("source", {}):
            yield Image(data_url(block["image"]["source"]["bytes"]))
        elif not block.keys() & {"toolResult", "cachePoint"}:
            raise unsupported(f"this {'/'.join(block)!r} block")


def _image_block(url: str) -> Any:
    head, inline, payload = url.partition(";base64,")
    if not inline:
        return {"text": f"Image: {url}"}  # Strands takes no URL, and we fetch none
    return {"image": {"format": head.rpartition("/")[2], "source": {"bytes": base64.b64decode(payload)}}}


def _closing_events(answer: Answer, seconds: float) -> Iterator[StreamEvent]:
    calls, usage = answer.response.tool_calls, answer.response.usage
    yield {"contentBlockStop": {}}
    for call in calls:
        yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call.call_id, "name": call.tool_name}}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": call.arguments_json}}}}
        yield {"contentBlockStop": {}}
    yield {"contentBlockStart": {"start": {}}}
    yield {"contentBlockDelta": {"delta": {"reasoningContent": {"signature": answer.memo}}}}
    yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
    yield {
        "metadata": {
            "usage": {
                "inputTokens": usage.input_tokens,
                "outputTokens": usage.output_tokens,
                "totalTokens": usage.total_tokens,
                "cacheReadInputTokens": usage.cached_tokens,
            },
            "metrics": {"latencyMs": round(seconds * 1000)},
        }
    }
