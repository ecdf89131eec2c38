"""Changes to files: planned first, shown as a diff, and then written all or not at all."""

import asyncio
import os
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from fabrica.core.context import RunContext
from fabrica.core.details import EditDetails
from fabrica.core.errors import ToolError
from fabrica.core.recording import Write
from fabrica.core.text import clip
from fabrica.core.threads import in_thread
from fabrica.core.tools import ToolOutput
from fabrica.system.files import write_atomic
from fabrica.system.secrets import MASK
from fabrica.tools.approval import Action
from fabrica.tools.files.confinement import MAX_FILE_BYTES, Folder, Workspace
from fabrica.tools.files.document import Document
from fabrica.tools.recording import writing

_MAX_REPORTED_CHARS = 200_000  # of one file's diff
_MAX_NAMED_FILES = 3
_writing = threading.Lock()  # no write comes between another's check and its write


@dataclass(frozen=True)
class Change:
    """What one file holds now, and what it is to hold."""

    workspace: Workspace
    folder: Folder
    relative: Path
    before: tuple[bytes, int] | None  # content and mode; None if there is no such file
    after: bytes | None  # None deletes it
    mode: int | None
    origin: "Change | None" = None  # the deletion that makes this new file a move

    @classmethod
    def of(cls, workspace: Workspace, path: str) -> Self:
        """No change yet, to a file that may be changed."""
        folder, relative = workspace.resolve(path, writing=True)
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Folders are made with the first file in them.")
        before = _current(workspace, folder, relative)
        if before is None:
            return cls(workspace, folder, relative, None, None, None)
        if not before[1] & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
            raise ToolError(f"{path} is read-only.", code="denied")
        return cls(workspace, folder, relative, before, *before)

    @property
    def name(self) -> str:
        return self.folder.name_of(self.relative)

    @property
    def verb(self) -> str:
        if self.origin:
            return "Move"
        if self.after is None:
            return "Delete"
        return "Change" if self.before else "Create"

    @property
    def subject(self) -> str:
        return f"{self.origin.name} to {self.name}" if self.origin else self.name

    def document(self) -> Document:
        """The present text; empty for a new file."""
        try:
            return Document.decode(self.before[0]) if self.before else Document()
        except UnicodeError:
            raise ToolError(f"{self.name} is not UTF-8 text, so a change could damage it.") from None

    def to(self, data: bytes | None) -> Self:
        if data and len(data) > MAX_FILE_BYTES:
            raise too_large(self.name)
        return replace(self, after=data)

    def to_text(self, content: str) -> Self:
        """Replace the whole text, in the file's own encoding."""
        document = self.document()
        if content.count(MASK) > document.raw.count(MASK) and self.masked(document.text)[1]:
            raise ToolError(f"That would overwrite a secret with `{MASK}`. Edit the text around it instead.")
        return self.to(document.encode(content))

    def masked(self, text: str) -> tuple[str, int]:
        return self.folder.masked(self.relative, text)

    def diff(self) -> str:
        source = self.origin or self
        old = _diff_name("a", source.name) if source.before else "/dev/null"
        new = "/dev/null" if self.after is None else _diff_name("b", self.name)
        try:
            document = Document.decode(source.before[0] if source.before else b"")
            hunks = document.diff(Document.decode(self.after or b"").raw)
        except UnicodeError:
            hunks = "(binary data)"
        return f"--- {old}\n+++ {new}\n{hunks}"

    def is_current(self) -> bool:
        place = self.workspace.resolve(str(self.folder.root / self.relative), writing=True)
        return place == (self.folder, self.relative) and _current(self.workspace, *place) == self.before

    @property
    def has_effect(self) -> bool:
        return self.before != (self.after, self.mode)

    def missing_folders(self) -> list[Path]:
        """Those that `put` would make, the deepest first."""
        return [each for each in self.relative.parents if not os.path.lexists(self.folder.root / each)]

    def put(self, data: bytes | None, mode: int | None) -> None:
        with self.workspace.explained("write", self.name), self.folder.pinned(self.relative, create=True) as path:
            if data is None:
                path.unlink()
            else:
                write_atomic(path, data, mode=mode)


def edit_action(plan: Callable[[], Sequence[Change]]) -> Action:
    """`plan` checks the call against the files as they are, and raises if it does not fit them."""
    changes = plan()
    is_protected = _runs_at_commit(changes)

    def write() -> ToolOutput:
        with _writing:
            return _write(changes)

    def write_unseen() -> ToolOutput:
        with _writing:
            fresh = changes if all(change.is_current() for change in changes) else plan()
            if _runs_at_commit(fresh) and not is_protected:
                raise ToolError("The path now leads to a Git hook, so nothing was written.", code="denied")
            return _write(fresh)

    title = _title(_as_shown(changes))
    return Action(
        "protected" if is_protected else "edit",
        f"{title}, and so what runs outside the sandbox when you commit" if is_protected else title,
        lambda: _diff(changes),
        partial(_to_the_end, write),
        partial(_to_the_end, write_unseen),
    )


def _runs_at_commit(changes: Sequence[Change]) -> bool:
    return any(change.folder.runs_at_commit(change.relative) for change in changes)


async def _to_the_end(write: Callable[[], ToolOutput]) -> ToolOutput:
    """A stop waits for the write, so that no patch is left half made, and the model learns how it ended."""
    work = asyncio.create_task(in_thread(write))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.wait([work])
        context = RunContext.current()
        task = asyncio.current_task()
        if not (task and context and context.on_progress):
            raise
        task.uncancel()  # our loop gives such a call a task of its own, keeps its result, and stops all the same
        return work.result()


def too_large(name: str) -> ToolError:
    return ToolError(f"{name} would be over the limit of {MAX_FILE_BYTES >> 20} MiB.")


def _title(changes: Sequence[Change]) -> str:
    if len(changes) > _MAX_NAMED_FILES:
        return f"Change {len(changes)} files"
    title = ", ".join(f"{change.verb.lower()} {change.subject}" for change in changes)
    return title[0].upper() + title[1:]


def _diff(changes: Sequence[Change]) -> str:
    return "\n".join(change.diff() for change in _as_shown(changes))


def _diff_name(side: str, name: str) -> str:
    return f"{side}/{name.lstrip('/')}".replace("\n", "\\n")


def _as_shown(changes: Sequence[Change]) -> list[Change]:
    """A move is two changes, but the user and the model see one."""
    moved = {change.origin.name for change in changes if change.origin}
    return [change for change in changes if change.name not in moved]


def _write(changes: Sequence[Change]) -> ToolOutput:
    for change in changes:
        if not change.is_current():
            raise ToolError(f"{change.name} changed while the call waited, so nothing was written. Read it again.")
    effective = [change for change in changes if change.has_effect]
    with writing([Write(change.folder.root / change.relative, change.after, change.mode) for change in effective]):
        _put_all(effective)
    text = "\n".join(
        f"{change.verb}d {change.subject}." if change.has_effect else f"{change.name} already has that content."
        for change in _as_shown(changes)
    )
    diffs = [change.masked(clip(change.diff(), _MAX_REPORTED_CHARS))[0] for change in _as_shown(effective)]
    return ToolOutput.text(text, EditDetails(tuple(change.name for change in effective), "\n".join(diffs)))


def _put_all(changes: Sequence[Change]) -> None:
    """Deletions come last, so that even a kill half-way loses no text that was being moved."""
    done: list[Change] = []
    new_folders = [(change, change.missing_folders()) for change in changes if not change.before]
    try:
        for change in sorted(changes, key=lambda change: change.after is None):
            change.put(change.after, change.mode)
            done.append(change)
    except ToolError as error:
        for change in done[:]:
            with suppress(ToolError):
                change.put(*(change.before or (None, None)))
                done.remove(change)
        for change, folders in new_folders:
            for relative in folders:
                with suppress(OSError), change.folder.pinned(relative) as path:
                    path.rmdir()
        if done:
            raise ToolError(f"{error} These stay changed: {', '.join(change.name for change in done)}.") from None
        raise


def _current(workspace: Workspace, folder: Folder, relative: Path) -> tuple[bytes, int] | None:
    with workspace.explained("write", folder.name_of(relative)):
        try:
            return folder.read(relative)
        except FileNotFoundError:
            return None
