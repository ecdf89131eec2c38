"""The text of an `apply_patch` call: the patch format of OpenAI's coding models. No I/O."""

import re
from dataclasses import dataclass, field

from fabrica.core.errors import ToolError
from fabrica.core.text import clip

GRAMMAR = r"""start: "*** Begin Patch" LF (add | delete | update)+ "*** End Patch" LF?
add: "*** Add File: " TEXT LF ("+" TEXT? LF)*
delete: "*** Delete File: " TEXT LF
update: "*** Update File: " TEXT LF ("*** Move to: " TEXT LF)? (anchor | line)+ ("*** End of File" LF)?
anchor: ("@@" | "@@ " TEXT) LF
line: (" " | "-" | "+") TEXT? LF
TEXT: /.+/
%import common.LF
"""
MAX_PATCH_CHARS = 8 * 2**20
MAX_SECTIONS = 1000
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_MOVE = "*** Move to: "
_END_OF_FILE = "*** End of File"
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: (.+)")
_HERE_DOCUMENT = ("<<EOF", "<<'EOF'", '<<"EOF"')


@dataclass
class Chunk:
    anchor: str | None = None  # the text after `@@`: a line that comes before the chunk
    lines: list[str] = field(default_factory=list)  # each starts with " ", "-" or "+"
    at_end: bool = False


@dataclass
class Section:
    """What the patch does to one file."""

    verb: str  # "Add", "Delete" or "Update"
    path: str
    move_to: str | None = None
    content: list[str] = field(default_factory=list)  # the lines of an added file
    chunks: list[Chunk] = field(default_factory=list)


def parse_patch(text: str) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(_body(text), 2):
        section = sections[-1] if sections else None
        # In an update, a line that starts with a space is one of the file's.
        marker = line.rstrip() if section and section.verb == "Update" else line.strip()
        if header := _HEADER.fullmatch(marker):
            sections.append(Section(header[1], header[2]))
        elif section and section.verb == "Update":
            _read_update_line(section, line, number)
        elif section and section.verb == "Add":
            if not line.startswith("+"):
                raise _unexpected(line, number, "Each line of an added file starts with `+`.")
            section.content.append(line[1:])
        else:
            raise _unexpected(line, number, "Expected `*** Add File: `, `*** Update File: ` or `*** Delete File: `.")
    if not 1 <= len(sections) <= MAX_SECTIONS:
        raise _invalid(f"It must name 1 to {MAX_SECTIONS:,} files.")
    for section in sections:
        if section.verb == "Update" and not (section.chunks and section.chunks[-1].lines):
            raise _invalid(f"The update of {section.path} ends with no lines. A move needs one too: keep a line.")
    return sections


def _body(text: str) -> list[str]:
    if len(text) > MAX_PATCH_CHARS:
        raise _invalid(f"It is over the limit of {MAX_PATCH_CHARS:,} characters.")
    lines = [line.removesuffix("\r") for line in text.strip().split("\n")]
    if len(lines) > 2 and lines[0] in _HERE_DOCUMENT and lines[-1].endswith("EOF"):
        lines = lines[1:-1]
    if lines[0].strip() != _BEGIN:
        raise _invalid(f"Its first line must be `{_BEGIN}`.")
    if lines[-1].strip() != _END:
        raise _invalid(f"Its last line must be `{_END}`.")
    return lines[1:-1]


def _read_update_line(section: Section, line: str, number: int) -> None:
    marker = line.rstrip()
    chunk = section.chunks[-1] if section.chunks else None
    if marker == "@@" or marker.startswith("@@ "):
        if chunk and not chunk.lines:
            raise _unexpected(line, number, "A chunk has one `@@` line, and then at least one other.")
        section.chunks.append(Chunk(anchor=marker[3:] or None))
    elif chunk and chunk.at_end:
        if marker:
            raise _unexpected(line, number, f"After `{_END_OF_FILE}` comes `@@` or the next file.")
    elif marker.startswith(_MOVE) and not chunk and not section.move_to:
        section.move_to = marker.removeprefix(_MOVE)
    elif marker == _END_OF_FILE:
        if chunk and not chunk.lines:
            raise _unexpected(line, number, "The chunk above it has no lines.")
        if chunk:
            chunk.at_end = True
    elif line[:1] in ("", " ", "-", "+"):
        if not chunk:
            section.chunks.append(Chunk())
        section.chunks[-1].lines.append(line or " ")
    else:
        raise _unexpected(line, number, "Each line of a chunk starts with a space, `-` or `+`.")


def _unexpected(line: str, number: int, rule: str) -> ToolError:
    return _invalid(f"Line {number} is {clip(line, 120)!r}. {rule}")


def _invalid(problem: str) -> ToolError:
    return ToolError(f"The patch is not valid, so nothing was changed. {problem}", code="invalid_arguments")
