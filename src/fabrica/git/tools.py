"""Read-only git tools for a model. It chooses neither the repository nor any flag, and git runs only on a call."""

from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from fabrica.core.errors import FabricaError, ToolError
from fabrica.core.text import clip
from fabrica.core.tools import RegisteredTool
from fabrica.git.queries import Queries
from fabrica.tools.functions import function_tool

MAX_CHARS = 100_000
_STATUSES = {"invalid_arguments": "invalid_arguments", "git_timeout": "timeout"}


def staged_git_tools(root: Path, *, max_chars: int = MAX_CHARS, **options: Any) -> tuple[RegisteredTool, ...]:
    """The three tools that see only what is staged. `options` are the fields of `Queries`."""
    git = Queries(root, max_chars, **options)
    return tuple(_tool(query, max_chars) for query in (git.staged_files, git.staged_diff, git.staged_file_diff))


def git_context_tools(root: Path, *, max_chars: int = MAX_CHARS, **options: Any) -> tuple[RegisteredTool, ...]:
    """The fourteen tools for the work tree, the history and ranges of commits."""
    git = Queries(root, max_chars, **options)
    queries: list[Callable[..., str]] = [git.status_summary]
    queries += [git.unstaged_files, git.unstaged_diff, git.unstaged_file_diff]
    queries += [git.commit_log, git.commit_details, git.commit_changed_files, git.commit_diff, git.commit_file_diff]
    queries += [git.ref_changed_files, git.ref_diff, git.ref_file_diff, git.branch_ahead_behind, git.merge_base]
    return tuple(_tool(query, max_chars) for query in queries)


def _tool(query: Callable[..., str], max_chars: int) -> RegisteredTool:
    @wraps(query)
    def answer(**arguments: Any) -> str:
        try:
            return clip(query(**arguments), max_chars)
        except FabricaError as error:
            raise ToolError(str(error), code=_STATUSES.get(error.code)) from None

    tool = function_tool(answer, name=f"git_{query.__name__}")

    def handle(arguments: Mapping[str, Any]) -> Any:
        # Some models write null for an argument that they mean to leave out.
        return tool.handler({name: value for name, value in arguments.items() if value is not None})

    return RegisteredTool(tool.definition, handle, read_only=True)
