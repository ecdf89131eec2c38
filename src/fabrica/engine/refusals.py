"""Leaving out content that a provider refused. Kept in the conversation, it would fail every later request too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fabrica.core.messages import FileMessage, ImageMessage, Item, Message, OutputItem, TextMessage, ToolCallResult
from fabrica.engine.sizes import estimated_tokens, tokens_of

_REASON = "was left out, because the provider refused it"


@dataclass(frozen=True)
class Remedy:
    items: list[Item]  # the transcript without the suspect content
    what: str  # for the user: "an image or file"
    in_prompt: bool  # the run cannot do its task without it


def for_rejected_request(items: Sequence[Item], prompt: Sequence[Item]) -> Remedy | None:
    """A provider does not say which item it refused. So drop the likeliest, and the run's own prompt last."""
    start = first_unseen(items)
    asked = [item for item in items[start:] if any(item is message for message in prompt)]
    others = [item for item in items[start:] if not any(item is message for message in prompt)]
    for suspects in (others, asked, items[:start]):
        if remedy := _replaced(items, suspects, _without_attachments):
            return Remedy(remedy, "an image or file", in_prompt=suspects is asked)
    largest = max(items[start:], key=tokens_of, default=None)
    if largest is None or tokens_of(largest) < estimated_tokens(items) / 4:
        return None  # the whole conversation is too long, which a compaction mends
    if remedy := _replaced(items, [largest], _without_content):
        return Remedy(remedy, "the longest new text", in_prompt=any(largest is message for message in asked))
    return None


def for_long_input(items: Sequence[Item], prompt: Sequence[Item], max_tokens: int) -> Remedy | None:
    """Set aside the new messages that are over `max_tokens` between them, the longest first."""
    messages = [item for item in items[first_unseen(items) :] if isinstance(item, Message)]
    excess = estimated_tokens(messages) - max_tokens
    suspects = []
    for message in sorted(messages, key=tokens_of, reverse=True):
        if excess > 0:
            suspects.append(message)
            excess -= tokens_of(message)
    remedy = _replaced(items, suspects, _without_content)
    in_prompt = any(suspect is message for suspect in suspects for message in prompt)
    return Remedy(remedy, "the longest new input", in_prompt) if remedy else None


def for_policy_refusal(items: Sequence[Item]) -> Remedy | None:
    """All that is new goes, and the run ends: asking again in other ways is not ours to do."""
    remedy = _replaced(items, items[first_unseen(items) :], _without_content)
    return Remedy(remedy, "the latest input", in_prompt=True) if remedy else None


def first_unseen(items: Sequence[Item]) -> int:
    """The provider has accepted all that came before the model last wrote."""
    for at in reversed(range(len(items))):
        item = items[at]
        if isinstance(item, OutputItem) or (isinstance(item, TextMessage) and item.role == "assistant"):
            return at + 1
    return 0


def _replaced(items: Sequence[Item], suspects: Sequence[Item], strip: Callable[[Item], Item]) -> list[Item] | None:
    stripped = {id(item): stand_in for item in suspects if (stand_in := strip(item)) != item}
    return [stripped.get(id(item), item) for item in items] if stripped else None


def _without_attachments(item: Item) -> Item:
    if isinstance(item, ImageMessage | FileMessage):
        what = "An image" if isinstance(item, ImageMessage) else f"The file {item.filename}"
        return TextMessage(f"{item.text or ''}\n[{what} {_REASON}.]".lstrip(), item.role)
    if isinstance(item, ToolCallResult) and (item.images or item.files):
        text = f"{item.result_text}\n[An image or file {_REASON}.]".lstrip()
        return replace(item, result_text=text, images=(), files=())
    return item


def _without_content(item: Item) -> Item:
    if isinstance(item, ToolCallResult):
        return replace(item, result_text=f"[This result {_REASON}.]", images=(), files=())
    if isinstance(item, TextMessage | ImageMessage | FileMessage) and item.role == "user":
        return TextMessage(f"[A message {_REASON}.]")
    return item
