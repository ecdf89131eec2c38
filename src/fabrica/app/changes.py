"""What a turn has changed, and what an undo or a redo did, in words."""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence

from fabrica.app.updates import Notice
from fabrica.app.wording import abridged, counted
from fabrica.coding.undo.diffs import FileSummary
from fabrica.coding.undo.history import Confirm, Summary
from fabrica.coding.undo.restore import Restored
from fabrica.core.errors import FabricaError


def turn_summary(summary: Summary, undo_hint: str) -> list[Notice]:
    added = sum(file.added for file in summary.files)
    removed = sum(file.removed for file in summary.files)
    heading = f"{counted(len(summary.files), 'file')} changed, +{added:,} -{removed:,}. {undo_hint}"
    return [
        *_section(heading, [_summary_line(file) for file in summary.files]),
        *_section("Undo cannot take back the changes to these:", summary.lost),
    ]


def undo_question(paths: Sequence[str]) -> tuple[str, str]:
    """The question about files that may hold the user's work, and what is shown above it."""
    lines = ["These changed while a command ran, or since, and may hold your own work:", *abridged(paths)]
    return "Take them back too? Redo can bring them back.", "\n  ".join(lines)


def undo_confirm(ask: Callable[[str, str], Awaitable[bool]] | None) -> Confirm | None:
    return None if ask is None else lambda paths: ask(*undo_question(paths))


def restore_notices(outcome: Restored, way_back: str) -> Iterator[Notice]:
    """The summary, and then an error if some files could not be put back."""
    yield from restore_summary(outcome, way_back)
    if outcome.error:
        raise FabricaError(outcome.error)


def restore_summary(outcome: Restored, way_back: str) -> list[Notice]:
    """`way_back` is the command that reverses it: redo after an undo, and undo after a redo."""
    place = "" if str(outcome.root) == os.path.realpath(os.curdir) else f" in {outcome.root}"
    files = counted(len(outcome.files), "file")
    if not outcome.files:
        heading = f"No file was changed{place}."
    elif outcome.is_redo:
        heading = f"Brought back {files}{place}. To take that back: {way_back}"
    else:
        heading = f"Took back the changes to {files}{place}. To bring them back: {way_back}"
    lines = {path: f"restored {path}" for path in outcome.restored}
    lines |= {path: f"removed  {path}" for path in outcome.removed}
    contested = [lines.pop(path) for path in outcome.contested]
    others = [*(f"kept     {path}" for path in outcome.kept), *(lines[path] for path in sorted(lines))]
    command = way_back if outcome.is_redo else f"{way_back} PATH"
    return [
        Notice(heading, "heading", others),
        *_section(f"These may have held your own work, which `{command}` brings back:", contested),
        *_section(f"Other versions of these are kept too. Each `{command}` gives the next:", outcome.aside),
        *_section("That turn also changed these, which undo cannot take back:", outcome.lost),
        *_section("Version 0.2 did not note when it changed these, so they stay. Use /undo:", outcome.undated),
    ]


def _section(heading: str, items: Sequence[str]) -> list[Notice]:
    return [Notice(heading, "heading", items)] if items else []


def _summary_line(file: FileSummary) -> str:
    name = f"{file.origin} → {file.path}" if file.origin else file.path
    counts = f"  +{file.added:,} -{file.removed:,}" if file.added or file.removed else ""
    return f"{file.status:<7} {name}{counts}"
