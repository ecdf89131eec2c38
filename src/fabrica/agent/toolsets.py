"""The one catalogue of tool sets: what `--tools` and a team's manifest can name."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from fabrica.core.approval import Approver
from fabrica.core.tools import RegisteredTool, WebSearch
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.tools.shell.running import Commands


@dataclass(frozen=True)
class Access:
    """Where tools work, and what they may do without asking."""

    root: Path = Path()
    settings: Settings = field(default_factory=Settings)
    ask: Approver | None = None
    approved: Collection[str] = ()  # names of sets
    add_dirs: Sequence[str] = ()
    allow_network: bool = False
    commands: "Commands | None" = None


@dataclass(frozen=True)
class ToolSet:
    effect: str  # completes "This tool ..." in a question to the user
    build: Callable[[Access], Iterable[RegisteredTool | WebSearch]]  # does no I/O


def _workspace(name: str, access: Access) -> Iterable[RegisteredTool]:
    from fabrica.tools.workspace import workspace_tools

    return workspace_tools(
        access.root,
        read=name == "read",
        write=name == "write",
        shell=name == "shell",
        ask=access.ask,
        approved=access.approved,
        settings=access.settings,
        add_dirs=access.add_dirs,
        allow_network=access.allow_network,
        commands=access.commands,
    )


def _staged_git(access: Access) -> Iterable[RegisteredTool]:
    from fabrica.git.tools import staged_git_tools

    return staged_git_tools(access.root, settings=access.settings)


def _git(access: Access) -> Iterable[RegisteredTool]:
    from fabrica.git.tools import git_context_tools

    return [*_staged_git(access), *git_context_tools(access.root, settings=access.settings)]


TOOL_SETS = {
    "read": ToolSet("reads the workspace", partial(_workspace, "read")),
    "write": ToolSet("changes files in the workspace", partial(_workspace, "write")),
    "shell": ToolSet("runs commands in a sandbox", partial(_workspace, "shell")),
    "git-staged": ToolSet("runs git to read the repository", _staged_git),
    "git": ToolSet("runs git to read the repository", _git),
    "web": ToolSet("searches the web", lambda _: [WebSearch()]),
}


def build_tools(sets: Collection[str], access: Access) -> dict[str, RegisteredTool | WebSearch]:
    """The tools of these sets by name, each once, and always in the same order for the prompt cache."""
    chosen = [tool_set for name, tool_set in TOOL_SETS.items() if name in sets]
    return {_name(tool): tool for tool_set in chosen for tool in tool_set.build(access)}


def _name(tool: RegisteredTool | WebSearch) -> str:
    return "web" if isinstance(tool, WebSearch) else tool.definition.name


@cache
def tool_names(name: str) -> tuple[str, ...]:
    return tuple(build_tools([name], Access()))


def set_of(tool_name: str) -> str | None:
    """The first set that holds this tool."""
    return next((name for name in TOOL_SETS if tool_name in tool_names(name)), None)
