"""The Codex backend, reached with the Codex CLI's login."""

import os

from fabrica.core.errors import AuthenticationError, ModelError
from fabrica.core.usage import Quota
from fabrica.models.account import Headers
from fabrica.models.codex.login import Login
from fabrica.models.quota import quota_from_usage
from fabrica.models.subscription import SubscriptionAccount
from fabrica.system.settings import Settings


class CodexAccount(SubscriptionAccount):
    provider = "codex"
    base_url = Settings.codex_base_url
    catalog_path = "codex/models"
    takes_zstd = True
    socket_takes_stream = True

    def __init__(self, auth_file: str | os.PathLike[str] | None) -> None:
        super().__init__()
        self._auth_file = auth_file

    def configure(self, settings: Settings) -> None:
        vars(self).setdefault("base_url", settings.codex_base_url)
        self._login = Login(self._auth_file or settings.codex_auth_file)

    async def headers(self, conversation_id: str | None) -> dict[str, str]:
        credentials = await self._login.current()
        headers = {
            "authorization": f"Bearer {credentials.token}",
            "originator": "fabrica",
            "chatgpt-account-id": credentials.account_id,
            "x-openai-internal-codex-residency": credentials.residency,
            "session-id": conversation_id,  # this, more than the body's key, decides whether the prompt cache hits
            "thread-id": conversation_id,
        }
        return {name: value for name, value in headers.items() if value}

    def socket_headers(self, conversation_id: str | None) -> dict[str, str]:
        headers = {"openai-beta": "responses_websockets=2026-02-06"}
        if conversation_id:
            headers["x-client-request-id"] = conversation_id
        return headers

    async def renew(self, refused_headers: Headers) -> bool:
        await self._login.renew(refused_headers["authorization"].removeprefix("Bearer "))
        return True

    async def quota(self) -> Quota:
        return quota_from_usage(await self.get("wham/usage"))

    def explain(self, error: ModelError) -> ModelError:
        if error.code == "authentication_failed":
            return AuthenticationError("The backend refused the Codex login (HTTP 401). Run `codex login`.")
        return error
