"""OpenAI's public API, reached with the sign-in that `fabrica login` made."""

from collections.abc import Mapping

from fabrica.core.errors import ModelError
from fabrica.models.chatgpt.login import ChatGPTLogin
from fabrica.models.chatgpt.terms import MANAGE_USAGE, plan_in_use
from fabrica.models.failures import with_advice
from fabrica.models.subscription import SubscriptionAccount
from fabrica.system.settings import Settings

_ADVICE = {
    "quota_exhausted": MANAGE_USAGE,
    "authentication_failed": "A fresh token was refused too. Run `fabrica login`.",
}


class ChatGPTAccount(SubscriptionAccount):
    provider = "chatgpt"
    base_url = Settings.chatgpt_base_url
    takes_zstd = True
    max_plain_bytes = 1_000_000  # about a MiB

    def configure(self, settings: Settings) -> None:
        vars(self).setdefault("base_url", settings.chatgpt_base_url)
        self._login = ChatGPTLogin(settings.chatgpt_issuer)

    async def headers(self, conversation_id: str | None) -> dict[str, str]:
        headers = {"authorization": f"Bearer {await self._login.access_token()}"}
        if conversation_id:
            headers["session-id"] = conversation_id  # this decides whether the prompt cache hits
        return headers

    async def renew(self, refused_headers: Mapping[str, str]) -> bool:
        await self._login.renew(refused_headers["authorization"].removeprefix("Bearer "))
        return True

    def plan_notice(self) -> str:
        sign_in, _ = self._login.read()
        return f"{plan_in_use(sign_in)}\n{MANAGE_USAGE}"

    def explain(self, error: ModelError) -> ModelError:
        if advice := _ADVICE.get(error.code):
            return with_advice(error, advice)
        return error
