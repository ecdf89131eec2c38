"""The engine's `Journal`, kept in a store."""

import asyncio
import logging
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from fabrica.core import threads
from fabrica.core.errors import FabricaError
from fabrica.core.history import Bookmark
from fabrica.core.messages import Item, TextMessage, ToolCallRequest, ToolCallResult, unanswered_calls
from fabrica.core.usage import Usage
from fabrica.sessions.entries import BEGIN, COMPACTION, Draft, Entry, draft, stand_in
from fabrica.sessions.headers import Header, Setup
from fabrica.sessions.store import Store

_TITLE_CHARS = 100


class StoredJournal:
    """Constructing it reads the session; the caller holds its lock. A new session is stored with its first item."""

    def __init__(self, store: Store, name: str, options: Mapping[str, Any] | None, *, is_run: bool = True) -> None:
        header = store.header(name) or Header(name, Setup(str(uuid.uuid4()), time.time()))
        self._store = store
        self._header = replace(header, setup=_started_here(header.setup, options), status=None) if is_run else header
        self.conversation_id = header.setup.conversation_id
        self.bookmark = header.bookmark
        self._numbers: dict[int, tuple[int, Item]] = {}  # by identity; holding the item keeps its id from being reused

        items: list[Item] = []
        begun: set[str] = set()
        for entry in _current_entries(store, header):
            if entry.kind == BEGIN:
                begun.add(entry.data["call_id"])
                continue
            items.append(item := entry.item())
            self._numbers[id(item)] = (entry.number, item)
            if isinstance(item, ToolCallResult):
                begun.discard(item.call_id)  # some servers number their calls afresh in each response
        begun -= self.bookmark.children.keys()  # a child agent that has paused was not cut short
        in_flight = [call for call in unanswered_calls(items) if call.call_id in begun]
        # Written with the first thing that this run adds, so that merely opening a session changes nothing.
        self._owed: list[Item] = [ToolCallResult.interrupted(call, started=True) for call in in_flight]
        self.history: Sequence[Item] = (*items, *self._owed)

    async def append(self, items: Sequence[Item], usage: Usage | None = None) -> None:
        if usage:
            self._header = replace(self._header, usage=self._header.usage + usage)
        if not self._header.entries:
            self._header = replace(self._header, setup=replace(self._header.setup, title=_title(items)))
        await self._write(items, [draft(item) for item in items])

    async def begin(self, call: ToolCallRequest) -> None:
        await self._write([], [(BEGIN, {"call_id": call.call_id})])

    async def compact(self, items: Sequence[Item]) -> None:
        """Kept items are referred to by number, which keeps the journal linear in size."""
        if self._owed:
            await self._write([], [])
        new = [item for item in items if id(item) not in self._numbers]
        self._number(new, self._header.entries + 1)
        self._numbers = {id(item): self._numbers[id(item)] for item in items}
        context = [self._numbers[id(item)][0] for item in items]
        await self._write([], [*map(stand_in, new), (COMPACTION, {"entries": context})])

    async def mark(self, bookmark: Bookmark) -> None:
        self.bookmark = bookmark
        self._header = replace(self._header, bookmark=bookmark)
        await self._write([], [])

    async def end(self, status: str) -> None:
        try:
            await threads.in_thread(self._store.set_status, self._header.name, status)
        except FabricaError as error:  # the run's outcome stands without it
            logging.getLogger("fabrica").debug("The session's status was not saved. %s", error)

    async def _write(self, items: Sequence[Item], drafts: list[Draft]) -> None:
        """`items` are those of the first drafts. A cancel waits for the write, so that the next one follows on."""
        saving = asyncio.create_task(self._save(items, drafts))
        try:
            await asyncio.shield(saving)
        except asyncio.CancelledError:
            with suppress(FabricaError):
                await saving
            raise

    async def _save(self, items: Sequence[Item], drafts: list[Draft]) -> None:
        header = self._header
        drafts = [*map(draft, self._owed), *drafts]
        self._header = await threads.in_thread(self._store.write, header, drafts)
        self._number([*self._owed, *items], header.entries + 1)
        self._owed = []

    def _number(self, items: Sequence[Item], first: int) -> None:
        self._numbers.update({id(item): (number, item) for number, item in enumerate(items, first)})


def _current_entries(store: Store, header: Header) -> list[Entry]:
    """What the latest compaction kept, and all that came after it. The rest of a long session is not read."""
    entries = store.entries(header.name, header.compacted_at or 1, header.entries) if header.entries else []
    if not header.compacted_at:
        return entries
    kept: list[Entry] = []
    for _, stretch in groupby(enumerate(entries[0].data["entries"]), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in stretch]
        kept += store.entries(header.name, numbers[0], numbers[-1])
    return kept + entries[1:]


def _started_here(setup: Setup, options: Mapping[str, Any] | None) -> Setup:
    """The options and the folder always come from the same run."""
    folder = None
    with suppress(OSError):  # the working folder has been deleted
        folder = os.getcwd()
    return replace(setup, folder=folder, options=options)


def _title(items: Sequence[Item]) -> str:
    text = next((item.text for item in items if isinstance(item, TextMessage) and item.role == "user"), "")
    return " ".join(text[: 10 * _TITLE_CHARS].split())[:_TITLE_CHARS]
