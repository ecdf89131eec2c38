"""Read-only git tools for a model. It chooses neither the repository nor any flag, and git runs only on a call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fabrica.core.errors import FabricaError, InputError, ToolError
from fabrica.core.text import clip
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.git.queries import Queries
from fabrica.git.repository import TIMEOUT, Repository

MAX_CHARS = 100_000
_MAX_COMMITS = 500
_STAGED = (Queries.staged_files, Queries.staged_diff, Queries.staged_file_diff)
_CONTEXT = (
    *(Queries.status_summary, Queries.unstaged_files, Queries.unstaged_diff, Queries.unstaged_file_diff),
    *(Queries.commit_log, Queries.commit_details),
    *(Queries.commit_changed_files, Queries.commit_diff, Queries.commit_file_diff),
    *(Queries.ref_changed_files, Queries.ref_diff, Queries.ref_file_diff),
    *(Queries.branch_ahead_behind, Queries.merge_base),
)
_REVISION = {"type": "string", "description": "A branch, a tag, a hash, or a form such as HEAD~2."}
_ARGUMENTS: dict[str, Mapping[str, object]] = {
    "path": {"type": "string", "description": "One file, from the repository's root. Not a pattern."},
    "count": {"type": "integer", "minimum": 1, "maximum": _MAX_COMMITS},
    **dict.fromkeys(("commit", "ref", "base_ref", "head_ref"), _REVISION),
}


def staged_git_tools(
    root: Path, *, exclude: Sequence[str] = (), max_chars: int = MAX_CHARS, timeout: float = TIMEOUT
) -> tuple[RegisteredTool, ...]:
    """The three tools that see only what is staged."""
    return tuple(_tool(query, root, exclude, max_chars, timeout) for query in _STAGED)


def git_context_tools(
    root: Path, *, exclude: Sequence[str] = (), max_chars: int = MAX_CHARS, timeout: float = TIMEOUT
) -> tuple[RegisteredTool, ...]:
    """The fourteen tools for the work tree, the history and ranges of commits."""
    return tuple(_tool(query, root, exclude, max_chars, timeout) for query in _CONTEXT)


def _tool(
    query: Callable[..., str], root: Path, exclude: Sequence[str], max_chars: int, timeout: float
) -> RegisteredTool:
    if isinstance(exclude, str) or max_chars < 100 or not timeout > 0:
        raise InputError("Git tools need a list of patterns to exclude, at least 100 characters and a timeout over 0.")
    parameters = list(inspect.signature(query).parameters.values())[1:]
    defaults = {each.name: {"default": each.default} for each in parameters if each.default is not each.empty}
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {each.name: {**_ARGUMENTS[each.name], **defaults.get(each.name, {})} for each in parameters},
        "required": [each.name for each in parameters if each.name not in defaults],
        "additionalProperties": False,
    }

    def handle(arguments: Mapping[str, Any]) -> str:
        given = _checked(arguments, schema)
        try:
            repository = Repository.open(root, timeout)
            queries = Queries(repository, exclude, max_chars)
            return clip(query(queries, **given), max_chars)
        except FabricaError as error:
            status = {"invalid_arguments": "invalid_arguments", "git_timeout": "timeout"}.get(error.code)
            raise ToolError(str(error), code=status) from None

    return RegisteredTool(ToolDefinition(f"git_{query.__name__}", query.__doc__ or "", schema), handle)


def _checked(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    problems = [f"`{name}` is required" for name in schema["required"] if name not in given]
    for name, value in given.items():
        if name not in schema["properties"]:
            problems.append(f"there is no `{name[:100]}`")
        elif name == "count" and not (type(value) is int and 1 <= value <= _MAX_COMMITS):
            problems.append(f"`count` must be a whole number from 1 to {_MAX_COMMITS}")
        elif name != "count" and not isinstance(value, str):
            problems.append(f"`{name}` must be a string")
    if problems:
        raise ToolError(f"Invalid arguments: {'; '.join(problems[:10])}.", code="invalid_arguments")
    return given
