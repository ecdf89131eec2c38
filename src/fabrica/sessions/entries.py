"""What a journal is made of. Entries are numbered from 1 in each session, and never change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fabrica.core.messages import (
    AssistantMessage,
    ImageMessage,
    Item,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.records import to_json

ITEM_TYPES: dict[str, type[Item]] = {
    "message": TextMessage,
    "image": ImageMessage,
    "assistant": AssistantMessage,
    "reasoning": Reasoning,
    "tool_call": ToolCallRequest,
    "tool_result": ToolCallResult,
}
BEGIN = "begin"  # {"call_id"}: the call is about to take effect
STAND_IN = "stand_in"  # {"type", "item"}: a shortened result or a summary, which only a compaction refers to
COMPACTION = "compaction"  # {"entries"}: the numbers of the entries that make up the context from here on


@dataclass(frozen=True, slots=True)
class Entry:
    number: int
    time: int  # Unix seconds
    kind: str
    data: Mapping[str, Any]

    def item(self) -> Item:
        kind, data = (self.data["type"], self.data["item"]) if self.kind == STAND_IN else (self.kind, self.data)
        if kind == "tool_call" and "arguments" not in data:
            return ToolCallRequest.from_json(data["call_id"], data["tool_name"], data["raw_arguments"], data["id"])
        values: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in data.items()}
        return ITEM_TYPES[kind](**values)


Draft = tuple[str, Mapping[str, Any]]  # the kind and the data of an entry that has no number yet


def draft(item: Item) -> Draft:
    kind = next(kind for kind, item_type in ITEM_TYPES.items() if isinstance(item, item_type))
    data = {field.name: getattr(item, field.name) for field in fields(ITEM_TYPES[kind])}
    if isinstance(item, ToolCallRequest) and item.raw_arguments:
        del data["arguments"]  # they can hold a whole file, and the raw text says the same
    return kind, data


def stand_in(item: Item) -> Draft:
    kind, data = draft(item)
    return STAND_IN, {"type": kind, "item": data}


def encode(value: object) -> bytes:
    """JSON in UTF-8. A lone surrogate, as in a file name that is not UTF-8, becomes a JSON escape."""
    return to_json(value).encode("utf-8", "backslashreplace")


def decode(data: bytes) -> Any:
    return json.loads(data)
