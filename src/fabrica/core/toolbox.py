"""Tool dispatch. Whatever goes wrong with a call becomes its result, for the model to read."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from fabrica.core import threads
from fabrica.core.approval import ApprovalRequest, CallPaused, Decision, Kind, require_yes
from fabrica.core.approvers import Approval
from fabrica.core.callbacks import cancellable
from fabrica.core.documents import is_pdf_url
from fabrica.core.errors import InputError, ToolError
from fabrica.core.events import ToolExecutionResult
from fabrica.core.images import check_image_url
from fabrica.core.messages import ToolCallRequest, ToolCallResult
from fabrica.core.text import clip
from fabrica.core.tools import FilePart, ImagePart, RegisteredTool, TextPart, ToolOutput

MAX_RESULT_CHARS = 100_000
Work = Callable[[], Any]


class Outcome(NamedTuple):
    for_model: ToolCallResult
    for_caller: ToolExecutionResult


@dataclass(frozen=True)
class ToolRules:
    read_image: Callable[[str], str]  # from a path or a URL that a tool returned, to the URL to send
    read_file: Callable[[str, str], FilePart | TextPart]  # from a path and a name
    max_result_chars: int = MAX_RESULT_CHARS
    timeout: float | None = None
    concurrent: bool = False


@dataclass(frozen=True, kw_only=True)
class GatedTool(RegisteredTool):
    """A tool that works out what it would do, and has exactly that approved. `admit` returns the approved work."""

    admit: Callable[[ToolCallRequest, Approval], Awaitable[Work]]


@dataclass(frozen=True)
class Admitted:
    """A call that may run."""

    call: ToolCallRequest
    tool: RegisteredTool
    work: Work | None = None  # of a gated tool


running_call: ContextVar[Admitted | None] = ContextVar("running_call", default=None)


class Toolbox:
    def __init__(self, tools: Iterable[RegisteredTool], rules: ToolRules) -> None:
        self.rules = rules
        self.tools: dict[str, RegisteredTool] = {}
        for tool in tools:
            if self.tools.setdefault(name := tool.definition.name, tool) is not tool:
                raise InputError(f"Two tools are named {name}. Rename one.")
        self.definitions = tuple(tool.definition for tool in self.tools.values())

    def can_run(self, call: ToolCallRequest) -> bool:
        return call.tool_name in self.tools and not call.malformed

    def only_reads(self, call: ToolCallRequest) -> bool:
        return self.can_run(call) and self.tools[call.tool_name].read_only

    async def admit(self, call: ToolCallRequest, approval: Approval) -> Admitted | Outcome:
        """Put a call through the approval path. One that must not run has its outcome. Raises `CallPaused`."""
        try:
            return await cancellable(self._admit(call, approval))
        except CallPaused:
            raise
        except Exception as error:
            return self._failed(call, error, 0.0)

    async def execute(self, admitted: Admitted) -> Outcome:
        """Raises `CallPaused` if the tool is an agent, and one of its own calls waits for a person."""
        call = admitted.call
        started = time.perf_counter()
        token = running_call.set(admitted)
        try:
            output = ToolOutput.of(await cancellable(self._invoke(admitted.tool, call.arguments)))
            images = [await self._url(part.image_url) for part in output.parts if isinstance(part, ImagePart)]
            read = await self._with_files_read(output)
            text = clip(read.as_text(), self.rules.max_result_chars)
        except CallPaused:
            raise
        except (Exception, SystemExit) as error:
            return self._failed(call, error, time.perf_counter() - started)
        finally:
            running_call.reset(token)
        files = tuple(part for part in read.parts if isinstance(part, FilePart))
        milliseconds = (time.perf_counter() - started) * 1000
        return Outcome(
            ToolCallResult(call.call_id, call.tool_name, text, images=tuple(images), files=files),
            ToolExecutionResult(True, output, None, milliseconds, output.details),
        )

    async def run(self, call: ToolCallRequest) -> Outcome:
        """Admit and execute a call under a loop that is not ours, and so cannot pause."""
        try:
            admitted = await self.admit(call, Approval())
            return await self.execute(admitted) if isinstance(admitted, Admitted) else admitted
        except CallPaused:
            return self._failed(call, cannot_pause(), 0.0)

    async def _admit(self, call: ToolCallRequest, approval: Approval) -> Admitted:
        tool = self.tools.get(call.tool_name)
        if tool is None:
            known = ", ".join(self.tools) or "none"
            raise ToolError(f"Unknown tool {call.tool_name!r}. The tools are: {known}.", code="unknown_tool")
        if call.malformed:
            raise ToolError("Invalid arguments: they must be one JSON object.", code="invalid_arguments")
        work = None
        if isinstance(tool, GatedTool):
            work = await tool.admit(call, approval)
        else:
            kind: Kind = "read" if tool.read_only else "tool"
            await approval.ask(ApprovalRequest(call, kind, f"Call {call.tool_name}", is_granted=True))
        if tool.confirm:
            require_yes(Decision.of(await threads.call(tool.confirm, call.arguments)))
        return Admitted(call, tool, work)

    async def _invoke(self, tool: RegisteredTool, arguments: Mapping[str, Any]) -> object:
        try:
            async with asyncio.timeout(self.rules.timeout) as clock:
                return await threads.call(tool.handler, arguments)
        except TimeoutError:
            if not clock.expired():
                raise
            raise ToolError(f"The tool timed out after {self.rules.timeout:g} s.", code="timeout") from None

    async def _url(self, image: str) -> str:
        check_image_url(image)
        return await threads.in_thread(self.rules.read_image, image)

    async def _with_files_read(self, output: ToolOutput) -> ToolOutput:
        for at, part in enumerate(output.parts):
            if isinstance(part, FilePart) and not is_pdf_url(part.file_url):
                read = await threads.in_thread(self.rules.read_file, part.file_url, part.filename)
                output = ToolOutput([*output.parts[:at], read, *output.parts[at + 1 :]])
        return output

    def _failed(self, call: ToolCallRequest, error: BaseException, seconds: float) -> Outcome:
        details = None
        if isinstance(error, ToolError):
            status = error.code
            message = str(error)
            details = error.details
        else:
            status = "timeout" if isinstance(error, TimeoutError) else "tool_failure"
            message = f"{type(error).__name__}: {error}"
            logging.getLogger("fabrica").warning("The call of %s raised %s", call.tool_name, message, exc_info=error)
        text = clip(f"Error: {message}", self.rules.max_result_chars)
        return Outcome(
            ToolCallResult(call.call_id, call.tool_name, text, status),
            ToolExecutionResult(False, None, message, seconds * 1000, details),
        )


def cannot_pause() -> ToolError:
    return ToolError("The call needs a person's approval, and nothing here can wait for one.", code="denied")
