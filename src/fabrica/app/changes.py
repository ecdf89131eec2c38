"""What the coding agent's turns have changed, and what was undone, in words."""

import os
from collections.abc import Sequence
from contextlib import suppress

from fabrica.app.updates import Notice
from fabrica.app.wording import abridged, counted
from fabrica.coding.undo import diffs
from fabrica.coding.undo.snapshots import Snapshots
from fabrica.coding.undo.turns import Undone
from fabrica.core.errors import FabricaError


def turn_summary(snapshots: Snapshots, turn_before: int, undo_hint: str) -> list[Notice]:
    """The files that the turn after `turn_before` changed, if any."""
    files = []
    with suppress(FabricaError):  # the turn has warned of snapshots that cannot be used
        if turns := snapshots.turns(after=turn_before):
            files = diffs.summaries(turns[max(turns)], snapshots.contents)
    if not files:
        return []
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    heading = f"{counted(len(files), 'file')} changed, +{added:,} -{removed:,}. {undo_hint}"
    return [Notice(heading, "heading", [_summary_line(file) for file in files])]


def undo_question(paths: Sequence[str]) -> tuple[str, str]:
    """The question about files that may hold the user's work, and what is shown above it."""
    lines = ["These may hold changes that are not the agent's:", *abridged(paths)]
    return "Take them back too, and lose those changes?", "\n  ".join(lines)


def undo_summary(undone: Undone) -> Notice:
    files = [change for change in undone.restored if not change.is_of_folder]
    place = "" if str(undone.root) == os.path.realpath(os.curdir) else f" in {undone.root}"
    kept = [f"kept     {path}" for path in undone.kept]
    restored = [f"{'restored' if change.before else 'removed '} {change.path}" for change in files]
    return Notice(f"Took back the changes to {counted(len(files), 'file')}{place}.", "heading", [*kept, *restored])


def _summary_line(file: diffs.FileSummary) -> str:
    name = f"{file.origin} → {file.path}" if file.origin else file.path
    counts = f"  +{file.added:,} -{file.removed:,}" if file.added or file.removed else ""
    return f"{file.status:<7} {name}{counts}"
