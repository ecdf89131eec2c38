"""One session with an MCP server, on either major version of the SDK."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import ClientSession, types
from pydantic import ValidationError

from fabrica.core.errors import ConfigurationError, FabricaError, ToolError, ToolsetClosedError
from fabrica.core.text import clip
from fabrica.core.validation import problems_in
from fabrica.core.version import __version__
from fabrica.tools.mcp.endpoint import Endpoint
from fabrica.tools.mcp.http import IS_SDK_1
from fabrica.tools.mcp.server import McpServer
from fabrica.tools.mcp.stdio import ServerProcess

MAX_TOOLS = 10_000
_CLOSE_SECONDS = 4.0
_UNSUPPORTED_VERSION = -32022


class Session:
    """The SDK's cancel scopes must be left by the task that entered them, so they live in a task of their own."""

    def __init__(self, name: str, server: McpServer) -> None:
        loop = asyncio.get_running_loop()
        self._name = name
        self.tools: list[Any] = []  # as the server lists them, unchecked
        self._server = server
        self._peer = ServerProcess(server) if server.command else Endpoint(name, server, self._abort)
        self._deadline = loop.time() + server.startup_timeout
        self._ready: asyncio.Future[ClientSession] = loop.create_future()
        self._closing = asyncio.Event()
        self._has_hung_up = False
        self._aborted_by: Exception | None = None
        self._task = asyncio.create_task(self._serve(), name=f"mcp-{name}")

    @property
    def has_ended(self) -> bool:
        if self._task.done():
            return True
        if not self._ready.done():
            return self._task.get_loop().time() >= self._deadline
        return self._has_hung_up or (isinstance(self._peer, Endpoint) and self._peer.forgot_the_session)

    async def started(self) -> None:
        outcomes: list[asyncio.Future[Any]] = [self._ready, self._task]
        seconds_left = max(0, self._deadline - self._task.get_loop().time())
        await asyncio.wait(outcomes, timeout=seconds_left, return_when=asyncio.FIRST_COMPLETED)
        if self._ready.done():
            return
        limit = self._server.startup_timeout
        late = f"did not start within {limit:g} s. Run it by hand to see why, or raise `startup_timeout_sec`"
        if isinstance(self._peer, ServerProcess) and (words := self._peer.last_words()):
            late += f". So far it wrote:\n{words}"  # often a question, or a link to sign in at
        reason = self._task.result() if self._task.done() else late
        raise ConfigurationError(self._saying(reason), code="mcp_failed")

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        self._check_open()
        _check_encodable(arguments)
        # Not `call_tool`, which lists the tools again and fails on any odd one among them.
        request: Any = types.CallToolRequest(params=types.CallToolRequestParams(name=tool, arguments=dict(arguments)))
        call = asyncio.create_task(self._ready.result().send_request(request, types.CallToolResult))
        try:
            await asyncio.wait([call, self._task], timeout=self._server.timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
        if not call.done():
            self._check_open()
            late = f"did not answer within {self._server.timeout:g} s. The call may still take effect"
            raise ToolError(self._saying(late), code="timeout")
        if error := call.exception():
            raise await self._call_failure(error)
        return _plain(call.result())

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._ready.done():
                await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
        finally:
            if self._task.cancel():
                await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)

    def _check_open(self) -> None:
        if self._task.done():
            raise ToolsetClosedError(self._saying(self._task.result()))

    def _abort(self, error: Exception) -> None:
        """For a failure after which the SDK would go on waiting."""
        self._aborted_by = error
        self._task.cancel()

    async def _call_failure(self, error: BaseException) -> ToolError:
        if isinstance(self._peer, ServerProcess):
            has_ended = await self._peer.fate() is not None
        elif self._peer.forgot_the_session:
            return ToolsetClosedError(self._saying("no longer knows this session. Call again to start a new one"))
        else:
            await asyncio.wait([self._task], timeout=0.2)  # a broken transport says why only as it ends
            has_ended = False
        self._check_open()
        kind = ToolsetClosedError if has_ended or self._has_hung_up else ToolError
        return kind(self._saying(await self._explained(error)))

    async def _serve(self) -> str:
        """Hold the session open. Return why it ended."""
        reason = await self._run_session()
        is_starting = not self._ready.done() and not self._closing.is_set()
        if is_starting and isinstance(self._peer, Endpoint) and self._peer.refused_the_transport:
            self._peer.switch_transport()  # files often name no transport, or the wrong one
            other_reason = await self._run_session()
            if self._ready.done() or not self._peer.refused_the_transport:
                return other_reason
        return reason

    async def _run_session(self) -> str:
        client = types.Implementation(name="fabrica", version=__version__)
        reason = None
        self._aborted_by = None

        async def on_message(message: object) -> None:
            """SDK 1.x reports here a reply that it cannot read, such as a web page, and goes on waiting."""
            if isinstance(message, Exception) and self._server.url and not self._ready.done():
                self._abort(message)

        try:
            async with (
                self._peer.streams() as (incoming, outgoing),
                self._relayed(incoming) as relayed,
                ClientSession(relayed, outgoing, client_info=client, message_handler=on_message) as session,
            ):
                try:
                    if (await self._capabilities(session)).tools is not None:
                        await self._list_tools(session)
                except Exception as error:
                    reason = await self._explained(error)  # now, before closing ends the process
                else:
                    self._ready.set_result(session)
                    await self._closing.wait()
        except Exception as error:
            reason = reason or await self._explained(error)
        except asyncio.CancelledError:
            if self._aborted_by:
                reason = await self._explained(self._aborted_by)
        return reason or "is closed"

    async def _capabilities(self, session: ClientSession) -> types.ServerCapabilities:
        """Open the session with `initialize`, or else with the `server/discover` that replaced it in 2026-07-28.

        The specification suggests the other order. But a server built on an early Python SDK (1.6.0, 1.9.0) dies of a
        request that it does not know, while a new one refuses `initialize` and goes on.
        """
        try:
            return (await session.initialize()).capabilities
        except Exception as refusal:
            code = getattr(getattr(refusal, "error", None), "code", None)
            if code is None or (isinstance(self._peer, Endpoint) and self._peer.refused_any_request):
                raise
            if not IS_SDK_1:
                with suppress(Exception):  # the first refusal says more
                    return (await session.discover()).capabilities
            elif code == _UNSUPPORTED_VERSION:
                reason = "speaks only a newer protocol. Upgrade the SDK: pip install 'mcp>=2,<3'"
                raise FabricaError(reason, code="mcp_failed") from None
            raise

    async def _list_tools(self, session: ClientSession) -> None:
        page = _plain(await session.list_tools())
        cursors: set[str] = set()
        while cursor := page.get("nextCursor"):
            if cursor in cursors or max(len(cursors), len(self.tools)) >= MAX_TOOLS:
                raise FabricaError(f"lists its tools without end, or has over {MAX_TOOLS:,}", code="mcp_failed")
            cursors.add(cursor)
            page = _plain(await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor)))

    @asynccontextmanager
    async def _relayed(self, incoming: Any) -> AsyncIterator[Any]:
        """The server's messages without the lists of tools, of which the SDK refuses all for one odd tool."""
        to_session, relayed = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with to_session, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for each in incoming:
                    if not self._ready.done() and not isinstance(each, Exception):
                        self._take_tools(each.message)
                    await to_session.send(each)
                self._has_hung_up = self._ready.done()

        task = asyncio.create_task(relay())
        try:
            with to_session, relayed:
                yield relayed
        finally:
            task.cancel()

    def _take_tools(self, message: object) -> None:
        result = getattr(getattr(message, "root", message), "result", None)  # SDK 1.x wraps its messages
        if isinstance(result, dict) and isinstance(result.get("tools"), list):
            self.tools += result["tools"]
            result["tools"] = [_bare(tool) for tool in result["tools"] if _has_header_arguments(tool)]

    async def _explained(self, error: BaseException) -> str:
        """It never holds the URL, which may hold a key."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, FabricaError):
            return str(error) if error.code == "mcp_failed" else f"cannot be used: {error}"
        if fate := await self._peer.fate():
            return fate
        if isinstance(error, ValidationError):
            return f"sent a reply that breaks the protocol: {problems_in(error)}"
        detail = clip(str(error) or type(error).__name__, 2000)
        if self._server.url:
            detail = detail.replace(self._server.url, "its URL")
        return f"{'cannot be reached' if type(error).__module__.startswith('http') else 'failed'}: {detail}"

    def _saying(self, what: str) -> str:
        end = "" if "\n" in what or what.endswith(".") else "."
        return f"The MCP server `{self._name}` {what}{end}"


def _has_header_arguments(tool: Any) -> bool:
    """Whether some of its arguments must be repeated in HTTP headers, which the SDK does for the tools that it sees."""
    schema = tool.get("inputSchema") if isinstance(tool, dict) and isinstance(tool.get("name"), str) else None
    return isinstance(schema, dict) and isinstance(schema.get("properties"), dict) and "x-mcp-header" in repr(schema)


def _bare(tool: dict[str, Any]) -> dict[str, Any]:
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": tool["inputSchema"]["properties"]}}


def _check_encodable(arguments: Mapping[str, Any]) -> None:
    """Half an emoji would end the task that writes to the server, and with it every later call."""
    try:
        json.dumps(dict(arguments), ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        message = "Invalid arguments: a text holds half of a surrogate pair. Write the whole character."
        raise ToolError(message, code="invalid_arguments") from None


def _plain(result: Any) -> dict[str, Any]:
    """The fields have the protocol's names only as aliases."""
    return dict(result.model_dump(by_alias=True, mode="json"))
