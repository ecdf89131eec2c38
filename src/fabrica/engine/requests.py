"""One step's request to a model, streamed as the run's events."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import count
from typing import Any

from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, ModelError
from fabrica.core.events import Event, RetryEvent, TextDeltaEvent, ToolEvent, ToolExecutionResult
from fabrica.core.messages import AssistantMessage, Message, WebSearchCall
from fabrica.core.ports import ModelRequest, ModelResponse, Retry, TextDelta
from fabrica.core.usage import Quota
from fabrica.engine.outbox import Outbox
from fabrica.engine.participant import Participant
from fabrica.engine.recovery import Recovery
from fabrica.engine.strategy import Turn
from fabrica.engine.transcript import Transcript


class Requester:
    def __init__(
        self, prompt: Sequence[Message], transcript: Transcript, context: RunContext[Any], outbox: Outbox
    ) -> None:
        self._prompt = prompt
        self._transcript = transcript
        self._context = context
        self._outbox = outbox

    async def ask(
        self, agent: Participant, turn: Turn, judge: Callable[[ModelResponse], Awaitable[None]]
    ) -> AsyncGenerator[Event, None]:
        """Stream the request's events, and give its response to `judge`. A model retries by itself; this recovers."""
        recovery = self.recovery(agent, turn)
        await recovery.make_room(agent.compact_at)
        for attempt in count(1):
            await self._transcript.add(self._transcript.unsaid(self._context.inbox.notes))  # also after a compaction
            relay = _Relay(turn, self._outbox)
            try:
                async with aclosing(turn.model.stream(self._request(agent, turn))) as stream:
                    async for news in stream:
                        if isinstance(news, ModelResponse):
                            response = news
                            break
                        if isinstance(news, Retry) and news.error.partial:
                            await recovery.pay_for(news.error.partial)
                            self._context.check_budget(0)
                        for event in relay.events_for(news):
                            yield event
                    else:
                        raise ModelError(f"The model {turn.model.name} ended its stream without a response.")
                break
            except FabricaError as error:
                if isinstance(error, ModelError) and error.partial:
                    await recovery.pay_for(error.partial)
                    await self._keep_unfinished(error.partial.text)
                await recovery.recover(error)
                yield relay.retry_event(attempt, 0.0, error)
            except Exception as error:  # from a model of the caller's own
                logging.getLogger("fabrica").debug("The model raised", exc_info=True)
                raise ModelError(f"The model raised {type(error).__name__}: {error}") from error
            except (asyncio.CancelledError, GeneratorExit):
                with suppress(FabricaError):
                    await self._keep_unfinished("".join(relay.unfinished))
                raise
        await judge(response)  # first, so that the response is written down even if the consumer stops reading
        for event in relay.rest_of(response):
            yield event

    def recovery(self, agent: Participant, turn: Turn) -> Recovery:
        rule_tools = [name for name, tool in agent.toolbox.tools.items() if tool.keep_results]
        request = self._request(agent, turn)
        return Recovery(turn.model, request, rule_tools, self._prompt, self._transcript, self._context)

    def _request(self, agent: Participant, turn: Turn) -> ModelRequest:
        return ModelRequest(
            turn.instructions,
            tuple(self._transcript.items),
            agent.toolbox.definitions,
            turn.tool_choice,
            turn.output_schema,
            agent.effort,
            self._transcript.conversation_id,
            agent.web_search,
            agent.settings,
            self._context.nearest_session(),
            project=self._context.project,
        )

    async def _keep_unfinished(self, text: str) -> None:
        """Save the text of an interrupted response. As commentary, a resumed run does not take it for the answer."""
        if text.strip():
            await self._transcript.add([AssistantMessage(text, phase="commentary")])


class _Relay:
    """Turns what a model streams into the run's events."""

    def __init__(self, turn: Turn, outbox: Outbox) -> None:
        self._turn = turn
        self._outbox = outbox
        self._searches: list[WebSearchCall] = []  # those that have been shown
        self._start_text()

    def events_for(self, news: TextDelta | WebSearchCall | Retry | Quota) -> Sequence[Event]:
        if isinstance(news, TextDelta):
            return self._text(news.text) if self._turn.streams_text else ()
        if isinstance(news, WebSearchCall):
            return self._search(news)
        if isinstance(news, Retry):
            self._start_text()
            return [self.retry_event(news.attempt, news.delay, news.error)]
        self._outbox.quota = news
        return ()

    def retry_event(self, attempt: int, delay: float, error: FabricaError) -> RetryEvent:
        step = self._outbox.step
        return RetryEvent(step=step, attempt=attempt, delay=delay, error_code=error.code, message=str(error))

    def _start_text(self) -> None:
        self.unfinished: list[str] = []  # the text that was streamed, until a response holds it
        self._partial = self._turn.partial_output() if self._turn.partial_output else None

    def _text(self, text: str) -> Sequence[Event]:
        self.unfinished.append(text)
        delta = TextDeltaEvent(step=self._outbox.step, text=text)
        if self._partial and (so_far := self._partial.feed(text, delta.step)):
            return delta, so_far
        return (delta,)

    def rest_of(self, response: ModelResponse) -> Iterator[Event]:
        """What the response holds that was not streamed."""
        for item in response.items:
            if isinstance(item, WebSearchCall) and item not in self._searches:
                yield from self._search(item)
        if self._turn.streams_text and not self.unfinished and response.text:
            yield TextDeltaEvent(step=self._outbox.step, text=response.text)
        if self._partial and (whole := self._partial.finish(response.text, self._outbox.step)):
            yield whole

    def _search(self, search: WebSearchCall) -> list[ToolEvent]:
        self._searches.append(search)
        return search_events(search, self._outbox.step)


def search_events(search: WebSearchCall, step: int) -> list[ToolEvent]:
    """The provider's own search, shown as any other call is."""
    result = ToolExecutionResult(not search.failed, error="The search failed." if search.failed else None)
    call: dict[str, Any] = {"step": step, "tool_name": "web_search", "call_id": search.id, "arguments": search.action}
    return [ToolEvent(phase="start", **call), ToolEvent(phase="finish", result=result, **call)]
