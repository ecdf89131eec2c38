"""Showing what the coding agent's turns have changed, and what was undone."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fabrica.cli.terminal.lines import aside, counted, diff_lines, fitted
from fabrica.cli.terminal.questions import ask_on_terminal
from fabrica.cli.terminal.screen import styled
from fabrica.coding.undo import diffs
from fabrica.coding.undo.changes import Change, combined
from fabrica.coding.undo.snapshots import Snapshots
from fabrica.coding.undo.turns import Undone
from fabrica.core.errors import FabricaError
from fabrica.core.text import revealed

_MAX_LISTED = 20


@contextmanager
def summarised(snapshots: Snapshots, hint: str) -> Iterator[None]:
    """List the files that the turn inside the block changes, however it ends."""
    earlier = 0
    with suppress(FabricaError):  # the turn itself warns of snapshots that cannot be used
        earlier = snapshots.last_turn()
    try:
        yield
    finally:
        with suppress(FabricaError):
            turns = snapshots.turns(after=earlier)
            if turns and (files := diffs.summaries(turns[max(turns)], snapshots.contents)):
                _show_summary(files, hint)


def show_diff(snapshots: Snapshots, *, whole_session: bool) -> None:
    turns = list(snapshots.turns().values())
    changes = combined(change for turn in (turns if whole_session else turns[-1:]) for change in turn)
    patch = diffs.patch(changes, snapshots.contents) if changes else ""
    if not patch:
        aside("Only folders or permissions have changed." if changes else "No turn has changed a file.")
        return
    for line, style in diff_lines(revealed(patch.replace("\r\n", "\n"))):
        print(styled(line, style), flush=True)


def confirm_overwrite(paths: Sequence[str]) -> bool:
    preview = "These may hold changes that are not the agent's:\n" + "\n".join(_listed([f"  {path}" for path in paths]))
    return ask_on_terminal("Take them back too, and lose those changes?", preview)


def show_undone(undone: Undone) -> None:
    files = [change for change in undone.restored if not change.is_of_folder]
    place = "" if str(undone.root) == os.path.realpath(os.curdir) else f" in {undone.root}"
    aside(f"Took back the changes to {counted(len(files), 'file')}{place}.", "bold")
    lines = [f"  {_undoing(change):<8} {change.path}" for change in files]
    for line in [*_listed(lines), *_listed([f"  {'kept':<8} {path}" for path in undone.kept])]:
        aside(fitted(line), wrap=False)


def _show_summary(files: Sequence[diffs.FileSummary], hint: str) -> None:
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    aside(f"\n{counted(len(files), 'file')} changed, +{added:,} -{removed:,}. {hint}", "bold", wrap=False)
    lines = []
    for file in files:
        name = f"{file.origin} → {file.path}" if file.origin else file.path
        counts = f"  +{file.added:,} -{file.removed:,}" if file.added or file.removed else ""
        lines.append(fitted(f"  {file.status:<7} {name}", counts))
    for line in _listed(lines):
        aside(line, wrap=False)


def _undoing(change: Change) -> str:
    return "restored" if change.before else "removed"


def _listed(lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= _MAX_LISTED + 1:
        return lines
    return [*lines[:_MAX_LISTED], f"  and {len(lines) - _MAX_LISTED:,} more"]
