"""Taking back a session's latest turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fabrica.coding.naming import some_of
from fabrica.coding.undo.changes import Change, parents
from fabrica.coding.undo.contents import UndoError
from fabrica.coding.undo.restore import current_version, restore
from fabrica.coding.undo.snapshots import Snapshots
from fabrica.core import threads
from fabrica.core.messages import TextMessage, ToolCallResult, unanswered_calls
from fabrica.core.text import printable
from fabrica.sessions import Session

Confirm = Callable[[Sequence[str]], bool]
"""Given the files that may hold the user's own changes, says whether to take those back too."""

NOTE_TAG = "<undo>"


@dataclass(frozen=True)
class Undone:
    restored: list[Change]
    kept: list[str]  # left as they are, at the user's wish
    failures: dict[str, str]  # path -> cause
    root: Path  # the workspace, from which the paths go

    @property
    def files(self) -> list[str]:
        """The paths of `restored`, apart from folders."""
        return [change.path for change in self.restored if not change.is_of_folder]

    @property
    def error(self) -> str | None:
        if not self.failures:
            return None
        causes = [f"{path} ({cause})" for path, cause in self.failures.items()]
        return f"Some files could not be put back: {some_of(causes)}. Mend the cause, and undo again."


@dataclass(frozen=True)
class UndoPlan:
    snapshots: Snapshots
    turn: int
    changes: list[Change]
    kept: list[str]

    def perform(self) -> Undone:
        """After a failure the turn stays the latest, so that it can be tried again."""
        failures = restore(self.snapshots.root, self.changes, self.snapshots.contents)
        if not failures:
            self.snapshots.forget(self.turn)
        restored = [change for change in self.changes if change.path not in failures]
        return Undone(restored, self.kept, failures, self.snapshots.root)


async def undo_turn(session: Session, confirm: Confirm, snapshots: Snapshots | None = None) -> Undone:
    """Take back the latest turn that changed files, and tell the model. `confirm` is called on a thread.

    `snapshots` name the workspace. By default it is the one in which the session last worked.
    """
    async with session.amend() as journal:
        plan = await threads.in_thread(plan_undo, snapshots or Snapshots.latest(session.folder), confirm)
        undone = plan.perform()  # on this thread, so that a cancel cannot come between it and the note
        if undone.restored:
            # A model refuses a history in which a message comes between a call and its result.
            results = [ToolCallResult.interrupted(call, started=False) for call in unanswered_calls(journal.history)]
            await journal.append([*results, TextMessage(printable(_note(undone)))])
    return undone


def plan_undo(snapshots: Snapshots | None, confirm: Confirm) -> UndoPlan:
    if snapshots:
        snapshots.recover()
    if not snapshots or not (turns := snapshots.turns()):
        raise UndoError("There is nothing to undo: no turn with file changes is left.", code="nothing_to_undo")
    turn, changes = turns.popitem()
    contested = [change.path for change in changes if _is_contested(snapshots.root, change)]
    kept = contested if contested and not confirm(contested) else []
    spared = set(kept)
    wanted = [change for change in changes if spared.isdisjoint((change.path, *parents(change.path)))]
    return UndoPlan(snapshots, turn, wanted, kept)


def _is_contested(root: Path, change: Change) -> bool:
    """Whether taking the change back could lose something that the user did."""
    now = current_version(root, change.path)
    if now == change.before:
        return False
    if change.is_of_folder and (now is None or now.is_folder):  # no content is at stake: only an empty folder goes
        return False
    return change.doubtful or now != change.after or (now is not None and now.blob is None)


def _note(undone: Undone) -> str:
    lines = [
        "The user undid the file changes of your latest turn that had any. Do not make them again unless asked.",
        f"Back as they were before that turn: {some_of(undone.files)}",
    ]
    if unchanged := [*undone.kept, *undone.failures]:
        lines.append(f"Left as they are: {some_of(unchanged)}")
    return "\n".join([NOTE_TAG, *lines, "</undo>"])
