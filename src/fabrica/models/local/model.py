"""The embedded model: fetched, loaded and served at its first request."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from fabrica.core.errors import ContentError, FabricaError, InputError, ModelError
from fabrica.core.messages import FileMessage, ImageMessage, Item, ToolCallRequest, ToolCallResult
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse, ModelSettings, TextDelta
from fabrica.core.threads import in_thread
from fabrica.models.endpoint import ChatModel, EndpointAccount
from fabrica.models.local.header import trained_window
from fabrica.models.local.hub import Repository
from fabrica.models.local.json_tools import JsonTools
from fabrica.models.local.server import Server, server_for
from fabrica.models.remote import checked_settings
from fabrica.system.extras import require_extra

DEFAULT_MODEL, _DEFAULT_MODEL_WINDOW = "HuggingFaceTB/SmolLM2-360M-Instruct", 8192
_USUAL_WINDOW = 16_384  # unless the user asks for more: the window's memory is taken when the model loads
_LOOP_CHARS, _LONGEST_LOOP = 1200, 300


class LocalModel(Model):
    """A model that runs on this machine, with no account and no server to start. It needs the extra `local`.

    Of a repository's GGUF files it takes Q4_K_M, else Q8_0, else Q4_0, else the smallest. Safetensors are converted to
    Q8_0 if they have the Llama architecture, a chat template and a byte-level tokenizer; others are refused before the
    download. Conversion is checked with SmolLM2 and a synthetic Llama 3, and GGUF repositories only against a loopback
    hub. A cached model is never updated: delete its folder under `models/` to fetch it again. To follow Fabrica's
    proxies and certificates, the first download replaces the HTTP client of `huggingface_hub` in your process.

    llama.cpp runs in a child process until your program exits, on a loopback port with a random key. The default model
    always picks the likeliest token, and the reasoning effort is ignored. A reply may fill a quarter of the window (at
    least 256 tokens), or `max_output_tokens`. A longer one, or one that only repeats itself, fails with `incomplete`.
    Tool calls are native if the chat template knows tools and there is no output schema. Otherwise each reply is one
    call or the answer, and is not streamed.

    Args:
        name: A GGUF file, or a Hugging Face repository with an optional quantization, as in `owner/model:Q8_0`.
            By default a small starter model. It is fetched and loaded at the first request.
        context_window: In tokens; 16,384 by default, and never more than the model was trained for.
        model_settings: Such as `temperature=0`, for requests that do not set them.

    Example:
        agent = Agent(model=LocalModel("~/models/qwen3-4b.gguf"))
    """

    def __init__(
        self,
        name: str | os.PathLike[str] | None = None,
        *,
        context_window: int | None = None,
        **model_settings: Unpack[ModelSettings],
    ) -> None:
        self.model_settings = checked_settings(model_settings)
        self.name = DEFAULT_MODEL if name is None else os.fspath(name)
        is_file = isinstance(name, os.PathLike) or (self.name.lower().endswith(".gguf") and ":" not in self.name)
        self._repository = None if is_file else Repository.named(self.name)
        self._trained_window: int | None = None
        self._wanted_window = _USUAL_WINDOW if context_window is None else context_window
        if self._wanted_window < 1:
            raise InputError("`context_window` must be a positive number of tokens.")
        self._wire: _Wire | None = None

    def __repr__(self) -> str:
        return f"LocalModel({self.name!r})"

    @property
    def context_window(self) -> int:
        """Never more than the model was trained for. Finding that out fetches no weights."""
        if self._trained_window is None:
            with suppress(FabricaError):  # the first request reports it
                self._trained_window = self._look_up_window()
        return min(self._wanted_window, self._trained_window or self._wanted_window)

    @context_window.setter
    def context_window(self, tokens: int) -> None:
        self._wanted_window, self._wire = tokens, None

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Answer one request. The first one fetches and loads the model."""
        if any(map(_holds_media, request.items)):
            raise ContentError("The provider local takes no images or PDFs. Use another provider.")
        request = replace(request, settings=self.model_settings | request.settings)
        if (wire := self._wire) is None or not wire.server.running:
            wire = self._wire = await in_thread(self._load)
        has_tools = request.tools or any(isinstance(item, ToolCallRequest) for item in request.items)
        # llama.cpp takes one grammar: for the template's tool calls or for a schema, not for both.
        if has_tools and (request.output_schema is not None or not await wire.has_tool_template()):
            yield await _call_or_answer(wire, request)
            return
        async with aclosing(wire.stream(request)) as events:
            async for event in events:
                yield event

    def _look_up_window(self) -> int | None:
        if self._repository is None:
            return trained_window(self._file())
        if cached := self._repository.cached():
            return trained_window(cached)
        return _DEFAULT_MODEL_WINDOW if self.name == DEFAULT_MODEL else self._repository.trained_window()

    def _file(self) -> Path:
        path = Path(os.path.expanduser(self.name))
        if not os.path.isfile(path):
            raise InputError(
                f"The local model {self.name!r} is neither a GGUF file nor a Hugging Face repository (owner/name).",
                code="invalid_model",
            )
        return path

    def _load(self) -> "_Wire":
        require_extra("local", "The provider local")
        path = self._repository.fetch() if self._repository else self._file()
        self._trained_window = trained_window(path)
        return _Wire(self.name, server_for(path, self.context_window), self.context_window)


def _holds_media(item: Item) -> bool:
    if isinstance(item, ToolCallResult):
        return bool(item.images or item.files)
    return isinstance(item, ImageMessage | FileMessage)


async def _call_or_answer(wire: Model, request: ModelRequest) -> ModelResponse:
    tools = JsonTools(request)
    response = tools.response(await wire.complete(tools.request))
    if not tools.is_stuck(response):
        return response
    answer = await _call_or_answer(wire, replace(request, tool_choice="none"))
    return replace(answer, usage=response.usage + answer.usage)


class _ServerAccount(EndpointAccount):
    async def headers(self, conversation_id: str | None) -> dict[str, str]:
        """llama.cpp may drop a connection that is used again right after a stream."""
        return await super().headers(conversation_id) | {"connection": "close"}


class _Wire(ChatModel):
    def __init__(self, name: str, server: Server, window: int) -> None:
        super().__init__(
            name,
            # The starter model is there to prove an installation, so it gives the same answer each time.
            extra_body={"max_tokens": max(256, window // 4)} | ({"temperature": 0} if name == DEFAULT_MODEL else {}),
            idle_timeout=3600,  # a long prompt on a CPU is silent for minutes
            max_retries=0,
        )
        self.account = _ServerAccount(server.url, server.key)  # llama.cpp serves the API at its root, beside `props`
        self.server = server
        self._has_tool_template: bool | None = None

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        tail = ""
        async with aclosing(super().stream(request)) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    tail = (tail + event.text)[-_LOOP_CHARS:]
                    if len(tail) == _LOOP_CHARS and tail[_LONGEST_LOOP:] in tail[:-1]:
                        message = "The model was stopped: it kept repeating itself. Reword, or use a larger model."
                        raise ModelError(message, code="incomplete")
                yield event

    async def has_tool_template(self) -> bool:
        if self._has_tool_template is None:
            abilities = (await self.account.get("props")).get("chat_template_caps") or {}
            self._has_tool_template = bool(abilities.get("supports_tools") and abilities.get("supports_tool_calls"))
        return self._has_tool_template
