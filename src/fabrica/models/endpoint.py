"""An OpenAI-compatible endpoint: a base URL and perhaps an API key."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fabrica.core.errors import AuthenticationError, ModelError
from fabrica.core.ports import ModelRequest
from fabrica.core.text import printable
from fabrica.models.remote import RemoteModel, base_headers
from fabrica.system.routes import parse_url
from fabrica.system.settings import Settings


class EndpointModel(RemoteModel):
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
        max_retries: int = Settings.max_retries,
    ) -> None:
        """`extra_body` is added to every request, for what only one server understands."""
        super().__init__(
            name,
            reasoning_effort=reasoning_effort,
            context_window=context_window or self.context_window,
            idle_timeout=idle_timeout,
            max_retries=max_retries,
        )
        parse_url(base_url)
        self.base_url, self._api_key, self._extra_body = base_url, api_key, dict(extra_body or {})

    async def available_models(self) -> list[str]:
        listed = (await self._get("models")).get("data")
        entries = listed if isinstance(listed, list) else []
        return sorted(printable(str(each["id"])) for each in entries if isinstance(each, dict) and "id" in each)

    async def _headers(self, conversation_id: str | None) -> dict[str, str]:
        return base_headers(self._api_key)

    async def _cure(
        self, failures: Sequence[ModelError], request: ModelRequest | None, name: str, headers: Mapping[str, str]
    ) -> bool:
        error = failures[-1]
        if isinstance(error, AuthenticationError):
            error.args = (f"{error} Check the API key (FABRICA_API_KEY, or `api_key=` in Python).",)
        elif error.code == "model_unavailable" and request:
            with suppress(ModelError):
                error.args = (f"{error} Available: {', '.join((await self.available_models())[:50]) or 'none'}.",)
        return False
