"""A conversation between two runs, in memory and as JSON."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fabrica.core.codec import check_version, decode_foreign_item, encode_item
from fabrica.core.errors import InputError
from fabrica.core.messages import Item, ToolCallRequest, names_local_file, unanswered_calls
from fabrica.core.records import to_json

HISTORY_VERSION = 1
_FORMAT = "fabrica-history"


@dataclass(frozen=True)
class Bookmark:
    """Where a conversation stands, apart from its items."""

    handoffs: tuple[str, ...] = ()  # the handoff tools that lead to the agent that has the conversation
    pending: tuple[str, ...] = ()  # the ids of the calls that wait for a person
    decisions: Mapping[str, bool | str] = field(default_factory=dict)  # on those, made ahead of the next run
    settled: tuple[str, ...] = ()  # the ids of calls that once waited, which no later call may have
    handed_over_by: str | None = None  # the id of the call that made the latest handoff
    children: Mapping[str, "History"] = field(default_factory=dict)  # paused agents, by the id of the call to each


class History(tuple[Item, ...]):
    """The items of a conversation, with its cache key and its bookmark, so that a run can go on from it."""

    conversation_id: str | None = None
    bookmark = Bookmark()

    @classmethod
    def create(cls, items: Iterable[Item], conversation_id: str | None, bookmark: Bookmark) -> Self:
        """A history that a run can go on from, with its cache key and its bookmark."""
        items = list(items)
        if items:  # for `of`; on a copy, because other conversations may hold the same item
            items[-1] = items[-1].with_memo(ends_history=(conversation_id, bookmark))
        history = cls(items)
        history.conversation_id = conversation_id
        history.bookmark = bookmark
        return history

    @classmethod
    def of(cls, items: Iterable[Item]) -> "History":
        """Also finds the key and the bookmark again after `list(history)` or `[*history, message]`."""
        if isinstance(items, History):
            return items
        history = cls(items)
        if not all(isinstance(item, Item) for item in history):
            raise InputError("`history` takes the `history` of an earlier result.")
        for item in reversed(history):
            if ending := item.memo.get("ends_history"):
                history.conversation_id, history.bookmark = ending
                break
        return history


def open_calls(items: Iterable[Item], bookmark: Bookmark) -> list[ToolCallRequest]:
    """The calls that have no result. For a paused child agent they are its own, with ids such as `call_1/call_7`."""
    calls = []
    for call in unanswered_calls(items):
        child = bookmark.children.get(call.call_id)
        if child is None:
            calls.append(call)
            continue
        for inner in pending_calls(child, child.bookmark):
            calls.append(replace(inner, call_id=f"{call.call_id}/{inner.call_id}"))
    return calls


def pending_calls(items: Iterable[Item], bookmark: Bookmark) -> list[ToolCallRequest]:
    """The calls that wait for a person."""
    return [call for call in open_calls(items, bookmark) if call.call_id in bookmark.pending]


def history_to_json(history: Iterable[Item]) -> str:
    """A result's `history` as JSON text, to keep in a database of your own.

    It is whole: it holds images, files, encrypted reasoning, pending calls, who has the conversation, and the key of
    the prompt cache. Keep it where the end user cannot change it, as it says which calls an approval will run.

        saved = history_to_json(result.history)
        agent.run_sync("And then?", history=history_from_json(saved))
    """
    history = History.of(history)
    if any(names_local_file(item) for item in history):
        raise InputError("A message in this history names a file that was not read. Save a result's `history`.")
    items = [{"type": kind, **data} for kind, data in map(encode_item, history)]
    document = {"format": _FORMAT, "version": HISTORY_VERSION, "conversation_id": history.conversation_id}
    text = to_json({**document, **encode_bookmark(history.bookmark), "items": items})
    return text.encode("utf-8", "backslashreplace").decode()  # a lone surrogate becomes a JSON escape


def history_from_json(text: str | bytes | Mapping[str, Any]) -> History:
    """Read what `history_to_json` wrote, for `run(history=...)`. Raises `InputError` if it is anything else.

    It may be parsed already, as a database returns it from a JSON column.
    """
    try:
        document = text if isinstance(text, Mapping) else json.loads(text)
        if not isinstance(document, Mapping) or document.get("format") != _FORMAT:
            raise ValueError(f"it is not an object whose `format` is {_FORMAT}")
        check_version(document["version"], HISTORY_VERSION, "This history")
        items = [decode_foreign_item(data) for data in document["items"]]
        if any(names_local_file(item) for item in items):
            raise ValueError("a message names a local file")
        if not isinstance(document["conversation_id"], str | None):
            raise TypeError("its `conversation_id` is not text")
        return History.create(items, document["conversation_id"], decode_bookmark(document))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"This is not what `history_to_json` wrote: {cause}.", code="invalid_history") from None


def encode_bookmark(bookmark: Bookmark) -> dict[str, Any]:
    data = {
        "handoffs": list(bookmark.handoffs),
        "pending": list(bookmark.pending),
        "decisions": bookmark.decisions,
        "settled": list(bookmark.settled),
        "handed_over_by": bookmark.handed_over_by,
        "children": {call_id: json.loads(history_to_json(child)) for call_id, child in bookmark.children.items()},
    }
    return {key: value for key, value in data.items() if value}


def decode_bookmark(data: Mapping[str, Any]) -> Bookmark:
    decisions = dict(data.get("decisions", {}))
    if not all(isinstance(decision, bool | str) for decision in decisions.values()):
        raise TypeError("a decision is not true, false or text")
    return Bookmark(
        handoffs=_names(data, "handoffs"),
        pending=_names(data, "pending"),
        decisions=decisions,
        settled=_names(data, "settled"),
        handed_over_by=str(data.get("handed_over_by", "")) or None,
        children={call_id: history_from_json(child) for call_id, child in data.get("children", {}).items()},
    )


def _names(data: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = data.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"its `{key}` is not a list of text")
    return tuple(names)
