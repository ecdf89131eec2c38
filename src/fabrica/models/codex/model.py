"""A model on the user's own ChatGPT subscription."""

import os
from typing import Unpack

from fabrica.core.ports import ModelSettings
from fabrica.core.usage import Quota
from fabrica.models.codex.account import CodexAccount
from fabrica.models.dialects.responses import ResponsesDialect
from fabrica.models.subscription import SubscriptionModel
from fabrica.system.settings import Settings


class CodexModel(SubscriptionModel):
    """Your ChatGPT subscription, through the login that `codex login` made.

    Whatever you neither pass nor assign comes from the settings, which are read at the first request.

    Args:
        name: The model. If the account refuses the default one, one of about the same cost takes its place.
        base_url: The backend. The login goes only over HTTPS or to loopback.
        auth_file: The login. By default `auth.json` in `$CODEX_HOME`.
        reasoning_effort: For requests that name none, such as `"high"`. By default the one in the model's catalogue.
        context_window: In tokens. A history that nears it is compacted.
        idle_timeout: Seconds of silence after which an attempt is given up.
        max_retries: How many more attempts follow a failure that may pass. By default 5, and once a run has had an
            answer, an outage is waited out for five minutes.
        settings: Used instead of reading the environment and the configuration files.
        transport: `"http"` or `"websocket"`. By default conversations and runs with tools use the WebSocket.
        model_settings: The subscription takes `verbosity` and `parallel_tool_calls`. Any other gets one warning.

    Example:
        agent = Agent(model=CodexModel("gpt-6-luna", reasoning_effort="low"))
    """

    account: CodexAccount
    path = "codex/responses"

    def __init__(
        self,
        name: str | None = None,
        *,
        base_url: str | None = None,
        auth_file: str | os.PathLike[str] | None = None,
        reasoning_effort: str | None = None,
        context_window: int | None = None,
        idle_timeout: float | None = None,
        max_retries: int | None = None,
        settings: Settings | None = None,
        transport: str | None = None,
        **model_settings: Unpack[ModelSettings],
    ) -> None:
        super().__init__(
            CodexAccount(auth_file),
            ResponsesDialect("codex", always_reasons=True),
            settings,
            model_settings,
            name=name,
            base_url=base_url,
            reasoning_effort=reasoning_effort,
            context_window=context_window,
            idle_timeout=idle_timeout,
            max_retries=max_retries,
            transport=transport,
        )

    async def quota(self) -> Quota:
        """How much of each window of the subscription is used. Asking spends none of it."""
        self.prepare()
        return await self.account.quota()
