"""`@path` in a message. Files come through the read tools, so their boundary and their secret filter apply."""

import heapq
import math
import os
import re
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from fabrica.core.errors import InputError, ToolError
from fabrica.core.messages import FileMessage, ImageMessage, Message, TextMessage
from fabrica.core.tools import FilePart, ImagePart, ToolOutput
from fabrica.system.exclusions import settings_for
from fabrica.system.settings import Settings
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.spelling import as_stored, composed
from fabrica.tools.files.walk import Walk

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_LIKE_A_PATH = re.compile(r"/|^~|\.[a-zA-Z]\w{0,3}$")
_PUNCTUATION = ".,;:!?)'`"
_MAX_SEARCHED = 100_000  # files, the nearest first
_MAX_OFFERED = 50
_FRESH_SECONDS = 5  # for which a list of the files serves


class Mentions:
    def __init__(self, workspace: str, settings: Settings, add_dirs: Sequence[str] = ()) -> None:
        self._root = workspace
        self._settings = settings
        self._add_dirs = add_dirs
        self._paths: list[str] = []
        self._listed_at = -math.inf

    def find(self, text: str) -> dict[str, bool]:
        """The paths in `text`, and whether each exists. `@property` and `@alice` are words, unless they name files."""
        found = {}
        for quoted, word in _MENTION.findall(text):
            spellings = [quoted] if quoted else [word, word.rstrip(_PUNCTUATION)]
            existing = [path for path in spellings if path.strip("/.") and os.path.exists(self._stored(path))]
            if existing:
                found[existing[0]] = True
            elif quoted or _LIKE_A_PATH.search(spellings[-1]):
                found[spellings[-1]] = False
        return found

    def attachment(self, path: str) -> Message:
        """A file's content, or a folder's listing."""
        from fabrica.tools.files.reading import ReadTools

        workspace = self._workspace()
        stored = Path(os.path.realpath(self._stored(path)))
        if not any(stored.is_relative_to(folder.root) for folder in workspace.folders):
            raise InputError(f"{path} is outside the workspace. Open its folder with --add-dir, or show it with !cat.")
        tools = ReadTools(lambda: workspace)
        read = tools.list_files if stored.is_dir() else tools.read_file
        try:
            output = ToolOutput.of(read(self._expanded(path)))
        except ToolError as error:
            raise InputError(str(error)) from None
        for part in output.parts:
            if isinstance(part, ImagePart):
                return ImageMessage(part.image_url, path)
            if isinstance(part, FilePart):
                return FileMessage(part.file_url, filename=part.filename)
        return TextMessage(f"<attached path={path!r}>\n{output.as_text()}\n</attached>")

    def excerpt(self, name: str, text: str) -> Message:
        """Text that an editor has taken from a file, or from elsewhere. A withheld file's is refused."""
        workspace = self._workspace()
        folder = workspace.main
        path = Path(name)
        if path.is_absolute():
            try:
                folder, path = workspace.resolve(name)
            except ToolError as error:
                raise InputError(str(error)) from None
        return TextMessage(f"<attached path={name!r}>\n{folder.masked(path, text)[0]}\n</attached>")

    def completions(self, typed: str) -> list[str]:
        """The files and folders that hold `typed` in any part of their path, the best first."""
        if time.monotonic() - self._listed_at > _FRESH_SECONDS:
            self._paths = self._list_paths()
            self._listed_at = time.monotonic()
        wanted = composed(typed).casefold().removeprefix("./")
        ranked = []
        for path in self._paths:
            rank = _rank(wanted, path.casefold())
            if rank is not None:
                ranked.append((rank, path.rstrip("/").count("/"), len(path), path))
        return [path for *_, path in heapq.nsmallest(_MAX_OFFERED, ranked)]

    def _list_paths(self) -> list[str]:
        try:
            files = [composed(name) for name in islice(Walk(self._workspace(), ".").names(), _MAX_SEARCHED)]
        except (ToolError, OSError):
            return []
        holders = {Path(folder) for folder in set(map(os.path.dirname, files))}
        folders = {f"{each}/" for folder in holders for each in (folder, *folder.parents) if each.name}
        return [*folders, *files]

    def _workspace(self) -> Workspace:
        settings = self._settings
        for folder in (self._root, *self._add_dirs):
            settings = settings_for(Path(os.path.realpath(folder)), settings)
        return Workspace(self._root, settings, self._add_dirs)

    def _stored(self, path: str) -> Path:
        return as_stored(Path(self._root, self._expanded(path)), writing=False)

    def _expanded(self, path: str) -> str:
        """`~` and `$HOME` as a shell would read them, unless a file is really called so."""
        if os.path.lexists(Path(self._root, path)):
            return path
        return os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", path))


def _rank(wanted: str, path: str) -> int | None:
    """Lower is better. None if not even the letters of `wanted` come in `path` in their order."""
    if wanted.endswith("/") and path.endswith(wanted):  # the folder whose content is wanted
        return None
    if wanted in path:
        name = os.path.basename(path.rstrip("/"))
        if path.startswith(wanted) or name.startswith(wanted):
            return 0
        return 1 if wanted in name else 2
    letters = iter(path)
    return 3 if all(letter in letters for letter in wanted) else None
