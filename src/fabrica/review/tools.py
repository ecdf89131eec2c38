"""What the model may do: read and search the reviewed revision. Each docstring is what the model reads."""

import posixpath
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from pydantic import Field

from fabrica.core.errors import ToolError
from fabrica.core.text import shortened
from fabrica.core.tools import RegisteredTool
from fabrica.git.changes import shown
from fabrica.git.repository import GitError
from fabrica.git.tree import Tree
from fabrica.review.plan import is_within
from fabrica.tools.functions import function_tool

_LINES = 400  # for one read
_MAX_HITS = 100
_MAX_SEARCHED_FILES = 200
_MAX_NAMES = 500
_MAX_LINE_CHARS = 500
Line = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(min_length=2, max_length=200, pattern=r"^[^\x00\n]*$")]


def revision_tools(tree: Tree) -> list[RegisteredTool]:
    def read_file(path: str, start_line: Line = 1, line_count: Line = _LINES) -> str:
        """Read a file of the reviewed revision, with line numbers. The path starts at the repository's root."""
        try:
            lines = tree.lines(posixpath.normpath(path))
        except GitError as error:
            raise ToolError(str(error)) from None
        chosen = [shortened(line, _MAX_LINE_CHARS) for line in lines[start_line - 1 : start_line - 1 + line_count]]
        text = "".join(f"{number} {line}\n" for number, line in enumerate(chosen, start_line))
        return f"The file has {len(lines)} lines.\n{text}"

    def search_files(text: Text, folder: str = ".") -> str:
        """Find the lines of the reviewed revision that hold this exact text, which is not a pattern."""
        paths = [path for path in tree.files_with(text) if is_within(path, posixpath.normpath(folder))]
        hits = list(islice(_hits(tree, paths[:_MAX_SEARCHED_FILES], text), _MAX_HITS))
        if len(hits) == _MAX_HITS or len(paths) > _MAX_SEARCHED_FILES:
            hits.append("[There may be more. Search for a longer text, or in one folder.]")
        return "\n".join(hits) or "No line holds that text."

    def list_files(folder: str = ".") -> str:
        """List the files and folders in one folder of the reviewed revision."""
        prefix = "" if posixpath.normpath(folder) == "." else f"{posixpath.normpath(folder)}/"
        inside = (path.removeprefix(prefix).partition("/") for path in tree if path.startswith(prefix))
        names = sorted({shown(name + slash) for name, slash, _ in inside})
        if len(names) > _MAX_NAMES:
            names[_MAX_NAMES:] = [f"[and {len(names) - _MAX_NAMES:,} more]"]
        return "\n".join(names) or "There is no such folder."

    return [function_tool(read_file), function_tool(search_files), function_tool(list_files)]


def _hits(tree: Tree, paths: list[str], text: str) -> Iterator[str]:
    for path in paths:
        lines = tree.readable_lines(path) or []  # a withheld file gives no sign of holding the text
        for number, line in enumerate(lines, 1):
            if text in line:
                yield f"{shown(path)}:{number}: {shortened(line, _MAX_LINE_CHARS)}"
