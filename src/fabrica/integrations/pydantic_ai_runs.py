"""The other direction: Pydantic AI, or code that speaks its messages, behind our Model port."""

from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import groupby

import pydantic_ai
from pydantic_ai import messages as pai

from fabrica.core import threads
from fabrica.core.errors import ModelError
from fabrica.core.messages import AssistantMessage, Item, TextMessage, ToolCallRequest, ToolCallResult
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse
from fabrica.core.usage import Usage
from fabrica.integrations.pydantic_ai import (
    FabricaModel,
    PydanticAICompletionRequest,
    PydanticAIToolAwareTurnRequest,
    calls_in,
)


class AgentRunModel(Model):
    """Answers a prompt with one run of a Pydantic AI agent on `model`."""

    def __init__(self, model: Model) -> None:
        self.name, self._model = model.name, model

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        pydantic_ai.BANNER_ENABLED = False  # it comes with a version check over the network
        agent = pydantic_ai.Agent(FabricaModel(self._model), instructions=request.instructions or None)
        try:
            result = await agent.run(_prompt_of(request))
        except pydantic_ai.ModelAPIError as error:
            raise error.__cause__ or error from None  # ours, with its stable code
        spent = result.usage
        reasoning = spent.details.get("reasoning_tokens", 0)
        usage = Usage(spent.input_tokens, spent.output_tokens, spent.cache_read_tokens, reasoning, spent.requests)
        yield ModelResponse((AssistantMessage(result.output),), self._model.name, usage)


class CompletionModel(Model):
    name = "completion"

    def __init__(self, complete: Callable[[PydanticAICompletionRequest], object], model_hint: str | None) -> None:
        self._complete, self._hint = complete, model_hint

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        messages = tuple(filter(None, [request.instructions, _prompt_of(request)]))
        text = await threads.call(
            self._complete, PydanticAICompletionRequest("\n\n".join(messages), self._hint, messages)
        )
        if not isinstance(text, str):
            raise ModelError(f"`complete` must return text, not {type(text).__name__}.", code="invalid_response")
        yield ModelResponse((AssistantMessage(text),), self.name)


class TurnRunnerModel(Model):
    name = "turn_runner"

    def __init__(self, run_turn: Callable[[PydanticAIToolAwareTurnRequest], object], model_hint: str | None) -> None:
        self._run_turn, self._hint = run_turn, model_hint

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        results = tuple(item for item in request.items if isinstance(item, ToolCallResult))
        turn = PydanticAIToolAwareTurnRequest(
            _prompt_of(request), self._hint, tuple(request.tools), results, tuple(_messages(request))
        )
        reply = await threads.call(self._run_turn, turn)
        if not isinstance(reply, pai.ModelResponse) or not (reply.text or reply.tool_calls):
            message = "`run_turn` must return a Pydantic AI ModelResponse with a TextPart or a ToolCallPart."
            raise ModelError(message, code="invalid_response")
        text = [AssistantMessage(reply.text)] if reply.text else []
        usage = Usage(reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cache_read_tokens, requests=1)
        yield ModelResponse((*text, *calls_in(reply)), reply.model_name or self.name, usage)


def _prompt_of(request: ModelRequest) -> str:
    return next(item.text for item in request.items if isinstance(item, TextMessage))


def _messages(request: ModelRequest) -> Iterator[pai.ModelMessage]:
    for is_reply, items in groupby(request.items, lambda item: isinstance(item, AssistantMessage | ToolCallRequest)):
        if is_reply:
            yield pai.ModelResponse([_response_part(item) for item in items])
        else:
            yield pai.ModelRequest([_request_part(item) for item in items], instructions=request.instructions or None)


def _response_part(item: Item) -> pai.ModelResponsePart:
    if isinstance(item, ToolCallRequest):
        return pai.ToolCallPart(item.tool_name, item.arguments_json, item.call_id)
    assert isinstance(item, AssistantMessage)
    return pai.TextPart(item.text)


def _request_part(item: Item) -> pai.ModelRequestPart:
    if isinstance(item, ToolCallResult):
        succeeded = item.status == "success"
        return pai.ToolReturnPart(
            item.tool_name, item.result_text, item.call_id, outcome="success" if succeeded else "failed"
        )
    assert isinstance(item, TextMessage)
    return pai.UserPromptPart(item.text)
