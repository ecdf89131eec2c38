"""Guessing how many tokens items take, before a backend has counted them."""

from collections.abc import Iterable

from fabrica.core.messages import (
    FileMessage,
    ImageMessage,
    Item,
    OpaqueItem,
    Reasoning,
    ToolCallRequest,
    ToolCallResult,
)

CHARS_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_FILE_TOKENS = 5000  # a few pages; the backend's own count replaces the guess


def estimated_tokens(items: Iterable[Item]) -> int:
    return sum(map(tokens_of, items))


def tokens_of(item: Item) -> int:
    return 4 + len(text_of(item)) // CHARS_PER_TOKEN + _attachment_tokens(item)


def text_of(item: Item) -> str:
    if isinstance(item, ToolCallResult):
        return item.result_text
    if isinstance(item, ToolCallRequest):
        return item.arguments_json
    if isinstance(item, OpaqueItem):
        return str(item.data)
    if isinstance(item, Reasoning):
        return item.encrypted_content or ""
    return item.text or ""


def _attachment_tokens(item: Item) -> int:
    if isinstance(item, ToolCallResult):
        return len(item.images) * _IMAGE_TOKENS + len(item.files) * _FILE_TOKENS
    if isinstance(item, FileMessage):
        return _FILE_TOKENS
    return _IMAGE_TOKENS if isinstance(item, ImageMessage) else 0
