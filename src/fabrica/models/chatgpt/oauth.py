"""The requests that go to the issuer."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from fabrica.core.errors import AuthenticationError, ConfigurationError, ModelError
from fabrica.core.text import clip, printable
from fabrica.core.version import __version__
from fabrica.models.chatgpt.store import PLAN_SCOPE, Tokens
from fabrica.models.failures import http_failure, is_page, number
from fabrica.system.routes import parse_url

RESOURCE = "https://api.openai.com/v1"  # the name of what a token is for, whatever the base URL
SCOPE = f"openid profile email offline_access resource.invoke {PLAN_SCOPE}"
_DEAD_GRANT = {
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
}
_SECRET_FIELDS = ("code", "code_verifier", "refresh_token", "token", "client_id")
_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 2**20
_USUAL_LIFETIME = 3600


class GrantRefusedError(AuthenticationError):
    """The issuer refused a code or a refresh token."""


class GrantInDoubtError(GrantRefusedError):
    """A bare `invalid_grant`, which is also the answer to a refresh that comes too early."""


class Issuer:
    def __init__(self, url: str) -> None:
        address = parse_url(url, "FABRICA_CHATGPT_ISSUER")
        if address.scheme != "https" and not address.is_loopback:
            raise ConfigurationError("A sign-in goes only over HTTPS or to loopback. Correct FABRICA_CHATGPT_ISSUER.")
        self.url = url.rstrip("/")

    def authorize_url(self, parameters: Mapping[str, str]) -> str:
        fixed = {"response_type": "code", "scope": SCOPE, "resource": RESOURCE}
        return f"{self.url}/api/accounts/authorize?{urlencode({**fixed, **parameters})}"

    async def exchange(self, client_id: str, code: str, verifier: str, redirect_uri: str) -> tuple[Tokens, str]:
        """The tokens for an authorization code, and the ID token that says whose they are."""
        grant = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": redirect_uri,
        }
        reply = await self._request_tokens(client_id, grant)
        unstated = Tokens("", "", tuple(SCOPE.split()), 0, 0)
        return _tokens(reply, unstated), str(reply.get("id_token"))

    async def refresh(self, client_id: str, tokens: Tokens) -> Tokens:
        """Spend the refresh token. The caller must save its successor before it does anything else."""
        reply = await self._request_tokens(client_id, {"grant_type": "refresh_token", "refresh_token": tokens.refresh})
        return _tokens(reply, tokens)

    async def revoke(self, client_id: str, tokens: Tokens) -> None:
        form = {"client_id": client_id, "token": tokens.refresh, "token_type_hint": "refresh_token"}
        await self._call("/api/accounts/oauth/revoke", form)

    async def signing_keys(self) -> dict[str, Any]:
        return await self._call("/.well-known/jwks.json", {})

    async def _request_tokens(self, client_id: str, grant: Mapping[str, str]) -> dict[str, Any]:
        return await self._call("/api/accounts/oauth/token", {**grant, "client_id": client_id, "resource": RESOURCE})

    async def _call(self, path: str, form: Mapping[str, str]) -> dict[str, Any]:
        status, body = await _send(self.url + path, form)
        document: dict[str, Any] = {}
        with suppress(ValueError, TypeError, RecursionError):  # an empty body, or a page of HTML
            document = {**json.loads(body)}
        is_from_gateway = not document and (is_page(body) or status == 407 or 300 <= status < 400)
        if is_from_gateway and status < 500:
            raise http_failure(status, {}, body)
        if status != 200:
            raise _failure(status, document, form)
        return document


async def _send(url: str, form: Mapping[str, str]) -> tuple[int, bytes]:
    from fabrica.system import http

    headers = {"accept": "application/json", "user-agent": f"fabrica/{__version__}"}
    if form:
        headers["content-type"] = "application/x-www-form-urlencoded"
    method = "POST" if form else "GET"
    body = urlencode(form).encode()
    async with await http.request(method, url, headers, body, idle_timeout=_TIMEOUT_SECONDS) as reply:
        return reply.status, await reply.read_all(_MAX_REPLY_BYTES)


def _tokens(reply: Mapping[str, Any], previous: Tokens) -> Tokens:
    """A refresh token or a scope that the reply leaves out stays as it was."""
    access = reply.get("access_token")
    refresh = reply.get("refresh_token") or previous.refresh
    if not (access and refresh and isinstance(access, str) and isinstance(refresh, str)):
        message = "The sign-in service answered without tokens. Check FABRICA_CHATGPT_ISSUER and any proxy."
        raise ModelError(message, code="invalid_response")
    scope = reply.get("scope")
    lifetime = number(reply.get("expires_in"))
    return Tokens(
        access=access,
        refresh=refresh,
        scopes=tuple(scope.split()) if isinstance(scope, str) else previous.scopes,
        expires_at=time.time() + (_USUAL_LIFETIME if lifetime is None else lifetime),
        earliest_refresh_at=number(reply.get("earliest_refresh_at")) or 0,
    )


def _failure(status: int, document: Mapping[str, Any], form: Mapping[str, str]) -> ModelError:
    code = document.get("error")
    description = document.get("error_description")
    if isinstance(code, dict):  # the API's shape of an error, not OAuth's
        description = code.get("message")
        code = code.get("code")
    detail = ", ".join(str(part) for part in (f"HTTP {status}", code, description) if part)
    for name in _SECRET_FIELDS:
        if form.get(name):
            detail = detail.replace(form[name], "[redacted]")
    detail = clip(printable(detail), 300).rstrip(".")
    if status in (408, 429) or status >= 500:
        return ModelError(f"The sign-in service is not available ({detail}).", code="server_error", retryable=True)
    if code == "invalid_grant":
        return GrantInDoubtError(detail)
    if str(code) in _DEAD_GRANT:
        return GrantRefusedError(detail)
    return AuthenticationError(
        f"The sign-in service refused the request ({detail}). "
        "If it goes on, run `fabrica logout --forget-account`, then `fabrica login`."
    )
