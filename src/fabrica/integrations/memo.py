"""The codec of a memo: what a framework would forget of a reply, as a string that is tucked into its message.

A framework keeps a reply's text and tool calls. The memo keeps the rest: reasoning, commentary, item ids, their
order and their exact form. Users store it with their conversations, so its keys never change.
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from fabrica.core.codec import Data, decode_item, encode_item
from fabrica.core.messages import AssistantMessage, Item, ToolCallRequest
from fabrica.core.ports import ModelResponse
from fabrica.core.records import to_json

VERSION = 1
_MAX_KEPT = 2000


class Memos:
    """The memos of the latest replies that called tools, for a framework whose messages have no place for one."""

    def __init__(self) -> None:
        self._by_first_call: dict[str, str] = {}

    def keep(self, response: ModelResponse) -> None:
        if calls := response.tool_calls:
            self._by_first_call[_key(calls[0])] = encode_memo(response)
            for oldest in list(self._by_first_call)[:-_MAX_KEPT]:
                self._by_first_call.pop(oldest, None)

    def recall(self, calls: Sequence[ToolCallRequest]) -> str | None:
        return self._by_first_call.get(_key(calls[0])) if calls else None


def _key(call: ToolCallRequest) -> str:
    """Not the id alone: some servers begin every reply at the same one, and a memo is one conversation's."""
    text = json.dumps([call.call_id, call.tool_name, dict(call.arguments)], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def text_digest(text: str) -> str:
    """Tells whether the text that a framework gives back is still the one that the model wrote."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def encode_memo(response: ModelResponse) -> str:
    return to_json({"fabrica": VERSION, "items": [_encode(item) for item in response.items]})


def decode_memo(memo: str | None) -> list[Item]:
    """The reply's items, with a blank for each text and tool name that the framework has.

    A reply can be sent without its memo, so one that is damaged, newer or another provider's gives no items.
    """
    try:
        document = json.loads(memo or "")
        if document["fabrica"] > VERSION:
            _warn_once(document["fabrica"])
            return []
        return [item for kind, data in document["items"] if (item := _decode(kind, data))]
    except (ValueError, LookupError, TypeError):
        return []


def _encode(item: Item) -> tuple[str, dict[str, Any]]:
    received = {"received": item.memo.get("received", {})}
    match item:
        case ToolCallRequest():
            return "call", {"call_id": item.call_id, "id": item.id, "arguments": item.raw_arguments, **received}
        case AssistantMessage(phase="commentary"):
            return "commentary", {"text": item.text, "phase": item.phase, "id": item.id, **received}
        case AssistantMessage():
            return "text", {"phase": item.phase, "id": item.id, "digest": text_digest(item.text), **received}
    return encode_item(item)


def _decode(kind: str, data: Data) -> Item | None:
    received = data.get("received", {})
    match kind:
        case "call":
            call = ToolCallRequest.from_json(data["call_id"], "", data.get("arguments") or "", data["id"])
            return call.with_memo(received=received)
        case "commentary" | "text":
            message = AssistantMessage(data["text"] if kind == "commentary" else "", data["phase"], data["id"])
            return message.with_memo(received=received, digest=data.get("digest"))
        case "reasoning" | "web_search" | "opaque":
            return decode_item(kind, data)
    return None


@cache
def _warn_once(version: int) -> None:
    message = "A saved reply has a memo of format %s, from a newer Fabrica, so its reasoning is not replayed. Upgrade."
    logging.getLogger("fabrica").warning(message, version)
