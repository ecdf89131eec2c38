"""What every adapter asks of a model: one answer, whole or as text that never has to be taken back."""

import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from fabrica.core.errors import InputError, ModelError
from fabrica.core.messages import AssistantMessage, Reasoning, ToolCallRequest
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, Retry, TextDelta
from fabrica.core.records import to_json
from fabrica.core.schema import StrictSchema, parse_json
from fabrica.core.threads import in_thread
from fabrica.core.usage import Usage
from fabrica.integrations.memo import encode_memo
from fabrica.integrations.prompt import Prompt
from fabrica.models.providers import load_model
from fabrica.system.images import has_images, with_images_read

_loading = threading.Lock()


@dataclass(frozen=True)
class Answer:
    """A model's response, and its text as the framework asked for it: cut at a stop word, or fitted to a schema."""

    text: str
    response: ModelResponse
    is_cut_off: bool = False

    @classmethod
    def cut_off(cls, text: str, model: str, usage: Usage) -> Self:
        return cls(text, ModelResponse((AssistantMessage(text),), model, usage), is_cut_off=True)

    @property
    def has_hidden_items(self) -> bool:
        """Whether the next request would lack something without the memo."""
        return any(
            item.phase == "commentary" if isinstance(item, AssistantMessage) else not isinstance(item, ToolCallRequest)
            for item in self.response.items
        )

    @property
    def memo(self) -> str:
        return encode_memo(self.response)

    @property
    def reasoning(self) -> str:
        return "\n\n".join(text for item in self.response.items if isinstance(item, Reasoning) for text in item.summary)


def overflow_as(exception: Callable[[str], Exception]) -> Callable[[ModelError], Exception | None]:
    """A `translate` for a framework that acts only on a full context."""
    return lambda error: exception(str(error)) if error.code == "context_length_exceeded" else None


class Bridge:
    """The model behind an adapter, loaded at its first use.

    `translate` gives the framework's own exception for a failure, if it has one that it acts on.
    """

    def __init__(
        self, model: Model | str | None, translate: Callable[[ModelError], Exception | None] = lambda _: None
    ) -> None:
        if not isinstance(model, Model | str | None):
            raise InputError(f"`model` must be a Fabrica model, a model's name or None, not {type(model).__name__}.")
        self._model = model
        self._translate = translate

    def __deepcopy__(self, _: object) -> Self:
        return self  # frameworks copy their agents, and a model may hold locks or weights

    @property
    def name(self) -> str:
        """Reads no settings, so it is `default` until an unnamed model is first used."""
        return self._model.name if isinstance(self._model, Model) else self._model or "default"

    @property
    def model(self) -> Model:
        with _loading:
            self._model = model = load_model(self._model)
        return model

    async def answer(self, prompt: Prompt) -> Answer:
        strict = None if prompt.output_schema is None else StrictSchema(prompt.output_schema)
        try:
            response = await self._model_for(prompt).complete(await _request(prompt, strict.schema if strict else None))
        except ModelError as error:
            self._raise_translated(error)
            raise
        text = response.text
        if strict:
            with suppress(InputError):  # the framework reports, or repairs, what is not JSON
                text = to_json(parse_json(text, strict))
        for word in filter(None, prompt.stop):  # the backend has no such parameter
            text = text.partition(word)[0]
        return Answer(text, response)

    async def stream(self, prompt: Prompt, *, live: bool = True) -> AsyncGenerator[str | Answer, None]:
        """Pieces of text that add up to the answer's, and then the answer."""
        if not live or prompt.stop or prompt.output_schema is not None:  # the last two rewrite the text
            answer = await self.answer(prompt)
            if answer.text:
                yield answer.text
            yield answer
            return
        try:
            async with aclosing(_steady(self._model_for(prompt).stream(await _request(prompt, None)))) as events:
                async for event in events:
                    yield event
        except ModelError as error:
            self._raise_translated(error)
            raise

    def _model_for(self, prompt: Prompt) -> Model:
        model = self.model
        if prompt.web_search and not model.can_search:
            raise InputError(f"The provider of {model.name} has no web search.", code="web_search_unavailable")
        return model

    def _raise_translated(self, error: ModelError) -> None:
        if translated := self._translate(error):
            raise translated from error


async def _request(prompt: Prompt, strict_schema: Mapping[str, Any] | None) -> ModelRequest:
    request = prompt.request(strict_schema)
    if not any(map(has_images, request.items)):
        return request
    return replace(request, items=await in_thread(tuple, map(with_images_read, request.items)))


async def _steady(events: AsyncGenerator[ModelEvent, None]) -> AsyncGenerator[str | Answer, None]:
    """A retry voids the text so far, which a framework cannot take back: it must say the same again, or fail."""
    shown: list[str] = []
    owed, at, streamed = "", 0, False  # what this attempt has to repeat, and how far it has come
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Retry):
                owed, at, streamed = "".join(shown), 0, False
                continue
            if isinstance(event, TextDelta) or (isinstance(event, ModelResponse) and not streamed):
                streamed, repeated = True, owed[at : at + len(event.text)]
                if not event.text.startswith(repeated):
                    raise _diverged()
                at += len(repeated)
                if fresh := event.text[len(repeated) :]:
                    shown.append(fresh)
                    yield fresh
            if isinstance(event, ModelResponse):
                if at < len(owed):
                    raise _diverged()
                yield Answer("".join(shown), event)
                return
    raise ModelError("The model ended its stream without a response.")


def _diverged() -> ModelError:
    return ModelError(
        "The model's stream broke off, and its next attempt began differently. Discard the text so far and ask "
        "again, or turn streaming off.",
        code="stream_diverged",
        retryable=True,
    )
