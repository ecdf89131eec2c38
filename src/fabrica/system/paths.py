"""Where things are kept. Nothing here creates a folder."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

PLACEHOLDER_MODE = stat.S_ISVTX | 0o500  # tells the empty folders that the sandbox makes from the user's


def config_dir() -> Path:
    return platformdirs.user_config_path("fabrica")


def data_dir() -> Path:
    return platformdirs.user_data_path("fabrica")


def chatgpt_dir() -> Path:
    """Our own sign-in: its tokens, their lock and their temporary files."""
    return data_dir() / "chatgpt"


def mcp_logins_dir() -> Path:
    """The sign-ins to MCP servers."""
    return data_dir() / "mcp"


def cache_dir() -> Path:
    return platformdirs.user_cache_path("fabrica")


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()


def project_folders(start: Path | None = None) -> list[Path]:
    """`start` and its parents up to the repository's root, nearest first. Outside a repository, `start` alone."""
    start = (start or Path.cwd()).absolute()
    folders = [start, *start.parents]
    for depth, folder in enumerate(folders):
        if is_repository(folder):
            return folders[: depth + 1]
    return [start]


def is_repository(folder: Path) -> bool:
    """Whether `folder` is the top of a work tree. As for Git, an empty `.git` does not make it one."""
    marker = folder / ".git"
    if os.path.isfile(marker):  # it points to the Git folder, as in a worktree or a submodule
        return marker.stat().st_size > 0
    return os.path.lexists(marker / "HEAD")


def is_placeholder(path: Path) -> bool:
    try:
        return path.lstat().st_mode & ~stat.S_ISGID == stat.S_IFDIR | PLACEHOLDER_MODE
    except OSError:
        return False


def project_top(root: Path) -> Path:
    """The top of the repository that holds `root`. One that spans the home keeps dotfiles, and is not the project's."""
    top = project_folders(root)[-1]
    return root if Path.home().resolve().is_relative_to(top) else top


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def resolved(paths: Sequence[str | Path]) -> list[str]:
    """As `realpath` gives them, but a folder that thousands of them share is looked at once."""

    @cache
    def resolve(path: str) -> str:
        parent, _, name = path.rpartition("/")
        if not parent or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return f"{resolve(parent).rstrip('/')}/{name}"

    return [resolve(os.path.expanduser(path)) for path in paths]


def homes() -> set[Path]:
    """$HOME, and the account's own where that differs."""
    import pwd

    homes = {Path.home().resolve()}
    with suppress(KeyError):
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir).resolve())
    return homes - {Path("/"), Path("/tmp")}
