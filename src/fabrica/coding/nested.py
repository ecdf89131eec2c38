"""Giving the model a folder's own AGENTS.md, once it reads or changes a file below that folder."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fabrica.coding import agents_md
from fabrica.core import threads
from fabrica.core.context import RunContext
from fabrica.core.details import EditDetails
from fabrica.core.tools import RegisteredTool, ToolOutput
from fabrica.system.paths import project_folders
from fabrica.system.settings import Settings


class NestedInstructions:
    """Each file goes into the conversation as a note, so it is given once and the prompt cache holds."""

    def __init__(self, workspace: Path, settings: Settings | None) -> None:
        self._workspace = workspace
        self._settings = settings

    def watching(self, tool: RegisteredTool) -> RegisteredTool:
        if tool.definition.name not in ("read_file", "apply_patch"):
            return tool

        async def handler(arguments: Mapping[str, Any]) -> Any:
            output = await threads.call(tool.handler, arguments)
            details = output.details if isinstance(output, ToolOutput) else None
            paths = details.paths if isinstance(details, EditDetails) else [arguments.get("path", "")]
            if context := RunContext.current():
                self._note(paths, context)  # nothing is awaited after a patch, so that a stop cannot lose its result
            return output

        return replace(tool, handler=handler)

    def _note(self, paths: Iterable[str], context: RunContext[Any]) -> None:
        folders = {Path(os.path.realpath(self._root / path)).parent for path in paths}
        below = [folder for folder in folders if folder != self._root and folder.is_relative_to(self._root)]
        if not below:
            return
        names = [folder.relative_to(self._project).as_posix() for folder in below]
        for file in agents_md.project_files(names, self._read_nested):
            context.inbox.note(f"instructions from {file.path!r}", file.quoted())

    def _read_nested(self, path: str) -> bytes | None:
        """The files of the workspace and of the folders above it are in the instructions already."""
        folder = (self._project / path).parent
        return None if self._root.is_relative_to(folder) else self._read(path)

    @cached_property
    def _root(self) -> Path:
        return self._workspace.resolve()

    @cached_property
    def _project(self) -> Path:
        return project_folders(self._root)[-1]

    @cached_property
    def _read(self) -> agents_md.Reader:
        return agents_md.disk_reader(self._project, self._settings)
