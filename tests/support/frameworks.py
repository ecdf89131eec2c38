"""What the tests of every framework adapter share."""

import base64

from pydantic import BaseModel

from fabrica.core.tools import RegisteredTool, ToolDefinition, ToolOutput
from fabrica.core.usage import Usage
from fabrica.testing import Reply
from fabrica.testing.prompt_cache import PromptCache

INSTRUCTIONS = "Be exact." + " Show your work." * 300  # long enough to be cached
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
USAGE = Usage(input_tokens=100, output_tokens=20, cached_tokens=60, reasoning_tokens=5)
ADD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}, "config": {"type": "string"}},
    "required": ["a", "b"],
}
ADD = RegisteredTool(
    ToolDefinition("add", "Add.", ADD_SCHEMA), lambda given: f"{given['a'] + given['b']}{given.get('config', '')}"
)
CAMERA = RegisteredTool(ToolDefinition("camera", "Look."), lambda _: ToolOutput.image(PNG, "a view"))
ADDING = (
    Reply(calls=[("add", {"a": 3, "b": 9, "config": " m"})], reasoning="Sum.", commentary="Adding.", usage=USAGE),
    Reply("It is 12.", reasoning="Done.", usage=USAGE),
)


class Stock(BaseModel):
    """Neither a map nor an optional field fits a strict schema as it is."""

    counts: dict[str, int]
    note: str = "none"


STOCK = Stock(counts={"nails": 3})
STRICT_STOCK = Reply.json({"counts": [{"key": "nails", "value": 3}], "note": None})


def refused_tool(ran):
    return RegisteredTool(ToolDefinition("wipe", "Wipe."), ran.append, confirm=lambda _: False)


def assert_added(backend):
    """Two requests: the second extends the first with all that the model said, and shares its cache."""
    first, second = backend.requests[:2]
    assert not backend.refusals
    assert first.headers["session-id"] == second.headers["session-id"]
    assert "Be exact." in first.instructions == second.instructions
    known = first.json["input"]
    assert second.json["input"][: len(known)] == known
    cache = PromptCache()  # the replies have scripted usages, which the backend leaves as they are
    bills = [cache.input_usage(request.json, request.headers) for request in (first, second)]
    assert bills[1].cached_tokens == bills[0].input_tokens
    added = second.json["input"][len(known) :]
    assert [item["type"] for item in added[:4]] == ["reasoning", "message", "function_call", "function_call_output"]
    assert added[1]["phase"] == "commentary"
    assert second.tool_outputs == ["12 m"]
    assert first.json["tools"][0]["parameters"]["required"] == ["a", "b"]


def images_in(request):
    parts = [part for item in request.json["input"] for part in item.get("content") or item.get("output") or ()]
    return [part["image_url"] for part in parts if isinstance(part, dict) and "image_url" in part]
