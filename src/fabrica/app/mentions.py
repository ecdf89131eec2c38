"""`@path` in a message. Files come through the read tools, so their boundary and their secret filter apply."""

import glob
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from fabrica.core import threads
from fabrica.core.errors import InputError, ToolError
from fabrica.core.messages import FileMessage, ImageMessage, Message, TextMessage
from fabrica.core.tools import FilePart, ImagePart, RegisteredTool, ToolOutput
from fabrica.system.settings import Settings
from fabrica.tools.files.spelling import as_stored, composed

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_PUNCTUATION = ".,;:!?)'`"


class Mentions:
    def __init__(self, workspace: str, settings: Settings) -> None:
        self._workspace = workspace
        self._settings = settings

    def paths_in(self, text: str) -> list[str]:
        """Only what exists is a path: `@property` and `@alice` are left as words."""
        found = []
        for quoted, word in _MENTION.findall(text):
            spellings = [quoted] if quoted else [word, word.rstrip(_PUNCTUATION)]
            found += [path for path in spellings if path.strip("/.") and self._exists(path)][:1]
        return list(dict.fromkeys(found))

    async def attachment(self, path: str) -> Message:
        """A file's content, or a folder's listing."""
        tool = "list_files" if os.path.isdir(self._stored(path)) else "read_file"
        try:
            output = ToolOutput.of(await threads.call(self._tools[tool].handler, {"path": path}))
        except ToolError as error:
            raise InputError(f"{error} Nothing was sent; Up brings the message back.") from None
        for part in output.parts:
            if isinstance(part, ImagePart):
                return ImageMessage(part.image_url, path)
            if isinstance(part, FilePart):
                return FileMessage(part.file_url, filename=part.filename)
        return TextMessage(f"<attached path={path!r}>\n{output.as_text()}\n</attached>")

    def completions(self, typed: str) -> list[str]:
        """The paths that start with `typed`. If there are none, the files at any depth whose names do."""
        folder, start = os.path.split(typed)
        listed = self._listed(path=folder or ".", depth=1)
        paths = [path for path in listed if composed(Path(path).name).startswith(composed(start))]
        if paths or folder or not start:
            return paths
        return list(self._listed(glob=f"{glob.escape(start)}*"))

    def _listed(self, **arguments: object) -> Iterator[str]:
        try:
            listing = threads.run_sync(threads.call(self._tools["list_files"].handler, arguments))
        except ToolError:
            return
        yield from (line for line in str(listing).split("\n") if line and self._exists(line))  # not its notes

    def _exists(self, path: str) -> bool:
        return os.path.exists(self._stored(path))

    def _stored(self, path: str) -> Path:
        return as_stored(Path(self._workspace, path), writing=False)

    @cached_property
    def _tools(self) -> dict[str, RegisteredTool]:
        from fabrica.tools.workspace import workspace_tools

        return {tool.definition.name: tool for tool in workspace_tools(self._workspace, settings=self._settings)}
