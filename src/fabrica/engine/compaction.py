"""Making room in the context: old turns give way to a summary, apart from what must stay word for word."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fabrica.core.inbox import note_on, topic_of
from fabrica.core.messages import (
    AssistantMessage,
    Item,
    Message,
    OpaqueItem,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.records import to_json
from fabrica.core.text import clip
from fabrica.engine.refusals import first_unseen
from fabrica.engine.sizes import CHARS_PER_TOKEN, estimated_tokens, text_of, tokens_of
from fabrica.engine.strategy import NOTE_MARK

_MAX_RECENT_TOKENS = 8000  # they are paid for afresh after the summary, and then with every step
_STUB_CHARS = 200
_SUMMARY_HEADING = "Earlier turns were removed to make room. This is a summary of them, not a new request:\n\n"


@dataclass(frozen=True)
class Cut:
    """A transcript, divided for a compaction to about `room` tokens. A call is never parted from its result."""

    old: list[Item]  # what the summary covers
    kept: list[Item]  # what stays of that, word for word
    recent: list[Item]
    room: int
    rule_tools: Collection[str]  # those whose results are rules to follow, such as skills

    @classmethod
    def of(cls, items: Sequence[Item], prompt: Sequence[Item], room: int, rule_tools: Collection[str]) -> "Cut":
        start = _start_of_recent(items, min(estimated_tokens(items) // 8, room // 4, _MAX_RECENT_TOKENS))
        unseen = first_unseen(items)
        for at in range(unseen, start):  # a message that has had no answer is never summarised
            if isinstance(items[at], Message):
                start = at
                break
        old = list(items[:start])
        return cls(old, _word_for_word(old, prompt, rule_tools, room * 2 // 3), list(items[start:]), room, rule_tools)

    @property
    def needs_summary(self) -> bool:
        """False if it would only repeat an earlier summary, or what is kept."""
        return sum(not _is_ours(item) for item in self.old) > len(self.kept)

    def record(self) -> str:
        """The old turns as short text, for a summary that cannot extend the conversation."""
        lines = []
        for item in self.old:
            if not isinstance(item, Reasoning | OpaqueItem):
                lines.append(f"{_speaker(item)}: {text_of(_shrunk(item, _STUB_CHARS))}")
        return "\n".join(lines)

    def joined(self, summary: str | None) -> list[Item]:
        """The new transcript."""
        old = self.old
        recent = self.recent
        if summary is not None:
            old = [*self.kept, TextMessage(_SUMMARY_HEADING + clip(summary, max(_STUB_CHARS, self.room)))]
            recent = _without_encrypted_reasoning(recent)
        if estimated_tokens(old + recent) <= self.room:
            return old + recent
        results = sum(isinstance(item, ToolCallResult) for item in recent)  # the last step alone is too much
        max_chars = max(_STUB_CHARS, self.room * CHARS_PER_TOKEN // 2 // max(results, 1))
        return old + [item if _is_rule(item, self.rule_tools) else _shrunk(item, max_chars) for item in recent]


def _start_of_recent(items: Sequence[Item], allowance: int) -> int:
    """The earliest break between steps that leaves at most `allowance` tokens after it; else the last break."""
    start = len(items)
    tokens = 0
    open_results: set[str] = set()  # those whose call is further back. A call that is pending has none
    for at in reversed(range(len(items))):
        item = items[at]
        tokens += tokens_of(item)
        if tokens > allowance and start < len(items):
            break
        if isinstance(item, ToolCallResult):
            open_results.add(item.call_id)
        elif isinstance(item, ToolCallRequest):
            open_results.discard(item.call_id)
        if not open_results and (isinstance(item, Message) or isinstance(items[at - 1], Message | ToolCallResult)):
            start = at
    return start


def _word_for_word(
    old: Sequence[Item], prompt: Sequence[Item], rule_tools: Collection[str], allowance: int
) -> list[Item]:
    """The run's prompt and, as far as `allowance` goes, the user's messages and the standing rules."""
    candidates = _messages_and_rules(old, rule_tools)
    chosen = {id(item) for item in prompt}
    newest_first = candidates[::-1]
    for item in sorted(newest_first, key=tokens_of):  # so a long paste goes before any typed line
        allowance -= tokens_of(item)
        if allowance >= 0:
            chosen.add(id(item))
    return [item for item in candidates if id(item) in chosen]


def _messages_and_rules(old: Sequence[Item], rule_tools: Collection[str]) -> list[Item]:
    """A rule that a tool returned becomes a note. Of the notes on one topic, only the latest counts."""
    calls: dict[str, ToolCallRequest] = {}
    found: dict[object, Item] = {}
    for at, item in enumerate(old):
        if isinstance(item, ToolCallRequest):
            calls[item.call_id] = item
        elif isinstance(item, ToolCallResult) and _is_rule(item, rule_tools):
            item = note_on(f"{item.tool_name} {to_json(calls[item.call_id].arguments)}", item.result_text)
        if isinstance(item, Message) and item.role != "assistant" and not _is_ours(item):
            key = topic_of(item) or at
            found.pop(key, None)
            found[key] = item
    return list(found.values())


def _without_encrypted_reasoning(items: Sequence[Item]) -> list[Item]:
    """A server drops reasoning whose history has changed, and refuses an item whose id ties it to missing reasoning."""
    kept: list[Item] = []
    for item in items:
        if isinstance(item, AssistantMessage | ToolCallRequest) and item.id:
            kept.append(replace(item, id=None))
        elif not (isinstance(item, Reasoning) and item.encrypted_content):
            kept.append(item)
    return kept


def _shrunk(item: Item, max_chars: int) -> Item:
    if isinstance(item, ToolCallResult) and (item.images or item.files or len(item.result_text) > max_chars):
        marks = "[image removed] " * bool(item.images) + "[file removed] " * bool(item.files)
        return replace(item, result_text=clip(marks + item.result_text, max_chars), images=(), files=())
    return item


def _is_rule(item: Item, rule_tools: Collection[str]) -> bool:
    return isinstance(item, ToolCallResult) and item.tool_name in rule_tools and item.status == "success"


def _is_ours(item: Item) -> bool:
    return isinstance(item, TextMessage) and item.text.startswith((_SUMMARY_HEADING, NOTE_MARK))


def _speaker(item: Item) -> str:
    if isinstance(item, ToolCallRequest):
        return f"call of {item.tool_name}"
    if isinstance(item, ToolCallResult):
        return f"result of {item.tool_name}"
    return item.role if isinstance(item, Message) else "assistant"
