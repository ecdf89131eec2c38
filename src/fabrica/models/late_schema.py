"""Typed output with tools, on servers that hold every reply to the schema and so can never call a tool.

Ollama does that, as do others that turn a schema into a grammar. Their model then invents what the tool would have
said. So the schema is only described while the model may use tools, and enforced if its answer has another shape.
"""

import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.messages import TextMessage
from fabrica.core.ports import ModelEvent, ModelRequest, ModelResponse, Retry
from fabrica.core.text import unfenced
from fabrica.models.dialects.base import with_schema_described

Stream = Callable[[ModelRequest], AsyncGenerator[ModelEvent, None]]
_RESTATE = "Now give that answer as JSON."


async def stream_with_late_schema(stream: Stream, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
    schema = request.output_schema
    assert schema is not None
    request = replace(request, instructions=with_schema_described(request.instructions, schema))
    draft = None
    async with aclosing(stream(replace(request, output_schema=None))) as events:
        async for event in events:
            if isinstance(event, ModelResponse) and not (event.tool_calls or _has_shape(event.text, schema)):
                draft = event
            else:
                yield event
    if draft is None:
        return
    error = ModelError("The answer is not the JSON that was asked for.", code="invalid_output")
    error.partial = draft
    yield Retry(1, 0.0, error)
    items = (*request.items, *draft.items, TextMessage(_RESTATE))
    async with aclosing(stream(replace(request, items=items, tool_choice="none"))) as events:
        async for event in events:
            yield event


def _has_shape(text: str, schema: Mapping[str, Any]) -> bool:
    """Only roughly. The engine validates the answer, and tells the model what is wrong with it."""
    try:
        value = json.loads(unfenced(text))
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and value.keys() >= set(schema.get("required", ()))
