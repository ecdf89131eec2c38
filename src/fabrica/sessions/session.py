"""A named conversation in a store."""

import asyncio
import json
import os
import time
import unicodedata
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fabrica.core import threads
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.history import Bookmark
from fabrica.core.messages import Item
from fabrica.core.ports import Journal
from fabrica.core.text import printable
from fabrica.core.usage import Usage
from fabrica.sessions import views
from fabrica.sessions.entries import BEGIN, COMPACTION, STAND_IN, encode
from fabrica.sessions.folders import copy_folder, remove_folder
from fabrica.sessions.headers import Header
from fabrica.sessions.journal import StoredJournal
from fabrica.sessions.store import Store

MAX_NAME_CHARS = 200
_LOCK_PATIENCE = 0.25  # seconds; a listing takes the lock for an instant, to see whether the session is running


class Prompt(NamedTuple):
    number: int  # of its entry
    text: str


class Session:
    """A conversation that is written down as it goes, so that it outlives its process and survives a crash.

        agent = Agent(session=Session("refactor"))

    Args:
        name: 1 to 200 printable characters.
        store: The SQLite file, by default the user's.
        options: JSON data to keep with the session. Never a credential.
    """

    def __init__(
        self, name: str, *, store: str | os.PathLike[str] | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_CHARS or not _is_one_line(name):
            raise InputError(f"A session's name is 1 to {MAX_NAME_CHARS} printable characters on one line.")
        self.name = unicodedata.normalize("NFC", name.strip())
        self._path = None if store is None else Path(store)
        try:
            self._options = json.loads(encode(options))
        except (TypeError, ValueError):
            raise InputError("A session's `options` must be JSON data.") from None

    def __repr__(self) -> str:
        return f"Session({self.name!r})"

    @property
    def folder(self) -> Path:
        """Where files that belong to the session are kept, such as snapshots for undo. It is deleted with it."""
        return Store(self._path).folder_of(self.name)

    @property
    def shared_folder(self) -> Path:
        """Where sessions keep files together. Each folder in it lasts while some session has one of the same name."""
        return Store(self._path).shared_folder

    def open(self) -> AbstractAsyncContextManager[Journal]:
        """The session's journal, for one run at a time."""
        return self._journal(is_run=True)

    def amend(self) -> AbstractAsyncContextManager[Journal]:
        """The journal, for a change between runs. How the latest run was started, and how it ended, stay."""
        return self._journal(is_run=False)

    @asynccontextmanager
    async def _journal(self, *, is_run: bool) -> AsyncIterator[Journal]:
        store = Store(self._path)
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not (lock := store.claim(self.name)):
            if time.monotonic() > deadline:
                raise self._busy()
            await asyncio.sleep(0.02)
        try:
            with store:
                yield await threads.in_thread(partial(StoredJournal, store, self.name, self._options, is_run=is_run))
        finally:
            lock.release()

    def export(self) -> dict[str, Any]:
        """The whole session as JSON data, with the originals of whatever was compacted."""
        with Store(self._path) as store:
            return views.document(store, find(store, self.name))

    def length(self) -> int:
        """How many entries are stored. Each item of the conversation is one, and they are numbered from 1."""
        with Store(self._path) as store:
            header = store.header(self.name)
        return header.entries if header else 0

    def items(self) -> list[Item]:
        """The whole conversation, with the originals of whatever was compacted."""
        with Store(self._path) as store:
            entries = store.entries(self.name, 1, self.length())
        return [entry.item() for entry in entries if entry.kind not in (BEGIN, COMPACTION, STAND_IN)]

    def prompts(self) -> list[Prompt]:
        """The user's texts, the oldest first, also those that were compacted."""
        with Store(self._path) as store:
            entries = store.entries(self.name, 1, self.length())
        messages = [entry for entry in entries if entry.kind == "message" and entry.data["role"] == "user"]
        return [Prompt(entry.number, entry.data["text"]) for entry in messages]

    def fork(self, name: str, *, before: int | None = None) -> "Session":
        """Copy the session, with its undo history, under a new name. The original stays as it is.

        Args:
            name: The copy's name.
            before: The number of one of `prompts()`. The copy ends just before it.
        """
        copy = Session(name, store=self._path, options=self._options)
        with Store(self._path) as store:
            find(store, self.name)
            if store.has(copy.name):
                raise InputError(f"There is already a session named {copy.name}. Choose another name.")
            if before is not None and before not in [prompt.number for prompt in self.prompts()]:
                raise InputError(f"The session {self.name} has no prompt with the number {before}.")
            with self._claimed(store), copy._claimed(store):
                header = find(store, self.name)
                if before is not None:
                    header = _cut(store, header, before - 1)
                copy_folder(self.folder, copy.folder)
                now = time.time()
                setup = replace(header.setup, created_at=now)
                store.copy(self.name, replace(header, name=copy.name, setup=setup, updated_at=now, usage=Usage()))
        return copy

    def delete(self) -> None:
        """Delete the session and its files for good."""
        with Store(self._path) as store:
            if not store.has(self.name):
                raise _unknown(self.name)
            with self._claimed(store):
                remove_folder(self.folder, self.shared_folder)
                store.delete(self.name)

    @contextmanager
    def _claimed(self, store: Store) -> Iterator[None]:
        if not (lock := store.claim(self.name)):
            raise self._busy()
        try:
            yield
        finally:
            lock.release()

    def _busy(self) -> FabricaError:
        message = f"The session {self.name} is in use by another run. Wait for it to end, or choose another name."
        return FabricaError(message, code="session_busy")


def find(store: Store, name: str) -> Header:
    if header := store.header(Session(name).name):
        return header
    raise _unknown(name)


def _cut(store: Store, header: Header, length: int) -> Header:
    """The header of the session's first entries. It keeps the conversation's id, so their cache is still hit."""
    compactions = [entry.number for entry in store.entries(header.name, 1, length) if entry.kind == COMPACTION]
    header = replace(header, entries=length, compacted_at=max(compactions, default=0))
    return replace(header, status="success", bookmark=Bookmark(settled=header.bookmark.settled))


def _is_one_line(name: str) -> bool:
    """`str.isprintable` would refuse the joiners of Persian and of emoji, and the space of Japanese."""
    return name.splitlines() == [printable(name)] and "\t" not in name


def _unknown(name: str) -> FabricaError:
    return InputError(f"There is no session named {name}. See `fabrica sessions list`.", code="unknown_session")
