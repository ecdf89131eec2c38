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

_RULES = """To use a tool, reply {"tool": NAME, "arguments": {...}}. To answer the user, reply {"answer": ...}.
Once a tool has given its result, use it to answer. The tools:"""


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
            instructions="\n".join([original.instructions, "", _RULES, *listed]).strip(),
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


def _as_text(item: Item) -> Item:
    match item:
        case ToolCallRequest():
            return AssistantMessage(to_json({"tool": item.tool_name, "arguments": item.arguments}))
        case ToolCallResult():
            return TextMessage(f"The tool's result: {item.result_text}")
        case AssistantMessage():
            return AssistantMessage(to_json({"answer": item.text}))
    return item
