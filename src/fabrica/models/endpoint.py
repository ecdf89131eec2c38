"""Any OpenAI-compatible endpoint: a base URL and perhaps an API key."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Unpack
from urllib.parse import urlsplit

from fabrica.core.errors import AuthenticationError, FabricaError, ModelError
from fabrica.core.ports import ModelEvent, ModelRequest, ModelSettings
from fabrica.core.text import printable
from fabrica.models.account import Account
from fabrica.models.catalog import ModelInfo, tables
from fabrica.models.dialects.base import Dialect
from fabrica.models.dialects.chat import ChatDialect
from fabrica.models.dialects.responses import ResponsesDialect
from fabrica.models.failures import with_advice
from fabrica.models.late_schema import stream_with_late_schema
from fabrica.models.remote import RemoteModel
from fabrica.system.routes import parse_url
from fabrica.system.settings import Settings, load_settings

_OLLAMA_PORT = 11434


class EndpointAccount(Account):
    def __init__(self, base_url: str, api_key: str | None) -> None:
        self.base_url = base_url.strip()  # as pasted, or read from a file
        self._api_key = api_key and api_key.strip()
        parse_url(self.base_url)

    async def headers(self, conversation_id: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {self._api_key}"} if self._api_key else {}

    async def models(self) -> list[ModelInfo]:
        entries = tables((await self.get("models")).get("data"))
        return [ModelInfo(name) for name in sorted(printable(str(each["id"])) for each in entries if "id" in each)]

    async def replace_model(self, refused: str, error: ModelError) -> str:
        with suppress(ModelError):
            names = [model.name for model in await self.models()]
            with_advice(error, f"Available: {', '.join(names[:50]) or 'none'}.")
        raise error

    def explain(self, error: ModelError) -> ModelError:
        if not isinstance(error, AuthenticationError):
            return error
        if urlsplit(self.base_url).username is not None:
            with_advice(error, "A user name and password in the base URL are never sent.")
        return with_advice(error, "Check the API key (FABRICA_API_KEY, or `api_key=` in Python).")


class EndpointModel(RemoteModel):
    settings: Settings | None = None  # for the rates and the ledger; by default they are read at the first request
    _dialect: Callable[..., Dialect]
    _prepared = False

    def __init__(
        self,
        name: str,
        *,
        base_url: str = "https://api.openai.com/v1",
        api_key: str | None = None,
        reasoning_effort: str | None = None,
        context_window: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        idle_timeout: float = Settings.idle_timeout,
        max_retries: int | None = None,
        transport: str | None = None,
        **model_settings: Unpack[ModelSettings],
    ) -> None:
        super().__init__(
            EndpointAccount(base_url, api_key),
            type(self)._dialect(extra_body=extra_body),
            model_settings,
            name=name,
            reasoning_effort=reasoning_effort,
            context_window=context_window or None,
            idle_timeout=idle_timeout,
            max_retries=max_retries,
            transport=transport,
        )

    def prepare(self) -> None:
        if not self._prepared:
            with suppress(FabricaError):  # this model can do without settings, which might have turned the ledger off
                self._set_up_billing(self.settings or load_settings())
            self._prepared = True
        super().prepare()

    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Answer one request. The last event is the `ModelResponse`; a failure raises `ModelError`."""
        may_call = request.tools and request.tool_choice != "none"
        if may_call and request.output_schema is not None and self._schema_may_block_tools:
            return stream_with_late_schema(super().stream, request)
        return super().stream(request)

    @property
    def _is_openai(self) -> bool:
        return f".{parse_url(self.base_url).host}".endswith(".api.openai.com")

    @property
    def _schema_may_block_tools(self) -> bool:
        return not self._is_openai

    async def available_models(self) -> list[str]:
        """The names of the server's models, in alphabetical order."""
        self.prepare()
        return [model.name for model in await self.account.models()]


class ResponsesModel(EndpointModel):
    """A model behind OpenAI's Responses API: OpenAI itself with an API key, or a compatible server.

    Of the settings, only `rates` and `ledger` apply. Nothing is read or sent until the first request.

    Args:
        name: The model, as the server calls it.
        base_url: The API's root, which usually ends in `/v1`.
        api_key: Sent as a bearer token.
        reasoning_effort: For requests that name none, such as `"low"` or `"high"`.
        context_window: In tokens; 128,000 by default. A history that nears it is compacted.
        extra_body: Added to every request, for what only one server understands. Its `tools` join the agent's.
        idle_timeout: Seconds of silence after which an attempt is given up.
        max_retries: How many more attempts follow a failure that may pass. By default 5, and once a run has had an
            answer, an outage is waited out for five minutes.
        transport: `"websocket"` sends only what is new in each request, if the server has one. By default POST.
        model_settings: Such as `temperature=0`, for requests that do not set them.

    Example:
        agent = Agent(model=ResponsesModel("gpt-6.2-sol", api_key=os.environ["OPENAI_API_KEY"]))
    """

    path = "responses"
    has_socket = True
    dialect: ResponsesDialect
    _dialect = partial(ResponsesDialect, "responses")

    def prepare(self) -> None:
        """Choose the form of the instructions, which depends on whether the server is OpenAI's own."""
        super().prepare()
        self.dialect.instructions_in_input = self._is_openai

    @property
    def _schema_may_block_tools(self) -> bool:
        address = parse_url(self.base_url)
        return address.port == _OLLAMA_PORT or "ollama" in address.host


class ChatModel(EndpointModel):
    """A model behind OpenAI's Chat Completions API, which Ollama, vLLM, llama.cpp and most other servers speak.

    It takes the same arguments as `ResponsesModel`.

    Example:
        agent = Agent(model=ChatModel("qwen3", base_url="http://localhost:11434/v1", context_window=32_000))
    """

    path = "chat/completions"
    _dialect = ChatDialect
