"""The `apply_patch` tool. It plans every change of a patch; `approval` decides whether they are made."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fabrica.core.errors import ToolError
from fabrica.system.secrets import MASK
from fabrica.tools.approval import Action
from fabrica.tools.files.changes import Change, edit_action
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.document import with_newlines
from fabrica.tools.files.patch_format import Section, parse_patch
from fabrica.tools.files.patch_lines import patched
from fabrica.tools.files.spelling import as_stored

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class PatchTools:
    workspace: Callable[[], Workspace]

    def apply_patch(self, input: str) -> Action:
        """Add, change, move and delete files with one patch. If any part does not fit, nothing is written.

        *** Begin Patch
        *** Add File: new.txt
        +each line
        *** Delete File: old.txt
        *** Update File: a.py
        *** Move to: b.py (optional)
        @@ a whole line above the change (optional)
         kept line
        -removed line
        +added line
        *** End Patch
        """
        sections = parse_patch(input)
        workspace = self.workspace()

        def plan() -> list[Change]:
            changes = [change for section in sections for change in _changes(workspace, section)]
            _refuse_overlaps(changes)
            return changes

        return edit_action(plan)


def _changes(workspace: Workspace, section: Section) -> list[Change]:
    source = Change.of(workspace, section.path)
    if section.verb == "Add":
        return [source.to_text("".join(f"{line}\n" for line in section.content))]
    if source.before is None:
        raise ToolError(f"Nothing was changed: {section.path} does not exist.{workspace.suggestion(section.path)}")
    named = as_stored(workspace.main.root / section.path, writing=True)
    if (section.verb == "Delete" or section.move_to) and named.is_symlink():
        raise ToolError(f"Nothing was changed: {section.path} is a link. Move or delete it with a command.")
    if section.verb == "Delete":
        return [source.to(None)]
    target = Change.of(workspace, section.move_to) if section.move_to else source
    updated = replace(target, mode=source.mode).to(_updated(source, target, section))
    if target.name == source.name:
        return [updated]
    deletion = source.to(None)
    if target.before:  # the user must see what is overwritten
        return [deletion, updated]
    return [deletion, replace(updated, origin=deletion)]


def _updated(source: Change, target: Change, section: Section) -> bytes:
    """Lines are matched as the model saw them, so that trying patches tells it nothing about a secret."""
    document = source.document()
    lines = _LINE.findall(document.raw)
    masked, secrets = source.masked(document.text)
    seen = masked.split("\n")[: len(lines)]
    result = patched(seen, section.chunks, source.name)
    first_end = _LINE_END.search(document.raw)
    newline = first_end[0] if first_end else "\n"
    if lines and not lines[-1].endswith(("\r", "\n")):
        lines[-1] += newline
    raw = "".join(lines[each] if isinstance(each, int) else each + newline for each in result)
    if secrets:
        with_secret = {index for index, line in enumerate(lines) if line.rstrip("\r\n") != seen[index]}
        _guard_secrets(target, with_secret, seen, result, raw)
    return document.encode(raw)


def _guard_secrets(
    target: Change, with_secret: set[int], seen: Sequence[str], result: Sequence[int | str], raw: str
) -> None:
    if not with_secret <= set(result) or any(isinstance(each, str) and MASK in each for each in result):
        raise ToolError(f"Nothing was changed: the patch touches a masked secret in {target.name}. Keep that line.")
    seen_afterwards = target.masked(with_newlines(raw, "\n"))[0].split("\n")
    if any(each in with_secret and now != seen[int(each)] for each, now in zip(result, seen_afterwards, strict=False)):
        raise ToolError(f"Nothing was changed: the patch would uncover a secret in {target.name}.", code="denied")


def _refuse_overlaps(changes: Sequence[Change]) -> None:
    places = [change.folder.root / change.relative for change in changes]
    folders = {parent for place in places for parent in place.parents}
    earlier: dict[str, Path] = {}
    for change, place in zip(changes, places, strict=True):
        twin = earlier.get(str(place).casefold())  # the same file, where case does not count
        if place in folders or (twin and _is_same_file(twin, place)):
            raise ToolError(
                f"Nothing was changed: the patch names {change.name} twice. Give each file one section.",
                code="invalid_arguments",
            )
        earlier[str(place).casefold()] = place


def _is_same_file(one: Path, other: Path) -> bool:
    return one == other or (one.exists() and other.exists() and one.samefile(other))
