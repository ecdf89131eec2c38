"""The workspace's boundary: which paths a model may name, and how they are opened."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fabrica.core.errors import ToolError
from fabrica.system import paths
from fabrica.system.masking import Masker
from fabrica.system.secret_paths import private_paths
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import PROJECT_FILE, Settings
from fabrica.tools.files.hooks import HOOK_NAMES, hook_paths
from fabrica.tools.files.spelling import as_stored, closest

GIT = ".git"
CODEX = ".codex"
PROTECTED_NAMES = (GIT, CODEX, PROJECT_FILE)  # at any depth
MAX_FILE_BYTES = 32 * 2**20
_MAX_PATH_CHARS = 4096


class Workspace:
    """The folders that the tools work in, as they are now. Make one for each call."""

    def __init__(self, root: str, settings: Settings, added: Sequence[str] = ()) -> None:
        self.settings = settings
        self.main = Folder(root, settings)
        self.folders = [self.main, *(Folder(path, settings, is_added=True) for path in added)]

    def resolve(self, path: str, *, writing: bool = False) -> tuple["Folder", Path]:
        """The folder that holds `path`, and where it really is in there."""
        if "\0" in path or len(path) > _MAX_PATH_CHARS or path.startswith("~/"):
            raise ToolError("That is not a path in the workspace. Give one relative to it.", code="invalid_arguments")
        named = as_stored(self.main.root / path, writing=writing)
        real = Path(os.path.realpath(named))
        holders = [folder for folder in self.folders if real.is_relative_to(folder.root)]
        if not holders:
            raise ToolError(f"{path} is outside the workspace.", code="denied")
        for folder in holders:
            folder.check(path, Path(os.path.normpath(named)), real, writing=writing)
        return holders[0], real.relative_to(holders[0].root)

    def is_open(self, path: str) -> bool:
        try:
            self.resolve(path)
        except ToolError:
            return False
        return True

    def suggestion(self, path: str) -> str:
        """For a path that does not exist: the names that the model may have meant, as a sentence to append."""
        missing = as_stored(self.main.root / path, writing=False)
        rest = Path()
        while not os.path.lexists(missing.parent):
            rest = missing.name / rest
            missing = missing.parent
        close = [missing.with_name(name) / rest for name in closest(missing.name, paths.names_in(missing.parent))]
        names = [self.main.name_of(each) for each in close if os.path.exists(each) and self.is_open(str(each))]
        return f" Did you mean {' or '.join(map(_unmistakable, names))}?" if names else ""

    @contextmanager
    def explained(self, verb: str, path: object) -> Iterator[None]:
        """Word the system's refusal for the model, without the machine's own paths."""
        try:
            yield
        except OSError as error:
            hint = self.suggestion(str(path)) if isinstance(error, FileNotFoundError) else ""
            raise ToolError(f"Cannot {verb} {path}: {error.strerror}.{hint}") from None


class Folder:
    """The workspace's root, or a folder that the user added."""

    def __init__(self, root: str, settings: Settings, *, is_added: bool = False) -> None:
        self.root = Path(os.path.realpath(root))
        self._spelled = Path(root)
        if not self.root.is_dir():
            raise ToolError(f"The workspace {root} is not a folder.")
        self._prefix = os.path.join(self.root, "")
        self._shown_prefix = self._prefix if is_added else ""
        private = [*private_paths(settings), os.path.realpath(paths.cache_dir()), git_folder_behind(self.root / GIT)]
        self._private = tuple(f"{path}/".casefold() for path in private if path)
        self._hooks: dict[Path, tuple[str, ...]] = {}  # of the root, and of repositories below it
        self.secret_files = SecretFiles(self.root, settings)
        self.masker = Masker(self.secret_files)

    def name_of(self, path: str | Path) -> str:
        """What the model calls a path in this folder: relative in the workspace's root, else absolute."""
        name = str(path).removeprefix(self._prefix)
        return name if name.startswith("/") else self._shown_prefix + name

    def check(self, path: str, named: Path, real: Path, *, writing: bool) -> None:
        """A link is judged by its own name and by its target's."""
        relative = real.relative_to(self.root)
        names = {relative, *(named.relative_to(at) for at in (self.root, self._spelled) if named.is_relative_to(at))}
        closed = PROTECTED_NAMES if writing else (GIT,)
        if (
            self.is_private(relative.as_posix())
            or any(part.casefold() in closed for name in names for part in name.parts)
            or any(real.is_relative_to(os.path.realpath(self.root / name)) for name in closed)
        ):
            raise ToolError(f"{path} belongs to Git, Codex or Fabrica, and is closed to this tool.", code="denied")
        if not os.path.isdir(real) and any(name in self.secret_files for name in names):
            raise ToolError(f"{path} is withheld: it may hold secrets, or the user excluded it.", code="denied")

    def is_private(self, relative: str) -> bool:
        return f"{self._prefix}{relative}/".casefold().startswith(self._private)

    def runs_at_commit(self, relative: Path) -> bool:
        """Whether Git or a hook manager would run this resolved file, or take from it what to run."""
        if any(part.casefold() in HOOK_NAMES for part in relative.parts):
            return True
        for folder in relative.parents:
            top = self.root / folder
            if top not in self._hooks and (top == self.root or os.path.lexists(top / GIT)):
                self._hooks[top] = tuple(f"{path}/".casefold() for path in hook_paths(top))
            if f"{self._prefix}{relative}/".casefold().startswith(self._hooks.get(top, ())):
                return True
        return False

    def masked(self, relative: Path, text: str) -> tuple[str, int]:
        """A file's text as a model sees it, and the number of secrets in it."""
        return self.masker.mask(relative, text)

    def read(self, relative: Path) -> tuple[bytes, int]:
        """The content and mode of a resolved path."""
        with self.opened(relative.parent) as descriptor:
            return read_in(descriptor, relative.name or ".", relative)

    @contextmanager
    def opened(self, relative: Path, *, create: bool = False) -> Iterator[int]:
        """A resolved folder, reached through no link, even if a running command swaps one in."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in relative.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                parent = descriptor
                descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def pinned(self, relative: Path, *, create: bool = False) -> Iterator[Path]:
        """A name for a resolved file that leads through its opened folder."""
        with self.opened(relative.parent, create=create) as descriptor:
            handle = f"/proc/self/fd/{descriptor}"  # only on Linux, as is the sandbox
            yield Path(handle, relative.name) if os.path.isdir(handle) else self.root / relative


def read_in(folder: int, name: str, label: object) -> tuple[bytes, int]:
    """The content and mode of a file in an opened folder."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)  # a pipe must not block us
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(f"{label} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'special'}, not a file.")
        if status.st_size > MAX_FILE_BYTES:
            raise ToolError(f"{label} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        data = os.read(descriptor, status.st_size)
        while len(data) < status.st_size and (more := os.read(descriptor, status.st_size - len(data))):
            data += more
        return data, stat.S_IMODE(status.st_mode)
    finally:
        os.close(descriptor)


def git_folder_behind(marker: Path) -> Path | None:
    """The folder that a `.git` file points to, as in a worktree or a submodule."""
    key, _, value = first_line(marker).partition(": ")
    return Path(os.path.realpath(marker.parent / value)) if key == "gitdir" and "\0" not in value else None


def first_line(path: Path) -> str:
    """Of one of Git's small files; empty if there is none."""
    with suppress(OSError):
        if path.is_file():
            with path.open(errors="surrogateescape") as file:
                return file.readline(_MAX_PATH_CHARS).strip()
    return ""


def _unmistakable(name: str) -> str:
    return name if name.isascii() and name == name.strip() else f"{name} ({name!a})"
