"""Taking turns back, and bringing back what that removed. As with Git's reflog, no step loses work."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fabrica.coding.undo import diffs
from fabrica.coding.undo.changes import Change, Version, combined, parents, users_versions
from fabrica.coding.undo.contents import Contents, UndoError
from fabrica.coding.undo.ledger import FILE_NAME, Record, State, open_ledger
from fabrica.coding.undo.restore import Restored, Swap, current_version
from fabrica.coding.undo.storage import Storage
from fabrica.core import threads
from fabrica.core.messages import TextMessage, ToolCallResult, unanswered_calls
from fabrica.core.ports import Journal
from fabrica.core.text import printable, some_of
from fabrica.sessions import Session
from fabrica.system.exclusions import settings_for
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings

Confirm = Callable[[Sequence[str]], bool | Awaitable[bool]]
"""Given the files that may hold the user's own changes, says whether to take those back too."""

NOTE_TAG = "<undo>"


@dataclass(frozen=True)
class Summary:
    """What a turn changed."""

    files: list[diffs.FileSummary]
    lost: list[str]  # changed too, but undo cannot take these back; a folder ends in a slash

    def __bool__(self) -> bool:
        return bool(self.files or self.lost)


class UndoHistory:
    """The file changes of one session in one workspace. All of its state is on disk, so make one whenever needed.

    history = UndoHistory(Session("fix"), Path("."))
    undone = await history.undo()
    await history.redo(undone.contested)
    """

    def __init__(self, session: Session, root: Path, settings: Settings | None = None) -> None:
        self._session = session
        self._storage = Storage(session, root, settings)
        self._contents = Contents(self._storage.git_dir)
        self.root = self._storage.root

    @classmethod
    def latest(cls, session: Session) -> "UndoHistory":
        """That of the workspace in which the session last worked."""
        ledgers = session.folder.glob(f"*.git/{FILE_NAME}")
        newest = max(ledgers, key=lambda path: path.stat().st_mtime_ns, default=None)
        if newest is None:
            return cls(session, Path.cwd())
        with open_ledger(newest.parent) as ledger:
            return cls(session, Path(ledger.root))

    def catch_up(self) -> None:
        """Record what commands have changed that still run, or were killed. Do so before the session is forked."""
        self._storage.catch_up()

    def mark(self) -> int:
        """A point in time, for `summary`."""
        if not self._storage.exists():
            return 0
        with open_ledger(self._storage.git_dir) as ledger:
            return ledger.turn

    def summary(self, mark: int) -> Summary:
        """What the turns have changed that began after `mark`."""
        changes = _net(self._records("done", after_turn=mark))
        files = diffs.summaries([change for change in changes if not change.is_lost], self._contents)
        return Summary(files, [change.name for change in changes if change.is_lost])

    def diff(self, *, whole_session: bool = False) -> str:
        """What the next undo would take back, or all turns together, in Git's format. A secret file is only named."""
        records = self._caught_up("done")
        changes = _net(records if whole_session else _latest_turn(records))
        changes = [change for change in changes if not (change.is_lost or change.is_of_folder)]
        secret_files = SecretFiles(self.root, settings_for(self.root, self._storage.settings))
        shown = [change for change in changes if change.path not in secret_files]
        notes = [f"[{change.path} changed, and is withheld.]\n" for change in changes if change.path in secret_files]
        return (diffs.patch(shown, self._contents) if shown else "") + "".join(notes)

    async def undo(self, confirm: Confirm | None = None) -> Restored:
        """Take back the latest turn that changed files, and tell the model. Without `confirm`, the answer is yes."""
        async with self._session.amend() as journal:
            records = _latest_turn(await threads.in_thread(self._caught_up, "done"))
            if not records:
                raise UndoError("There is nothing to undo: no turn with file changes is left.", code="nothing_to_undo")
            undone = await self._take_back(records, confirm)
            await _tell_model(journal, undone)
        return undone

    async def rewind(self, prompt: int, confirm: Confirm | None = None) -> Restored:
        """Take back, in one step, all that was changed after the prompt with this number.

        The model is not told, since the conversation is meant to go on from before that prompt: see `Session.fork`.
        """
        async with self._session.amend():
            records = await threads.in_thread(self._caught_up, "done")
            later = [record for record in records if record.entry > prompt]
            outcome = await self._take_back(later, confirm) if later else Restored(self.root)
        if any(0 <= record.entry <= prompt for record in records):  # so those of version 1 are earlier still
            return outcome
        undated = _net(record for record in records if record.entry < 0)
        return replace(outcome, undated=[change.name for change in undated])

    async def redo(self, paths: Sequence[str] = ()) -> Restored:
        """Bring back what the latest undo replaced, or the latest replaced version of each of `paths`.

        It counts as a turn, so undo takes it back. The model is told.
        """
        async with self._session.amend() as journal:
            records = await threads.in_thread(self._caught_up, "undone", "aside")
            redone = self._bring_back(self._to_redo(records, paths))
            await _tell_model(journal, redone)
        return redone

    async def _take_back(self, records: Sequence[Record], confirm: Confirm | None) -> Restored:
        changes = _net(records)
        possible = [change for change in changes if not change.is_lost]
        contested = await threads.in_thread(lambda: [each.path for each in possible if self._is_contested(each)])
        kept = contested if contested and confirm and not await threads.call(confirm, contested) else []
        # From here on nothing is awaited, so that a cancel cannot come between the files and the note for the model.
        wanted = _apart_from(kept, possible)
        turn = records[-1].turn
        with self._storage.writing({str(self.root / path) for path in wanted}) as contents:
            swap = Swap(self.root, wanted, contents, set(contested))
            spared = [(change.path, change.before) for change in possible if change.path not in wanted]
            aside = swap.others([*spared, *users_versions(record.change for record in records)])
            with self._storage.ledger() as ledger:
                ledger.add(aside, contents, state="aside", turn=turn)
                ledger.add(swap.replaced, contents, state="undone", turn=turn)
            outcome = swap.perform(self._contents)
            with self._storage.ledger() as ledger:  # what failed is tried again by the next undo, which asks first
                ledger.remove(records)
                failed = [replace(change, doubtful=True) for change in possible if change.path in outcome.failures]
                ledger.add(failed, contents, turn=turn)
        lost = [change.name for change in changes if change.is_lost]
        return replace(outcome, kept=kept, lost=lost, aside=sorted({change.path for change in aside}))

    def _bring_back(self, records: Sequence[Record]) -> Restored:
        wanted = {record.change.path: record.change.after for record in records}
        with self._storage.writing({str(self.root / path) for path in wanted}) as contents:
            edited = {each.change.path for each in records if self._now(each.change.path) != each.change.before}
            swap = Swap(self.root, wanted, contents, edited)
            doubtful = edited | {record.change.path for record in records if record.change.doubtful}
            turn = [Change(each.path, each.after, each.before, each.path in doubtful) for each in swap.replaced]
            with self._storage.ledger() as ledger:
                ledger.begin_turn()
                ledger.add(turn, contents)
            outcome = swap.perform(self._contents)
            with self._storage.ledger() as ledger:
                ledger.remove(records)
                failed = [record.change for record in records if record.change.path in outcome.failures]
                ledger.add(failed, contents, state="aside")
        return replace(outcome, is_redo=True)

    def _to_redo(self, records: Sequence[Record], paths: Sequence[str]) -> list[Record]:
        groups = {"anything": [record for record in records if record.state == "undone"]}
        if paths:
            groups = {path: self._at_or_below(path, records) for path in paths}
        chosen: dict[str, Record] = {}
        for name, group in groups.items():
            if not group:
                raise UndoError(f"There is nothing to redo: no undo has replaced {name}.", code="nothing_to_redo")
            chosen |= {record.change.path: record for record in group if record.turn == group[-1].turn}
        return list(chosen.values())

    def _at_or_below(self, path: str, records: Sequence[Record]) -> list[Record]:
        location = Path(os.path.normpath(self.root / path))
        return [record for record in records if (self.root / record.change.path).is_relative_to(location)]

    def _is_contested(self, change: Change) -> bool:
        """Whether taking the change back could remove something that the user did."""
        now = self._now(change.path)
        if now == change.before:
            return False
        if change.is_of_folder and (now is None or now.is_folder):  # no content is at stake: only an empty folder goes
            return False
        return change.doubtful or now != change.after

    def _now(self, path: str) -> Version | None:
        return current_version(self.root / path)

    def _caught_up(self, *states: State) -> list[Record]:
        self.catch_up()
        return self._records(*states)

    def _records(self, *states: State, after_turn: int = 0) -> list[Record]:
        if not self._storage.exists():
            return []
        with open_ledger(self._storage.git_dir) as ledger:
            return ledger.records(*states, after_turn=after_turn)


def _net(records: Iterable[Record]) -> list[Change]:
    return combined(record.change for record in records)


def _latest_turn(records: Sequence[Record]) -> list[Record]:
    """The records of the latest turn that left anything changed."""
    turns: dict[int, list[Record]] = {}
    for record in records:
        turns.setdefault(record.turn, []).append(record)
    for _, turn in sorted(turns.items(), reverse=True):
        if _net(turn):
            return turn
    return []


def _apart_from(kept: Sequence[str], changes: Sequence[Change]) -> dict[str, Version | None]:
    """The versions from before the changes, but not of the `kept` paths, nor of folders that hold only those."""
    spared = set(kept)
    others = [change for change in changes if spared.isdisjoint((change.path, *parents(change.path)))]
    needless = {folder for path in kept for folder in parents(path)}
    needless -= {folder for change in others if not change.is_of_folder for folder in parents(change.path)}
    return {change.path: change.before for change in others if not (change.is_of_folder and change.path in needless)}


async def _tell_model(journal: Journal, outcome: Restored) -> None:
    if not outcome.files:
        return
    if outcome.is_redo:
        lines = [f"The user brought back what an undo had removed from: {some_of(outcome.files, limit=30)}"]
    else:
        lines = [
            "The user undid the file changes of your latest turn that had any. Do not make them again unless asked.",
            f"Back as they were before that turn: {some_of(outcome.files, limit=30)}",
        ]
    if unchanged := [*outcome.kept, *outcome.lost, *outcome.failures]:
        lines.append(f"Left as they are: {some_of(unchanged, limit=30)}")
    # A model refuses a history in which a message comes between a call and its result.
    results = [ToolCallResult.interrupted(call, started=False) for call in unanswered_calls(journal.history)]
    await journal.append([*results, TextMessage(printable("\n".join([NOTE_TAG, *lines, "</undo>"])))])
