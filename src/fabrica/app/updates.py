"""What a conversation yields beside a run's events. A front end draws each kind in its own way."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal

from fabrica.core.events import Event


@dataclass(frozen=True)
class Notice:
    """Plain text for the user, with a list of `items` below a heading. What is copyable must not be wrapped."""

    text: str
    tone: Literal["note", "answer", "heading", "warning", "copyable"] = "note"
    items: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Diff:
    patch: str  # in Git's format


@dataclass(frozen=True)
class Working:
    """Something slow has begun. It lasts until the next update. With no `label`, it is the model."""

    label: str | None = None


Update = Event | Notice | Table | Diff | Working
Updates = AsyncGenerator[Update, None]
