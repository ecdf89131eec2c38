"""Making room in the context: first shrink old tool results, then summarise old turns."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from fabrica.core.errors import ModelError
from fabrica.core.messages import (
    AssistantMessage,
    ImageMessage,
    Item,
    Message,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
)
from fabrica.core.text import clip

NEARLY_FULL = 0.85  # of the context window
_CHARS_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_STUB_CHARS = 200
_SUMMARY_HEADING = "Earlier turns were removed to make room. This is a summary of them, not a new request:\n\n"
SUMMARY_INSTRUCTIONS = (
    "Summarise this part of an agent's work so that the agent can go on without it. Keep the goals, decisions, "
    "findings, names, numbers and paths; say what has been done and must not be repeated, and what remains. Be brief."
)


def estimated_tokens(items: Iterable[Item]) -> int:
    total = 0
    for item in items:
        images = len(item.images) if isinstance(item, ToolCallResult) else isinstance(item, ImageMessage)
        total += 4 + len(_text(item)) // _CHARS_PER_TOKEN + images * _IMAGE_TOKENS
    return total


async def compact(
    items: Sequence[Item], prompt: Sequence[Item], share: float, summarise: Callable[[str], Awaitable[str]]
) -> list[Item]:
    """Cut the transcript to about `share` of its size. A call is never parted from its result."""
    target = int(estimated_tokens(items) * share)
    start = _start_of_recent(items, target // 2)
    old, recent = [_shrunk(item, _STUB_CHARS) for item in items[:start]], list(items[start:])
    if estimated_tokens(old) > target // 2:
        protected = _word_for_word(items, prompt, target)
        old = await _summarised(
            old, [item for item in old if id(item) in protected], target * _CHARS_PER_TOKEN, summarise
        )
    results = sum(isinstance(item, ToolCallResult) for item in recent)
    if results and estimated_tokens(old + recent) > target:  # the last step alone is too much
        recent = [_shrunk(item, max(_STUB_CHARS, target * _CHARS_PER_TOKEN // 2 // results)) for item in recent]
    return old + recent


def _start_of_recent(items: Sequence[Item], allowance: int) -> int:
    """The earliest break between steps that leaves at most `allowance` tokens after it; else the last break."""
    start, tokens, open_results = len(items), 0, 0
    for at in reversed(range(len(items))):
        item = items[at]
        tokens += estimated_tokens([item])
        if tokens > allowance and start < len(items):
            break
        open_results += isinstance(item, ToolCallResult) - isinstance(item, ToolCallRequest)
        if open_results <= 0 and (isinstance(item, Message) or isinstance(items[at - 1], Message | ToolCallResult)):
            start = at
    return start


def _word_for_word(items: Sequence[Item], prompt: Sequence[Item], max_chars: int) -> set[int]:
    """The ids of what no summary may replace: this run's prompt, and the first request unless it is too long."""
    requests = [item for item in items if isinstance(item, Message) and item.role == "user" and not _is_summary(item)]
    first = [item for item in requests[:1] if len(_text(item)) < max_chars]
    return {id(item) for item in (*first, *(prompt or requests[-1:]))}


async def _summarised(
    old: list[Item], kept: list[Item], max_chars: int, summarise: Callable[[str], Awaitable[str]]
) -> list[Item]:
    if len(old) == len(kept):
        return old
    record = "\n".join(f"{_speaker(item)}: {_text(item)}" for item in old if not isinstance(item, Reasoning))
    while True:
        half = max_chars // 2
        try:
            summary = await summarise(record if len(record) <= max_chars else f"{record[:half]}\n[…]\n{record[-half:]}")
            return [*kept, TextMessage(_SUMMARY_HEADING + clip(summary, max(_STUB_CHARS, max_chars // 4)))]
        except ModelError as error:
            if error.code != "context_length_exceeded" or half < _STUB_CHARS:
                raise
            max_chars = half


def _shrunk(item: Item, max_chars: int) -> Item:
    if isinstance(item, ToolCallResult) and (item.images or len(item.result_text) > max_chars):
        text = f"[image removed] {item.result_text}" if item.images else item.result_text
        return replace(item, result_text=clip(text, max_chars), images=())
    return item


def _is_summary(item: Item) -> bool:
    return isinstance(item, TextMessage) and item.text.startswith(_SUMMARY_HEADING)


def _speaker(item: Item) -> str:
    if isinstance(item, ToolCallRequest | ToolCallResult):
        return f"{'call' if isinstance(item, ToolCallRequest) else 'result'} of {item.tool_name}"
    return item.role if isinstance(item, Message) else "assistant"


def _text(item: Item) -> str:
    if isinstance(item, ToolCallResult):
        return item.result_text
    if isinstance(item, ToolCallRequest):
        return item.arguments_json
    if isinstance(item, TextMessage | ImageMessage | AssistantMessage):
        return item.text or ""
    return item.encrypted_content or ""
