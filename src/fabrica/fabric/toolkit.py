"""From each agent's tool references to its tools. Nothing is imported or started before every grant is in."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

from fabrica.agent.toolsets import Access, build_tools
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.ports import Toolset
from fabrica.core.tools import RegisteredTool, WebSearch
from fabrica.fabric import references, vendor
from fabrica.fabric.documents import located, problem
from fabrica.fabric.errors import ManifestError, choices
from fabrica.fabric.options import FabricOptions
from fabrica.fabric.references import Reference
from fabrica.fabric.team import Member
from fabrica.system.paths import project_folders
from fabrica.system.settings import Settings, load_settings
from fabrica.system.yaml_text import Text
from fabrica.tools.mcp import McpTools, load_mcp_config
from fabrica.tools.mcp.toolset import tool_name

Tool = RegisteredTool | Toolset | WebSearch


def workspace_of(config_dir: Path | None, options: FabricOptions) -> Path:
    """The caller's choice; else the nearest folder of the current project that holds the manifest."""
    if chosen := options.get("workspace"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return next((each for each in project_folders() if config_dir and config_dir.is_relative_to(each)), Path.cwd())


class Toolkit:
    def __init__(
        self, members: Sequence[Member], config_dir: Path | None, options: FabricOptions, settings: Settings
    ) -> None:
        self.access = Access(workspace_of(config_dir, options), settings)
        self._options = options
        # A set is built once, and only the tools that were named, and so granted, are handed out.
        self._built_in = cache(lambda name: build_tools([name], replace(self.access, approved=[name])))
        self._servers = load_mcp_config(path) if (path := options.get("mcp_config")) else {}
        wanted = {member.name: [self._read(each) for each in member.tools] for member in members}
        named = list(dict.fromkeys(each for tools in wanted.values() for each in tools if isinstance(each, Reference)))
        self.granted = references.parse_grants(options.get("allow_tools") or (), self._servers)
        # A dict that the caller wrote is the caller's own word. One that was read from a project's files is not.
        foreign = [each for each in named if config_dir or isinstance(each.written, Text)]
        references.require_grants(
            [each for each in foreign if each.needs_grant and each not in self.granted], options.get("ask")
        )
        made = {each: self._make(each) for each in named if each.kind != "mcp"}
        self._tools = {
            name: [made.get(each, each) if isinstance(each, Reference) else each for each in _unique(tools)]
            for name, tools in wanted.items()
        }
        self.searches = {
            name: each for name, tools in self._tools.items() for each in tools if isinstance(each, WebSearch)
        }
        pairs = [(each.source, each.name) for each in named if each.kind == "mcp"]
        self._mcp = McpTools(self._servers, only=pairs) if pairs else None
        for name, tools in self._tools.items():
            _refuse_namesakes(name, [each for each in tools if isinstance(each, RegisteredTool)])

    async def open(self, resources: AsyncExitStack) -> dict[str, list[RegisteredTool]]:
        """Each agent's tools for one run. The agents share each server."""
        toolsets = [each for tools in self._tools.values() for each in tools if isinstance(each, Toolset)]
        opened = {
            each: await resources.enter_async_context(each.open())
            for each in dict.fromkeys([*toolsets, *filter(None, [self._mcp])])
        }
        served = {tool.definition.name: tool for tool in opened[self._mcp]} if self._mcp else {}

        def tools_of(each: Tool | Reference) -> Sequence[RegisteredTool]:
            if isinstance(each, Reference):
                return [served[tool_name(each.source, each.name)]]
            if isinstance(each, Toolset):
                return opened[each]
            return [] if isinstance(each, WebSearch) else [each]  # the provider searches: see `searches`

        return {name: [tool for each in tools for tool in tools_of(each)] for name, tools in self._tools.items()}

    def outside_a_run(self, member: str) -> list[RegisteredTool]:
        """An agent's tools, for use outside a run."""
        tools = [each for each in self._tools[member] if isinstance(each, RegisteredTool)]
        if len(tools) < len(self._tools[member]):
            raise InputError("`web`, MCP tools and other toolsets exist only during a run. Use `build_fabric_agent`.")
        return tools

    def _read(self, given: object) -> Tool | Reference:
        if not isinstance(given, str):
            return _as_tool(given)
        reference = references.parse_reference(given, self._servers)
        if reference.kind == "import":
            references.check_import(reference, self.access.settings.tool_import_allowlist)
        elif reference.kind == "mcp" and reference.source not in self._servers:
            hint = choices(reference.source, self._servers) if self._servers else "Give it with --mcp-config FILE."
            raise problem(given, f"`{given}` needs the MCP server `{reference.source}`. {hint}")
        return reference

    def _make(self, reference: Reference) -> Tool:
        try:
            if reference.kind == "vendor":
                return vendor.vendor_tool(self._vendor_data, reference.source, reference.name)
            if reference.kind == "registered":
                return _as_tool(references.FACTORIES[reference.name]())
            if reference.kind == "import":
                return _as_tool(getattr(self._import(reference.source), reference.name))
            return self._built_in(reference.source)[reference.name]
        except Exception as error:  # the user's own code may raise anything
            cause = str(error) if isinstance(error, FabricaError) else f"{type(error).__name__}: {error}"
            message = located(reference.written, f"cannot load `{reference.written}`. {cause}")
            is_missing = isinstance(error, FabricaError) and error.code == "missing_extra"
            raise ManifestError(message, code="missing_extra" if is_missing else None) from error

    def _import(self, module: str) -> object:
        """A module of the project is found too, but never ahead of an installed one."""
        if find_spec(module.partition(".")[0]) is None and str(self.access.root) not in sys.path:
            sys.path.append(str(self.access.root))
        return import_module(module)

    @cached_property
    def _vendor_data(self) -> vendor.VendorCalls:
        given = self._options.get("vendor_data")
        return vendor.new_vendor_data() if given is None else given


def resolve_tool(tool_name: str, **options: Unpack[FabricOptions]) -> RegisteredTool:
    """The tool that a manifest would get for this reference. `options` are those of `compose_fabric_agent`.

    The reference is your own word and needs no grant, unless it was read from a manifest.

        agent = Agent(tools=[resolve_tool("FileReadTool", workspace="docs")])
    """
    member = Member("agent", "", "", "", (tool_name,), "", False, 1)
    return Toolkit([member], None, options, options.get("settings") or load_settings()).outside_a_run("agent")[0]


def _as_tool(given: Any) -> Tool:
    """Also a tool class or object in the style of CrewAI and LangChain, whose work is done by `_run`."""
    from pydantic import BaseModel

    from fabrica.tools.functions import function_tool

    if inspect.isclass(given) and hasattr(given, "_run"):
        given = given()
    if isinstance(given, Tool):
        return given
    if not hasattr(given, "_run"):
        return function_tool(given)
    wrapped = getattr(given, "func", None) or getattr(given, "coroutine", None)
    work: Callable[..., Any] = wrapped or given._run
    schema = getattr(given, "args_schema", None) or (None if wrapped else getattr(given, "tool_call_schema", None))
    if inspect.isclass(schema) and issubclass(schema, BaseModel):
        work = _taking(schema, work)
    name = "_".join(str(getattr(given, "name", type(given).__name__)).split())
    return function_tool(work, name=name, description=getattr(given, "description", None))


def _taking(schema: type, work: Callable[..., Any]) -> Callable[..., Any]:
    """The schema has the descriptions, and `_run` may take `**kwargs` or the framework's own arguments."""

    def call(payload: Any) -> Any:
        return work(**dict(payload))

    call.__annotations__ = {"payload": schema}
    return call


def _unique(tools: Iterable[Tool | Reference]) -> Iterable[Tool | Reference]:
    return {each if isinstance(each, Reference) else id(each): each for each in tools}.values()


def _refuse_namesakes(member: str, tools: Sequence[RegisteredTool]) -> None:
    names = [tool.definition.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise problem(member, f"the agent `{member}` has two tools named {twice}. Keep one.")
