"""Tool calls for a model whose chat template has none: each reply is one JSON object, held to a grammar. No I/O."""

import json
import os
from dataclasses import replace
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.messages import AssistantMessage, Item, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.ports import ModelRequest, ModelResponse
from fabrica.core.records import to_json
from fabrica.core.schema import StrictSchema, embedded

_RULES = """If a tool fits the request, you must call it: {"tool": "its name", "arguments": {...}}
Once you have the results, or if no tool fits, answer: {"answer": "your answer"}"""


class JsonTools:
    def __init__(self, request: ModelRequest) -> None:
        self._original = request
        self._schemas = {
            tool.name: StrictSchema(tool.argument_schema)
            for tool in request.tools
            if request.tool_choice in ("auto", "required", tool.name)
        }

    @property
    def request(self) -> ModelRequest:
        original = self._original
        choices: list[dict[str, Any]] = [
            {"tool": {"const": name}, "arguments": strict.schema} for name, strict in self._schemas.items()
        ]
        if original.tool_choice in ("auto", "none") or not choices:
            choices.append({"answer": original.output_schema or {"type": "string"}})
        branches = [
            {
                "type": "object",
                "properties": {key: embedded(each, f"#/anyOf/{at}/properties/{key}") for key, each in choice.items()},
                "required": list(choice),
                "additionalProperties": False,
            }
            for at, choice in enumerate(choices)
        ]
        listed = [
            f"- {tool.name}: {tool.description} Arguments: {to_json(tool.argument_schema)}" for tool in original.tools
        ]
        return replace(
            original,
            instructions="\n".join([original.instructions, "", "You have these tools:", *listed, "", _RULES]).strip(),
            items=[_as_text(item) for item in original.items],
            tools=(),
            output_schema={"anyOf": branches},
        )

    def response(self, response: ModelResponse) -> ModelResponse:
        item: AssistantMessage | ToolCallRequest
        try:
            reply = json.loads(response.text, strict=False)
            if "answer" in reply:
                item = AssistantMessage(to_json(reply["answer"]) if self._original.output_schema else reply["answer"])
            else:
                arguments = self._schemas[reply["tool"]].restore(reply["arguments"])
                item = ToolCallRequest(f"call_{os.urandom(8).hex()}", reply["tool"], arguments)
        except (ValueError, LookupError, TypeError):
            raise ModelError("The model's reply is neither a call nor an answer.", code="invalid_response") from None
        return replace(response, items=(item,))

    def is_stuck(self, response: ModelResponse) -> bool:
        """Whether the model asks for the result that it has just been given. A small one would do so for ever."""
        match self._original.items[-2:], response.items:
            case [ToolCallRequest() as last, ToolCallResult()], [ToolCallRequest() as call]:
                same = (call.tool_name, call.arguments) == (last.tool_name, last.arguments)
                return same and self._original.tool_choice == "auto"
        return False


def _as_text(item: Item) -> Item:
    match item:
        case ToolCallRequest():
            return AssistantMessage(to_json({"tool": item.tool_name, "arguments": item.arguments}))
        case ToolCallResult():
            return TextMessage(
                f"The tool returned: {item.result_text}\nAnswer my request with this, or call another tool."
            )
        case AssistantMessage():
            return AssistantMessage(to_json({"answer": item.text}))
    return item
