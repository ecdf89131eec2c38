"""`fabrica sessions undo`, `redo` and `prune`."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fabrica.app.wording import size_text
from fabrica.cli.options import json_option
from fabrica.cli.output import fail, note, print_json
from fabrica.sessions import Session
from fabrica.sessions.folders import size_of
from fabrica.sessions.session import find
from fabrica.sessions.store import Store

if TYPE_CHECKING:
    from fabrica.coding.undo.history import UndoHistory
    from fabrica.coding.undo.restore import Restored


@click.command("undo")
@click.argument("name")
@click.option(
    "--overwrite/--keep",
    default=None,
    help="Take back, or leave alone, the files that may hold your own work.  [default: ask on a terminal]",
)
@json_option
def undo(name: str, overwrite: bool | None, as_json: bool) -> None:
    """Take back the latest turn that changed files. Repeat it to go further back. `redo` reverses it.

    \b
      fabrica sessions undo fix-tests
    """
    from fabrica.app.changes import undo_question
    from fabrica.cli.terminal.questions import ask_on_terminal, can_ask

    def confirm(paths: Sequence[str]) -> bool:
        if overwrite is not None:
            return overwrite
        return not can_ask() or ask_on_terminal(*undo_question(paths))

    _show(asyncio.run(_history(name).undo(confirm)), name, as_json)


@click.command("redo")
@click.argument("name")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@json_option
def redo(name: str, paths: tuple[str, ...], as_json: bool) -> None:
    """Bring back what the latest undo removed or overwrote, or only the files and folders that you name.

    \b
      fabrica sessions redo fix-tests
      fabrica sessions redo fix-tests NOTES.md
    """
    history = _history(name)
    folder = Path.cwd() if Path.cwd().is_relative_to(history.root) else history.root
    _show(asyncio.run(history.redo([os.path.join(folder, path) for path in paths])), name, as_json)


@click.command("prune")
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=click.IntRange(min=0),
    help="Also give up undo and redo in sessions that were last used so long ago, and the saved answers of such "
    "evaluations and unfinished batches with no output.",
)
@json_option
def prune(days: int | None, as_json: bool) -> None:
    """Free the space of snapshots that no undo or redo needs. Conversations stay.

    \b
      fabrica sessions prune
      fabrica sessions prune --older-than 30
    """
    from fabrica.batch.unnamed import prune_checkpoints
    from fabrica.coding.undo import storage

    with Store() as store:
        before = size_of(store.shared_folder.parent)
        storage.prune(store, days)
        left = size_of(store.shared_folder.parent)
    freed = max(0, before - left)
    if days is not None:
        freed += prune_checkpoints(days)
    if as_json:
        print_json({"status": "success", "freed_bytes": freed, "bytes": left})
    note(f"Freed {size_text(freed)}. What is kept for undo and redo takes {size_text(left)}.")


def _history(name: str) -> "UndoHistory":
    from fabrica.coding.undo.history import UndoHistory

    with Store() as store:
        find(store, name)
    return UndoHistory.latest(Session(name))


def _show(outcome: "Restored", name: str, as_json: bool) -> None:
    from fabrica.app.changes import restore_summary
    from fabrica.cli.terminal.render import sessions_command, show_notices

    way_back = sessions_command("undo" if outcome.is_redo else "redo", name)
    if as_json:
        status = "undo_failed" if outcome.error else "success"
        files = {"restored": outcome.files, "kept": outcome.kept, "contested": outcome.contested, "lost": outcome.lost}
        print_json({"status": status, "error": outcome.error, **files})
    show_notices(restore_summary(outcome, way_back))
    if outcome.error:
        fail(outcome.error)
