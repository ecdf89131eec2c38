"""An account: where a remote model's requests go, and on whose behalf."""

import json
import logging
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.ports import ModelRequest
from fabrica.core.usage import Quota
from fabrica.core.version import __version__
from fabrica.models.catalog import ModelInfo
from fabrica.models.failures import http_failure, is_page

Headers = Mapping[str, str]
BASE_HEADERS = {"content-type": "application/json", "user-agent": f"fabrica/{__version__}"}
_MAX_DOCUMENT_BYTES = 16 * 2**20


class Account(ABC):
    """A provider's URL, its credentials and their renewal, its catalogue and its quota.

    An account knows nothing of request bodies (see `Dialect`), and never decides when to try again (see `RetryPolicy`).
    """

    base_url: str
    timeout = 30.0  # seconds of silence that `get` allows
    takes_zstd = False  # whether request bodies may be compressed
    max_plain_bytes = math.inf  # a larger body is refused unless it is compressed
    socket_takes_stream = False  # whether a WebSocket frame keeps the body's `stream`

    @abstractmethod
    async def headers(self, conversation_id: str | None) -> dict[str, str]:
        """The credentials, and the provider's other headers, for one attempt. Names are in lower case."""

    @abstractmethod
    async def models(self) -> list[ModelInfo]:
        """The models that this account may use."""

    @abstractmethod
    async def replace_model(self, refused: str, error: ModelError) -> str:
        """The model to try instead of one that the provider refused. If there is none, raise and name the choices."""

    def socket_headers(self, conversation_id: str | None) -> dict[str, str]:
        """What the handshake of a WebSocket needs beside `headers`."""
        return {}

    async def renew(self, refused_headers: Headers) -> bool:
        """After a 401, get other credentials. Returns whether it did. It is called at most once a request."""
        return False

    async def quota(self) -> Quota | None:
        """How much of the subscription is used. None if the provider does not say."""
        return None

    def plan_notice(self) -> str | None:
        """What the provider's terms have an app show while it uses this account, in place of a quota."""
        return None

    async def with_defaults(self, request: ModelRequest, model: str) -> ModelRequest:
        """`request`, with what this provider would have a client send where the user has chosen nothing."""
        return request

    def explain(self, error: ModelError) -> ModelError:
        """A final failure as the user should read it, with the fix that is particular to this provider."""
        return error

    def url(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/')}/{path}{mark}{query}"

    async def get(self, path: str) -> dict[str, Any]:
        """The JSON object at `path` under the base URL."""
        try:
            return await self._get(path, may_renew=True)
        except ModelError as error:
            raise error.with_traceback(None) from None  # the frames below hold the credentials

    async def _get(self, path: str, *, may_renew: bool) -> dict[str, Any]:
        from fabrica.system import http

        headers = {**BASE_HEADERS, "accept": "application/json", **await self.headers(None)}
        async with await http.request("GET", self.url(path), headers, idle_timeout=self.timeout) as reply:
            body = await reply.read_all(_MAX_DOCUMENT_BYTES)
        if reply.status == 200:
            with suppress(ValueError, TypeError, RecursionError):
                return {**json.loads(body)}
            if not is_page(body):
                raise ModelError(f"The reply to {path} is not JSON. Check the base URL.", code="invalid_response")
        error = self.redact(http_failure(reply.status, reply.headers, body), headers)
        if error.code == "authentication_failed" and may_renew and await self.renew(headers):
            return await self._get(path, may_renew=False)
        raise self.explain(error)

    def redact(self, error: ModelError, headers: Headers) -> ModelError:
        """Servers echo credentials in error messages, whole or in part."""
        message = re.sub(r"eyJ[\w-]{8,}(\.[\w-]*){0,2}", "[redacted]", str(error))
        token = headers.get("authorization", "").removeprefix("Bearer ")
        account_id = headers.get("chatgpt-account-id", "")
        for secret in (token, *token.split("."), account_id, *re.findall("=([^&]+)", self.base_url)):
            if len(secret) >= 6:
                message = message.replace(secret, "[redacted]")
                message = re.sub(rf"{re.escape(secret[:12])}[\w+/=-]*", "[redacted]", message)  # if it was cut short
        error.args = (message,)
        logging.getLogger("fabrica").debug("Attempt failed (%s): %s", error.code, message)
        return error.with_traceback(None)
