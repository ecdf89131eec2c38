"""What the engine needs from the outside: a model, tools that have a lifetime, and a journal."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypedDict

from fabrica.core.errors import ModelError
from fabrica.core.history import Bookmark
from fabrica.core.messages import AssistantMessage, Item, OutputItem, ToolCallRequest, WebSearchCall
from fabrica.core.tools import RegisteredTool, ToolDefinition, WebSearch
from fabrica.core.usage import Quota, Rate, Usage


class ModelSettings(TypedDict, total=False):
    """How a model samples and how much it writes. A provider that refuses a setting ignores it, with one warning.

    Agent(model_settings={"temperature": 0, "max_output_tokens": 500})
    """

    temperature: float
    top_p: float
    max_output_tokens: int
    stop: Sequence[str]
    seed: int
    presence_penalty: float
    frequency_penalty: float
    parallel_tool_calls: bool
    verbosity: Literal["low", "medium", "high"]


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """All that a model needs for one answer: standing `instructions`, the conversation's `items`, and how to reply."""

    instructions: str
    items: Sequence[Item]
    tools: Sequence[ToolDefinition] = ()
    tool_choice: str = "auto"  # or "none", "required", or the name of a tool
    output_schema: Mapping[str, Any] | None = None  # already strict: see `StrictSchema`
    effort: str | None = None
    conversation_id: str | None = None  # requests that share one share the backend's prompt cache
    web_search: WebSearch | None = None
    settings: ModelSettings = field(default_factory=lambda: ModelSettings())
    session: str | None = None  # the name of the saved session that it serves, for the ledger
    in_batch: bool = False  # one of many runs, which share connections and keep none of their own
    project: str | None = None  # the folder that it serves, for the ledger


@dataclass(slots=True)
class TextDelta:
    """A piece of the answer. Commentary is not streamed."""

    text: str


@dataclass(frozen=True, slots=True)
class Retry:
    """The attempt is void, with the text it streamed. The next one starts in `delay` seconds.

    If the attempt was paid for, `error.partial` has its usage, which the final response does not repeat.
    """

    attempt: int
    delay: float
    error: ModelError


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """A completed answer: the `items` that the model wrote, the name of the `model` that served, and its `usage`."""

    items: tuple[OutputItem, ...]
    model: str
    usage: Usage = field(default_factory=lambda: Usage(requests=1))
    end_turn: bool = True  # False: the model wants another request, although it called no tool

    @property
    def text(self) -> str:
        """The answer: the last message that is not commentary."""
        for item in reversed(self.items):
            if isinstance(item, AssistantMessage) and item.phase != "commentary":
                return item.text
        return ""

    @property
    def tool_calls(self) -> list[ToolCallRequest]:
        return [item for item in self.items if isinstance(item, ToolCallRequest)]


ModelEvent = TextDelta | WebSearchCall | Retry | Quota | ModelResponse  # a search may be streamed as it finishes


class Model(ABC):
    """What an agent asks. To write your own, give it a `name` and implement `stream`.

    class Echo(Model):
        name = "echo"

        async def stream(self, request):
            yield ModelResponse((AssistantMessage(request.items[-1].text),), self.name)
    """

    name: str
    context_window: int = 128_000  # tokens
    reasoning_effort: str | None = None  # for requests that name none
    can_search: bool = False  # whether it honours a request's `web_search`
    quota_refusal: str | None = None  # why no quota reserve can be kept on this model, if so
    rates: Mapping[str, Rate] = MappingProxyType({})  # by lower-case name, since another model may serve a request

    def prepare(self) -> None:  # noqa: B027
        """Read whatever construction may not, such as settings. After it, the attributes above are right."""

    async def connect(self) -> None:  # noqa: B027
        """Does nothing: the first request opens the connection."""

    @abstractmethod
    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Answer one request. The last event is the `ModelResponse`; a failure raises `ModelError`."""

    async def complete(self, request: ModelRequest) -> ModelResponse:
        """The response alone, for callers that do not stream. Its usage includes the attempts that were void."""
        void = Usage()
        async with aclosing(self.stream(request)) as events:
            async for event in events:
                if isinstance(event, Retry) and event.error.partial:
                    void += event.error.partial.usage
                if isinstance(event, ModelResponse):
                    return replace(event, usage=void + event.usage) if void.requests else event
        raise ModelError(f"The model {self.name} ended its stream without a response.")

    async def quota(self) -> Quota | None:
        """Ask how much of the subscription is used. None if the provider has no such thing."""
        return None

    def find_rate(self, name: str | None = None) -> Rate | None:
        """The rate of this model, or of the one called `name`. A dated snapshot costs what its model costs."""
        name = (name or self.name).lower()
        undated = re.sub(r"-\d{4}-\d\d-\d\d$", "", name)
        return self.rates.get(name) or self.rates.get(undated)

    def priced(self, response: ModelResponse) -> ModelResponse:
        """`response` with the credits of its usage, at the rate of the model that served it."""
        rate = self.find_rate(response.model)
        if rate is None:
            return response
        return replace(response, usage=replace(response.usage, credits=rate.credits(response.usage)))


class ModelWrapper(Model):
    """Stands in for a model, and changes only how it streams."""

    def __init__(self, model: Model) -> None:
        self.wrapped = model
        self.name = model.name
        self.context_window = model.context_window
        self.reasoning_effort = model.reasoning_effort
        self.can_search = model.can_search
        self.quota_refusal = model.quota_refusal
        self.rates = model.rates

    async def quota(self) -> Quota | None:
        return await self.wrapped.quota()


class Toolset(ABC):
    """Tools that exist only while something is open, such as an MCP server. Each run opens and closes it.

    class Database(Toolset):
        @asynccontextmanager
        async def open(self):
            async with connect() as connection:
                yield [function_tool(connection.query)]
    """

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[Sequence[RegisteredTool]]:
        """An async context manager that gives the tools, and cleans up when the run ends."""


class Journal(Protocol):
    """Where a run writes each thing down before it acts on it. A failure to write raises `FabricaError`."""

    conversation_id: str
    bookmark: Bookmark
    history: Sequence[Item]  # the transcript so far; a call that was in flight in a crash has an `interrupted` result

    async def append(self, items: Sequence[Item], usage: Usage | None = None) -> None:
        """Add items, all or none."""

    async def begin(self, call: ToolCallRequest) -> None:
        """Note that a call is about to take effect."""

    async def compact(self, items: Sequence[Item]) -> None:
        """Go on from `items` instead of the transcript so far. Those it kept are the very same objects."""

    async def mark(self, bookmark: Bookmark) -> None:
        """Note where the conversation now stands."""

    async def end(self, status: str) -> None:
        """Note how the run ended. Never raises."""
