"""Changing the transcript so that a request can pass: making room in it, and leaving out what was refused."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fabrica.core.context import RunContext
from fabrica.core.errors import ContentError, FabricaError, ModelError
from fabrica.core.messages import BRIEFING, Item, Message, TextMessage
from fabrica.core.ports import Model, ModelRequest, ModelResponse
from fabrica.core.tools import ToolDefinition
from fabrica.engine import refusals
from fabrica.engine.compaction import Cut
from fabrica.engine.sizes import estimated_tokens
from fabrica.engine.strategy import runtime_note
from fabrica.engine.transcript import Transcript

if TYPE_CHECKING:
    from fabrica.core.errors import PartialResponse

SUMMARY_INSTRUCTIONS = (
    "Summarise the agent's work so far, so that it can go on without these turns. Keep the goals, decisions, "
    "findings, names, numbers and paths; say what has been done and must not be repeated, and what remains. Be brief."
)
_SUMMARY_TOOL = ToolDefinition(
    "hand_in_summary",
    "Takes the summary that you were asked for.",
    {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]},
)
_NEARLY_FULL = 0.85  # of the context window
_MAX_COMPACTIONS = 4  # after failures; each halves the transcript
_MIN_RECORD_CHARS = 800
_TOO_LONG = "context_length_exceeded"
logger = logging.getLogger("fabrica")


class Recovery:
    """For one `request` to `model`, which also writes the summaries."""

    def __init__(
        self,
        model: Model,
        request: ModelRequest,
        rule_tools: Sequence[str],
        prompt: Sequence[Message],
        transcript: Transcript,
        context: RunContext[Any],
    ) -> None:
        self._model = model
        self._request = request
        self._rule_tools = rule_tools
        self._prompt = prompt
        self._transcript = transcript
        self._context = context
        self._compactions = 0

    async def make_room(self, compact_at: int | None) -> None:
        """Before the request: compact if the context is nearly full, and not just with instructions and tools."""
        window = self._model.context_window
        if self._transcript.tokens <= window * _NEARLY_FULL and not self._steps_exceed(compact_at):
            return
        estimate = estimated_tokens(self._transcript.items)
        is_worth_it = estimate > min(window / 10, compact_at or window)
        if is_worth_it and not refusals.for_long_input(self._transcript.items, self._prompt, window):
            await self.compact(estimate * window // 2 // self._transcript.tokens)
            self._context.check_budget(0)  # the summary has been paid for

    def _steps_exceed(self, limit: int | None) -> bool:
        """Whether the model's steps and their results are over `limit`. Messages do not count, since they would stay.

        A summary that is neither cached nor whole waits until there is no other way.
        """
        if limit is None or self._transcript.tokens <= limit or not self._can_extend(self._transcript.items):
            return False
        return estimated_tokens([item for item in self._transcript.items if not isinstance(item, Message)]) > limit

    async def recover(self, error: FabricaError) -> None:
        """After the request has failed. Raises unless another attempt may now pass."""
        items = self._transcript.items
        estimate = estimated_tokens(items)
        if error.code == _TOO_LONG:
            remedy = refusals.for_long_input(items, self._prompt, self._model.context_window)
        elif not isinstance(error, ContentError):
            raise error
        elif error.code == ContentError.code:
            remedy = refusals.for_rejected_request(items, self._prompt)
        else:
            remedy = refusals.for_policy_refusal(items)
        if remedy is None and _may_be_too_long(error):
            self._compactions += 1
            if self._compactions <= _MAX_COMPACTIONS and await self.compact(estimate // 2):
                return
            remedy = refusals.for_long_input(items, self._prompt, estimate // 4)
        if remedy is None:
            raise error
        await self._leave_out(remedy, error)

    async def compact(self, room: int) -> bool:
        """Cut the transcript to at most about `room` tokens, and return whether it is now shorter."""
        cut = Cut.of(self._transcript.items, self._prompt, room, self._rule_tools)
        items = cut.joined(await self._summary(cut) if cut.needs_summary else None)
        before = estimated_tokens(self._transcript.items)
        after = estimated_tokens(items)
        if after >= before:
            return False
        await self._transcript.replace(items)
        logger.info("Compacted the conversation from about %s to %s tokens.", f"{before:,}", f"{after:,}")
        return True

    async def _summary(self, cut: Cut) -> str:
        summary = ""
        if self._can_extend(cut.old):
            try:
                summary = await self._cached_summary(cut.old)
            except ModelError as error:
                if not _may_be_too_long(error):
                    raise
        return summary or await self._summary_of_record(cut.record())

    def _can_extend(self, items: Sequence[Item]) -> bool:
        """Whether the cache can serve a summary. A typed run needs a model that takes a new tool on the way."""
        return self._request.output_schema is None or any(BRIEFING in item.memo for item in items)

    async def _cached_summary(self, old: Sequence[Item]) -> str:
        """Ask by extending the conversation. An output schema is part of what is cached, and binds text but no call."""
        settings = self._request.settings.copy()
        settings.pop("max_output_tokens", None)
        settings.pop("stop", None)
        request = replace(self._request, settings=settings)
        if request.output_schema is None:
            items = (*old, runtime_note(SUMMARY_INSTRUCTIONS))
            return (await self._ask(replace(request, items=items, tool_choice="none"))).text
        items = (*old, runtime_note(f"{SUMMARY_INSTRUCTIONS} Do nothing but call {_SUMMARY_TOOL.name} with it."))
        tools = (*request.tools, _SUMMARY_TOOL)
        response = await self._ask(replace(request, items=items, tools=tools, tool_choice="auto"))
        calls = [call for call in response.tool_calls if call.tool_name == _SUMMARY_TOOL.name]
        return "\n\n".join(str(call.arguments.get("summary") or "") for call in calls).strip()

    async def _summary_of_record(self, record: str, splits: int = 2) -> str:
        """Of the whole record if it fits, else of its halves. Past that it loses its middle, which bounds the cost."""
        request = ModelRequest(SUMMARY_INSTRUCTIONS, [TextMessage(record)], effort=self._request.effort)
        request = replace(request, session=self._request.session, project=self._request.project)
        try:
            return (await self._ask(request)).text
        except ModelError as error:
            if error.code != _TOO_LONG or len(record) < _MIN_RECORD_CHARS:
                raise
        half = len(record) // 2
        if splits == 0:
            return await self._summary_of_record(f"{record[: half // 2]}\n[…]\n{record[-half // 2 :]}", 0)
        first = await self._summary_of_record(record[:half], splits - 1)
        second = await self._summary_of_record(record[half:], splits - 1)
        return f"{first}\n\n{second}"

    async def _ask(self, request: ModelRequest) -> ModelResponse:
        try:
            response = await self._model.complete(request)
        except ModelError as error:
            await self.pay_for(error.partial)
            error.partial = None  # it has been counted, and is no part of the run's answer
            raise
        await self.pay_for(response)
        return response

    async def pay_for(self, response: "PartialResponse | None") -> None:
        """Count a response that the transcript does not keep: a summary, a draft, or one that was cut off."""
        if response:
            self._context.spend(response.model, response.usage)
            await self._transcript.add([], response.usage)

    async def _leave_out(self, remedy: refusals.Remedy, error: FabricaError) -> None:
        await self._transcript.replace(remedy.items)
        message = f"{error} From now on {remedy.what} is left out of this conversation."
        if remedy.in_prompt:
            raise ContentError(message, code=error.code) from error
        logger.warning("%s", message)


def _may_be_too_long(error: FabricaError) -> bool:
    return error.code == _TOO_LONG or (isinstance(error, ContentError) and error.code == ContentError.code)
