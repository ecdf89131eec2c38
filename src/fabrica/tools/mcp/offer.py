"""Which of a server's tools a model is offered, and in what form."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fabrica.core.errors import InputError
from fabrica.core.tools import ToolDefinition
from fabrica.tools.mcp.schema import ToolSchema, rewrite_schema
from fabrica.tools.mcp.server import McpServer

_MAX_NAME_CHARS = 64
_NO_SUCH_TOOL = "the configuration names it, but the server has no such tool"


@dataclass(frozen=True)
class OfferedTool:
    name: str  # the server's own
    definition: ToolDefinition
    schema: ToolSchema
    read_only: bool


@dataclass
class Offer:
    """A server's tools by their own names, and the reason for each that cannot be offered."""

    tools: dict[str, OfferedTool] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # as expected, so with no warning
    switched_off: set[str] = field(default_factory=set)  # by the configuration


def offer_of(name: str, server: McpServer, listed: Iterable[Any]) -> Offer:
    """`listed` is the server's list as it came: nothing has checked it."""
    offer = Offer()
    for number, tool in enumerate(listed, 1):
        if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
            offer.problems[f"#{number}"] = "it has no name"
        elif not _is_enabled(tool["name"], server):
            offer.switched_off.add(tool["name"])
        elif _field(tool, "execution", "taskSupport") == "required":
            offer.left_out[tool["name"]] = "it runs only as a background task"
        elif isinstance(users := _field(tool, "_meta", "ui", "visibility"), list) and "model" not in users:
            offer.left_out[tool["name"]] = "it is for the server's own app, and not for a model"
        else:
            try:
                offer.tools[tool["name"]] = _offered(name, tool)
            except InputError as error:
                offer.problems[tool["name"]] = str(error)
    known = {*offer.tools, *offer.problems, *offer.left_out, *offer.switched_off}
    offer.problems |= {tool: _NO_SUCH_TOOL for tool in server.enabled_tools or () if tool not in known}
    offer.left_out |= {tool: _NO_SUCH_TOOL for tool in server.disabled_tools if tool not in known}
    return offer


def tool_name(server: str, tool: str) -> str:
    """What a model calls the tool. It depends on no other tool, so it stays the same when a session is resumed."""
    name = f"mcp__{server}__{tool}"
    allowed = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if allowed == name and len(name) <= _MAX_NAME_CHARS and "__" not in f"{server}_":
        return name
    return f"{allowed[: _MAX_NAME_CHARS - 9]}_{zlib.crc32(ascii((server, tool)).encode()):08x}"


def _is_enabled(tool: str, server: McpServer) -> bool:
    return (server.enabled_tools is None or tool in server.enabled_tools) and tool not in server.disabled_tools


def _offered(server: str, tool: dict[str, Any]) -> OfferedTool:
    schema = rewrite_schema(tool.get("inputSchema"))
    texts = (tool.get("description"), tool.get("title"))
    description = next((text for text in texts if text and isinstance(text, str)), "")
    definition = ToolDefinition(tool_name(server, tool["name"]), description, schema.offered)
    return OfferedTool(tool["name"], definition, schema, _field(tool, "annotations", "readOnlyHint") is True)


def _field(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
