"""Counts, lists and costs, in the same words in every front end."""

import math
from collections.abc import Sequence

from fabrica.core.usage import Usage

_MAX_LISTED = 20


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def abridged(items: Sequence[str]) -> Sequence[str]:
    """The start of a long list, and the number of the rest."""
    if len(items) <= _MAX_LISTED + 1:
        return items
    return [*items[:_MAX_LISTED], f"and {len(items) - _MAX_LISTED:,} more"]


def size_text(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{math.ceil(size / 2**10)} KiB"


def cached_share(usage: Usage) -> str:
    """How much of the input the prompt cache served, which costs a fraction of the rest."""
    return f"{usage.cached_tokens / (usage.input_tokens or 1):.0%}"


def credits_text(credits: float) -> str:
    """Such as "12.34 credits". A small amount keeps two digits, so that it never shows as nothing."""
    digits = 2 if credits >= 0.1 or credits <= 0 else 1 - math.floor(math.log10(credits))
    return f"{credits:,.{digits}f} credits"


def usage_text(usage: Usage) -> str:
    parts = [
        f"{usage.input_tokens:,} input tokens ({usage.cached_tokens:,} cached, {cached_share(usage)})",
        f"{usage.output_tokens:,} output tokens ({usage.reasoning_tokens:,} reasoning)",
        f"{usage.total_tokens:,} total",
        counted(usage.requests, "request"),
    ]
    if usage.credits is not None:
        parts.append(f"about {credits_text(usage.credits)}")
    if usage.dropped_reasoning:
        parts.append(f"{counted(usage.dropped_reasoning, 'reasoning item')} dropped")
    return ", ".join(parts)
