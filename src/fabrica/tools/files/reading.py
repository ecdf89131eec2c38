"""The `read` tools: read a range of a file, list files, search them."""

import json
import os
import pickle
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from pydantic import Field

from fabrica.core.documents import is_pdf
from fabrica.core.errors import InputError, ToolError
from fabrica.core.threads import in_thread
from fabrica.core.tools import ToolOutput
from fabrica.system.files import text_of
from fabrica.system.process import child_environment, run_process_async
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.lines import Lines, shortened
from fabrica.tools.files.walk import Walk

SEARCH_SECONDS = 20.0
_MAX_RESULT_CHARS = 60_000
_MAX_LINE_CHARS = 5000
_MAX_LISTED = 1000
_IMAGE_NAME = re.compile(r"(?i)\.(png|jpe?g|gif|webp)")
_Pattern = Annotated[str, Field(max_length=2000)]


@dataclass(frozen=True)
class ReadTools:
    workspace: Callable[[], Workspace]

    def read_file(
        self,
        path: str,
        start_line: Annotated[int, Field(ge=1)] = 1,
        max_lines: Annotated[int, Field(ge=1)] = 2000,
    ) -> str | ToolOutput:
        """Read a text file, an image or a PDF. Each line comes after its number and a tab, which are not in the file.

        Args:
            path: Relative to the workspace.
        """
        workspace = self.workspace()
        with workspace.explained("read", path):
            folder, relative = workspace.resolve(path)
            data, _ = folder.read(relative)
        may_be_attached = is_pdf(data) or _IMAGE_NAME.fullmatch(relative.suffix)
        if may_be_attached and folder.masker.would_leak(relative, data):
            raise ToolError(f"{path} is withheld: it holds what a secret or excluded file does.", code="denied")
        if is_pdf(data):
            return _as_pdf(data, relative.name)
        if _IMAGE_NAME.fullmatch(relative.suffix) and (image := _as_image(data, path)):
            return image
        text = text_of(data)
        if text is None:
            raise ToolError(f"{path} is binary ({len(data):,} bytes), not text.")
        lines = Lines.of_file(folder, relative, text)
        return _numbered(lines, path, start_line, max_lines)

    def list_files(
        self, path: str = ".", glob: _Pattern | None = None, depth: Annotated[int, Field(ge=1)] | None = None
    ) -> str:
        """List the files in a folder and below it, the nearest first. What .gitignore names is left out.

        Args:
            path: Relative to the workspace.
            glob: Only files that match, such as `*.py`, `*.{ts,tsx}`, `src/**/test_*` or `!*.lock`.
            depth: How many levels to go down. Folders at the last level are listed with a `/` at the end.
        """
        workspace = self.workspace()
        with workspace.explained("list", path):
            walk = Walk(workspace, path)
            names = [walk.folder.name_of(name) for name in islice(walk.names(glob, depth), _MAX_LISTED + 1)]
        notes = walk.notes()
        if len(names) > _MAX_LISTED:
            notes.append(f"[stopped at {_MAX_LISTED} files; narrow it with path, glob or depth]")
        return "\n".join([*(sorted(names[:_MAX_LISTED]) or ["[no files]"]), *notes])

    async def search_files(
        self,
        pattern: _Pattern,
        path: str = ".",
        glob: _Pattern | None = None,
        ignore_case: bool = False,
        context: Annotated[int, Field(ge=0, le=50)] = 0,
    ) -> str:
        """Find the lines that match a regular expression, as `file:line:text`. What .gitignore names is left out.

        Args:
            pattern: In Python's syntax. It is matched against one line at a time.
            path: A folder or a file, relative to the workspace.
            glob: As for list_files.
            context: Lines to show around each match, which can save a read.
        """
        workspace = self.workspace()
        for folder in workspace.folders:
            await in_thread(folder.masker.read_history)  # here it is remembered from one search to the next
        roots = [str(folder.root) for folder in workspace.folders]
        query = {
            "pattern": pattern,
            "path": path,
            "glob": glob,
            "ignore_case": ignore_case,
            "context": context,
            "seconds": SEARCH_SECONDS,
        }
        # The same packages as ours, but never a module that lies in the workspace under the name of one.
        packages = os.pathsep.join(
            each for each in sys.path if os.path.isabs(each) and os.path.realpath(each) not in roots
        )
        result = await run_process_async(
            [sys.executable, "-P", "-m", "fabrica.tools.files.search"],
            env=child_environment(PYTHONPATH=packages),
            stdin=pickle.dumps((workspace, query)),
            timeout=SEARCH_SECONDS + 10,
        )
        if result.returncode:
            raise ToolError("The search did not finish. Use a simpler pattern, or narrow it with path or glob.")
        answer = json.loads(result.stdout)
        if answer["code"]:
            raise ToolError(answer["text"], code=answer["code"])
        return str(answer["text"])


def _as_pdf(data: bytes, name: str) -> ToolOutput:
    try:
        return ToolOutput.file(data, name)
    except InputError as error:
        raise ToolError(str(error)) from None


def _as_image(data: bytes, path: str) -> ToolOutput | None:
    try:
        return ToolOutput.image(data, path)
    except InputError:
        return None  # it may be text, such as a Git LFS pointer


def _numbered(lines: Lines, path: str, start_line: int, max_lines: int) -> str:
    total = len(lines)
    if not total:
        return "[the file is empty]"
    if start_line > total:
        raise ToolError(f"{path} has only {total} lines.", code="invalid_arguments")
    wanted = lines.starting_at(start_line, max_lines, _MAX_RESULT_CHARS, _MAX_LINE_CHARS)
    shown = [f"{number}\t{shortened(line, _MAX_LINE_CHARS)}" for number, line in enumerate(wanted, start_line)]
    next_line = start_line + len(shown)
    if next_line <= total:
        shown.append(f"[the file has {total} lines; go on with start_line={next_line}]")
    return "\n".join(shown)
