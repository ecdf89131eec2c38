"""The `write` tools. Each plans a change; `approval` decides whether it is made."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from fabrica.core.errors import ToolError
from fabrica.system.secrets import MASK
from fabrica.tools.approval import Action
from fabrica.tools.files.changes import Change, edit_action, too_large
from fabrica.tools.files.confinement import MAX_FILE_BYTES, Workspace
from fabrica.tools.files.document import with_newlines


@dataclass(frozen=True)
class WriteTools:
    workspace: Callable[[], Workspace]

    def write_file(self, path: str, content: str) -> Action:
        """Create a text file, with its folders, or replace all of one. To change a part, use edit_file.

        Args:
            path: Relative to the workspace.
        """
        workspace = self.workspace()
        return edit_action(lambda: [_rewritten(Change.of(workspace, path), content)])

    def edit_file(
        self, path: str, old_text: Annotated[str, Field(min_length=1)], new_text: str, replace_all: bool = False
    ) -> Action:
        """Replace a piece of a text file.

        Args:
            path: Relative to the workspace.
            old_text: The exact text, with its indentation and without line numbers. It must occur once, unless
                replace_all is set.
        """
        workspace = self.workspace()
        old = with_newlines(old_text, "\n")
        return edit_action(lambda: [_edited(Change.of(workspace, path), old, new_text, replace_all)])


def _rewritten(file: Change, content: str) -> Change:
    document = file.document()
    return file.to_text(with_newlines(content, document.newline) if "\n" in document.text else content)


def _edited(file: Change, old: str, new: str, replace_all: bool) -> Change:
    if file.before is None:
        raise ToolError(f"{file.name} does not exist. Create it with write_file.{file.workspace.suggestion(file.name)}")
    document = file.document()
    masked, secrets = file.masked(document.text)
    # Judged by what the model can see, so that trying edits tells it nothing about a secret.
    count = masked.count(old)
    if not count:
        raise ToolError(f"old_text is not in {file.name}. Read the file again, and copy the text exactly.")
    if not replace_all and masked.find(old) != masked.rfind(old):
        raise ToolError(
            f"old_text occurs {max(2, count)} times in {file.name}. Give more of the text, or set replace_all."
        )
    if count * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise too_large(file.name)
    spans = (found.span() for found in re.finditer(re.escape(old), masked))
    raw = document.replaced(_unmasked_spans(spans, masked, document.text) if secrets else spans, new)
    if secrets:
        expected = masked.replace(old, with_newlines(new, "\n"))
        if file.masked(with_newlines(raw, "\n"))[0] not in (expected, file.masked(expected)[0]):
            raise ToolError("That edit would uncover a masked secret. Leave its line as it is.", code="denied")
    return file.to(document.encode(raw))


def _unmasked_spans(spans: Iterable[tuple[int, int]], masked: str, text: str) -> Iterator[tuple[int, int]]:
    """Where these spans of `masked` are in `text`."""
    masks = deque(_masks(masked, text))
    shift = 0
    for start, end in spans:
        while masks and masks[0][1] <= start:
            shift += masks.popleft()[2]
        if masks and masks[0][0] < end:
            raise ToolError("old_text touches a masked secret. Edit the text around it.")
        yield start + shift, end + shift


def _masks(masked: str, text: str) -> Iterator[tuple[int, int, int]]:
    """For each line with a secret: where its masks start and end, and how much longer it is without them."""
    offset = 0
    for seen, line in zip(masked.split("\n"), text.split("\n"), strict=True):
        if seen != line:
            yield offset + seen.index(MASK), offset + seen.rindex(MASK) + len(MASK), len(line) - len(seen)
        offset += len(seen) + 1
