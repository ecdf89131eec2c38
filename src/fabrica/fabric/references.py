"""What a manifest may write under `tools`, and the grants that it needs. Reading a reference runs nothing."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from fabrica.agent.toolsets import TOOL_SETS, set_of, tool_names
from fabrica.core.errors import ConfigurationError, InputError
from fabrica.fabric.documents import located, problem
from fabrica.fabric.errors import choices

OUTPUT_GRANT = "output_file"  # no tool: it lets the results of tasks be written to their files
Kind = Literal["built_in", "registered", "mcp", "vendor", "import"]
_EFFECTS: dict[Kind, str] = {
    "registered": "runs Python code",
    "mcp": "uses an MCP server",
    "vendor": "calls a vendor with your credentials",
    "import": "imports and runs Python code",
}
_FILESYSTEM = {"read_file": "read_file", "write_file": "write_file", "list_directory": "list_files"}
_WEB_TOOLS = ("ScrapeWebsiteTool", "CrawlWebsiteTool", "SerperDevTool", "WebsiteSearchTool")
_ALIASES = {
    **dict.fromkeys(("FileReadTool", "ReadFileTool", "GameCodeReaderTool"), "read_file"),
    **dict.fromkeys(("FileWriteTool", "WriteFileTool", "GameCodeWriterTool"), "write_file"),
    **dict.fromkeys(("DirectoryListTool", "ListDirectoryTool", "ListFilesTool"), "list_files"),
}
FACTORIES: dict[str, Callable[[], Any]] = {}


@dataclass(frozen=True)
class Reference:
    """Equal however it is spelled, so that a grant of one spelling covers the others."""

    kind: Kind
    source: str  # the tool set, server, provider or module
    name: str
    written: str = field(compare=False)

    @property
    def effect(self) -> str:
        return TOOL_SETS[self.source].effect if self.kind == "built_in" else _EFFECTS[self.kind]

    @property
    def needs_grant(self) -> bool:
        return (self.kind, self.source) != ("built_in", "read")


def register_tool_factory(tool_name: str, factory: Callable[[], Any], *, aliases: Iterable[str] = ()) -> None:
    """Let manifests name a tool of yours. `factory()` returns a function, a `RegisteredTool` or a `Toolset`.

    register_tool_factory("weather", lambda: get_weather, aliases=["WeatherTool"])
    """
    FACTORIES[tool_name] = factory
    _ALIASES.pop(tool_name, None)
    _ALIASES.update(dict.fromkeys(aliases, tool_name))


def parse_reference(text: str, servers: Collection[str] = ()) -> Reference:
    """`servers` are the configured MCP servers: a real `filesystem` takes the place of the built-in one."""
    name = _ALIASES.get(text, text)
    if name in FACTORIES:
        return Reference("registered", "", name, text)
    if found := re.fullmatch(r"mcp://([^/\s]+)/(\S+)", text):
        if found[1] != "filesystem" or found[1] in servers or found[2] not in _FILESYSTEM:
            return Reference("mcp", found[1], found[2], text)
        name = _FILESYSTEM[found[2]]
    if tool_set := set_of(name):
        return Reference("built_in", tool_set, name, text)
    if found := re.fullmatch(r"vendor://([\w-]+)/(\w+)", text) or re.fullmatch(r"vendor:([\w-]+):(\w+)", text):
        return Reference("vendor", found[1].lower(), found[2], text)
    if text.startswith(("vendor:", "mcp:")):
        raise problem(text, f"`{text}` is incomplete. Write mcp://SERVER/TOOL or vendor://PROVIDER/OPERATION.")
    module, _, attribute = text.rpartition(":" if ":" in text else ".")
    if all(part.isidentifier() for part in (*module.split("."), attribute)) and not attribute.startswith("_"):
        return Reference("import", module, attribute, text)
    if text in _WEB_TOOLS:
        raise problem(
            text,
            f"Fabrica has no `{text}`. To search, name `web`. To fetch pages, name an MCP tool such as "
            "mcp://fetch/fetch, and give its server with --mcp-config.",
        )
    built_in = (name for tool_set in TOOL_SETS for name in tool_names(tool_set))
    known = dict.fromkeys([*built_in, *FACTORIES, *_ALIASES])
    raise problem(text, f"there is no tool `{text}`. {choices(text, known)}")


def check_import(reference: Reference, allowlist: Iterable[str]) -> None:
    if not any(f"{reference.source}.".startswith(f"{prefix}.") for prefix in allowlist):
        message = (
            f"`{reference.written}` would import code. If you trust that code, "
            f"set FABRICA_TOOL_IMPORT_ALLOWLIST={reference.source}"
        )
        raise ConfigurationError(located(reference.written, message), code="import_not_allowed")


def grant_names(allow_tools: Iterable[str]) -> list[str]:
    return [name.strip() for name in ([allow_tools] if isinstance(allow_tools, str) else allow_tools)]


def parse_grants(allow_tools: Iterable[str], servers: Collection[str]) -> set[Reference]:
    try:
        return {parse_reference(name, servers) for name in grant_names(allow_tools) if name != OUTPUT_GRANT}
    except ConfigurationError as error:
        raise InputError(f"--allow-tool (`allow_tools=`): {error}") from None


def require_grants(references: Iterable[Reference], ask: Callable[[str, str], bool] | None) -> None:
    """Ask about each reference. One that is refused stops the run before it starts."""
    waiting = list(references)
    while waiting and ask:
        written = waiting[0].written
        if ask(f"Allow {written} for this run?", located(written, f"`{written}` {waiting[0].effect}.")) is not True:
            break
        del waiting[0]
    if waiting:
        lines = [f"  {located(each.written, f'`{each.written}` {each.effect}')}" for each in waiting]
        flags = " ".join(f"--allow-tool {shlex.quote(each.written)}" for each in waiting)
        message = [
            "The manifest names tools that you have not granted:",
            *lines,
            f"To grant them (`allow_tools=`), add: {flags}",
        ]
        raise ConfigurationError("\n".join(message), code="tool_not_granted")
