"""Factories for the read-only git tools."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fabrica.core.tools import RegisteredTool
from fabrica.git.repository import TIMEOUT
from fabrica.git.tools import MAX_CHARS, git_context_tools, staged_git_tools


@dataclass(frozen=True)
class StagedGitToolOptions:
    """Where the git tools look, and their limits.

    Attributes:
        working_directory: A folder in the repository. By default the current one.
        exclude: Gitignore patterns of files whose content is not sent, on top of those in the settings.
        max_output_chars: The size of one answer. In a larger diff, the largest files are clipped.
        timeout_seconds: The time for each git process.
    """

    working_directory: Path | None = None
    exclude: Sequence[str] = ()
    max_output_chars: int = MAX_CHARS
    timeout_seconds: float = TIMEOUT


GitContextToolOptions = StagedGitToolOptions


def create_staged_git_registered_tools(options: StagedGitToolOptions | None = None) -> tuple[RegisteredTool, ...]:
    """The three read-only tools for the staged change, as `--tools git-staged` gives them."""
    return _create(staged_git_tools, options or StagedGitToolOptions())


def create_git_context_registered_tools(options: GitContextToolOptions | None = None) -> tuple[RegisteredTool, ...]:
    """The read-only tools for the work tree, commits and branches."""
    return _create(git_context_tools, options or GitContextToolOptions())


def _create(
    tools: Callable[..., tuple[RegisteredTool, ...]], options: StagedGitToolOptions
) -> tuple[RegisteredTool, ...]:
    root = Path(options.working_directory or ".").absolute()
    return tools(root, exclude=options.exclude, max_chars=options.max_output_chars, timeout=options.timeout_seconds)
