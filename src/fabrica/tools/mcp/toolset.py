"""The tools of MCP servers, as an agent's tools."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fabrica.core.errors import ConfigurationError, InputError, ToolError
from fabrica.core.ports import Toolset
from fabrica.core.threads import in_thread
from fabrica.core.tools import RegisteredTool, ToolOutput
from fabrica.system.extras import require_extra
from fabrica.tools.mcp.offer import OfferedTool, offer_of, tool_name
from fabrica.tools.mcp.results import output_of
from fabrica.tools.mcp.server import McpServer

if TYPE_CHECKING:
    from fabrica.tools.mcp.connection import Connection

__all__ = ["McpTools", "connected", "tool_name"]

_LATE = (
    "The MCP server `{}` has not started yet, so work begins without its tools. "
    "To wait for it, give it `required: true` or a `startup_timeout_sec`."
)


class McpTools(Toolset):
    """The tools of MCP servers, for an agent's `tools`. Each run starts the servers for itself, and stops them.

    A tool is called `mcp__SERVER__TOOL`, adjusted and given a checksum if that name is too long or not allowed. Its
    schema is rewritten into what the model's API accepts, by rules taken from public reports, and the server still
    checks the arguments. The model gets a result's text, images, PDFs and structured content, and a line that describes
    anything else. No link is opened.

    A call that fails or times out is an error result, and the run goes on. A local server that dies is not restarted
    within the run. After a hosted server's session breaks, the next call starts a new one, without the old one's state.
    With SDK 1.x, an HTTP reply that is cut off fails only at its timeout. At the end of a run, a server's input is
    closed, and its process group gets SIGTERM after a second and SIGKILL after another.

        Agent(tools=[McpTools(load_mcp_config("mcp.json"), only=["docs", ("tracker", "search")])])

    Args:
        servers: The servers, by name.
        only: What to offer: a server's name for all of its tools, or a (server, tool) pair. Only those servers are
            started, and each of them must start.
        patience: Once a server is up, go on without any other that is not `required`, has no `startup_timeout` of its
            own, and has taken this many seconds. By default each is waited for.
    """

    def __init__(
        self,
        servers: Mapping[str, McpServer],
        *,
        only: Collection[str | tuple[str, str]] | None = None,
        patience: float | None = None,
    ) -> None:
        if not isinstance(servers, Mapping) or not all(isinstance(each, McpServer) for each in servers.values()):
            raise InputError('McpTools takes servers by name, such as {"files": McpServer(command="...")}.')
        if isinstance(only, str):
            only = [only]
        selected = list(servers if only is None else only)
        self._whole = {each for each in selected if isinstance(each, str)}
        self._pairs = {(each[0], each[1]) for each in selected if not isinstance(each, str)}
        wanted = self._whole | {server for server, _ in self._pairs}
        if unknown := wanted - servers.keys():
            raise InputError(f"Unknown MCP server `{min(unknown)}`. The servers are: {', '.join(servers) or 'none'}.")
        self._servers = {name: server for name, server in servers.items() if name in wanted}
        self._optional = {name for name, server in servers.items() if only is None and not server.required}
        self._patience = patience
        self._origins: dict[str, str] = {}
        self._warnings: set[str] = set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[RegisteredTool]]:
        """Start the servers and give their tools. Leaving the block stops them. An agent does this for each run.

        The tools of a server that was not waited for are added to the sequence when it has started.
        """
        async with connected(self._servers) as connections:
            starts = {asyncio.create_task(connection.started()): connection for connection in connections}
            try:
                await self._wait(starts)
                tools: list[RegisteredTool] = []
                for start, connection in starts.items():
                    if start.done():
                        self._add_tools(tools, connection, start)
                    else:
                        self._warn(_LATE.format(connection.name))
                        start.add_done_callback(partial(self._add_tools, tools, connection))
                yield tools
            finally:
                for start in starts:
                    start.cancel()
                await asyncio.gather(*starts, return_exceptions=True)

    def server_of(self, tool: str) -> str | None:
        """The server that gave the tool which a model calls by this name, if one did."""
        return self._origins.get(tool)

    async def _wait(self, starts: Mapping[asyncio.Task[None], "Connection"]) -> None:
        """Return when the run can begin. Raise if a required server fails, or if all do."""
        began = time.monotonic()
        waiting = set(starts)
        is_one_up = False
        while waiting:
            timeout = None
            if is_one_up and self._patience is not None and all(self._may_be_late(starts[each]) for each in waiting):
                timeout = max(0, began + self._patience - time.monotonic())
            ended, waiting = await asyncio.wait(waiting, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if not ended:
                return
            for start in ended:
                if starts[start].name not in self._optional:
                    start.result()
                is_one_up |= start.exception() is None
        if starts and not is_one_up:
            raise ConfigurationError("\n".join(str(start.exception()) for start in starts), code="mcp_failed")

    def _may_be_late(self, connection: "Connection") -> bool:
        has_own_timeout = self._servers[connection.name].startup_timeout != McpServer.startup_timeout
        return connection.name in self._optional and not has_own_timeout

    def _add_tools(self, tools: list[RegisteredTool], connection: "Connection", start: asyncio.Task[None]) -> None:
        if start.cancelled():
            return
        if error := start.exception():
            self._warn(f"Skipping a server. {error}")
        else:
            self._optional.discard(connection.name)  # or later rows of a batch would succeed without its tools
            tools += self._tools_of(connection)

    def _tools_of(self, connection: "Connection") -> list[RegisteredTool]:
        server = connection.name
        offer = offer_of(server, self._servers[server], connection.tools)
        named = {tool for at, tool in self._pairs if at == server}
        if missing := named - offer.tools.keys():
            tool = min(missing)
            message = f"has no tool `{tool}`. Its tools are: {', '.join(offer.tools) or 'none'}"
            if tool in offer.switched_off:
                message = f"has `{tool}` switched off in its configuration"
            elif reason := (offer.problems | offer.left_out).get(tool):
                message = f"cannot offer `{tool}`: {reason}"
            raise ConfigurationError(f"The MCP server `{server}` {message}.", code="unknown_tool")
        if server in self._whole:
            named = set(offer.tools)
            for tool, reason in offer.problems.items():
                self._warn(f"Skipping the tool `{tool}` of the MCP server `{server}`: {reason}.")
        self._origins |= {tool.definition.name: server for tool in offer.tools.values()}
        return [_registered(connection, tool) for tool in offer.tools.values() if tool.name in named]

    def _warn(self, message: str) -> None:
        """Once, and not for every run."""
        if message not in self._warnings:
            self._warnings.add(message)
            logging.getLogger("fabrica").warning("%s", message)


@asynccontextmanager
async def connected(servers: Mapping[str, McpServer]) -> AsyncIterator[list["Connection"]]:
    """Begins to connect to all the servers at once. Wait for each with its `started`."""
    require_extra("mcp", "An MCP server")
    module = await in_thread(import_module, "fabrica.tools.mcp.connection")  # the SDK takes a second to load
    connections: list[Connection] = [module.Connection(*each) for each in servers.items()]
    try:
        yield connections
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))


def _registered(connection: "Connection", tool: OfferedTool) -> RegisteredTool:
    async def handler(arguments: Mapping[str, Any]) -> ToolOutput:
        result = await connection.call(tool.name, tool.schema.server_arguments(arguments))
        output = output_of(result)
        if result.get("isError"):
            raise ToolError(output.as_text())
        return output

    return RegisteredTool(tool.definition, handler, read_only=tool.read_only)
