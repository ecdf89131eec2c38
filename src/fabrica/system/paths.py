"""Where things are kept. Nothing here creates a folder."""

import os
from pathlib import Path

import platformdirs


def config_dir() -> Path:
    return platformdirs.user_config_path("fabrica")


def data_dir() -> Path:
    return platformdirs.user_data_path("fabrica")


def cache_dir() -> Path:
    return platformdirs.user_cache_path("fabrica")


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()


def project_folders(start: Path | None = None) -> list[Path]:
    """`start` and its parents up to the repository's root, nearest first. Outside a repository, `start` alone."""
    start = (start or Path.cwd()).absolute()
    folders = [start, *start.parents]
    for depth, folder in enumerate(folders):
        if os.path.lexists(folder / ".git"):
            return folders[: depth + 1]
    return [start]
