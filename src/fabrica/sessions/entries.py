"""What a journal is made of. Entries are numbered from 1 in each session, and never change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fabrica.core.codec import decode_item, encode_item
from fabrica.core.messages import BRIEFING, Item, ToolCallRequest
from fabrica.core.records import to_json

# Any other kind is an item's type: see core/codec.py.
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
        if self.kind == STAND_IN:
            return decode_item(self.data["type"], self.data["item"])
        item = decode_item(self.kind, self.data)
        return item.with_memo(briefing=self.data[BRIEFING]) if BRIEFING in self.data else item


Draft = tuple[str, Mapping[str, Any]]  # the kind and the data of an entry that has no number yet


def draft(item: Item) -> Draft:
    kind, data = encode_item(item)
    if isinstance(item, ToolCallRequest) and item.raw_arguments and not item.free_text:
        del data["arguments"]  # they can hold a whole file, and the raw text says the same
    if BRIEFING in item.memo:
        data[BRIEFING] = item.memo[BRIEFING]
    return kind, data


def stand_in(item: Item) -> Draft:
    kind, data = draft(item)
    return STAND_IN, {"type": kind, "item": data}


def encode(value: object) -> bytes:
    """JSON in UTF-8. A lone surrogate, as in a file name that is not UTF-8, becomes a JSON escape."""
    return to_json(value).encode("utf-8", "backslashreplace")
