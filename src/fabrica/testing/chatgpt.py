"""Sign in with ChatGPT on a loopback port: its issuer, and an API with that route's rules."""

import time
import uuid
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from fabrica.models.chatgpt.store import SignIn, SignInStore, Tokens
from fabrica.testing import chatgpt_rules
from fabrica.testing.backend import LoopbackBackend, Request
from fabrica.testing.issuer import SCOPES, Grant, LoopbackIssuer
from fabrica.testing.replies import Fault, Reply

_ISSUER = "/issuer"
_API = "/chatgpt/v1"


class LoopbackChatGPT(LoopbackBackend):
    """A `LoopbackBackend` that also stands in for Sign in with ChatGPT.

    Under `chatgpt_url` it wants a token from its `issuer`, and refuses what OpenAI documents as refused on that route.
    To test `fabrica login`, use `environment`, and fetch the link that it prints as a browser would.

    Example:
        with LoopbackChatGPT() as backend:
            os.environ.update(backend.sign_in(tmp_path))
            backend.script("pong")
            assert Agent().run_sync("ping").output == "pong"
    """

    def __enter__(self) -> Self:
        super().__enter__()
        self.issuer = LoopbackIssuer(self.origin + _ISSUER)
        self.chatgpt_url = self.origin + _API
        self.environment = {"FABRICA_CHATGPT_ISSUER": self.issuer.url, "FABRICA_CHATGPT_BASE_URL": self.chatgpt_url}
        return self

    def sign_in(self, data_home: Path, *, expired: bool = False, background: bool = False) -> dict[str, str]:
        """Write a sign-in under a scratch `data_home`, and return the environment that makes Fabrica use it here.

        Args:
            data_home: Stands for `XDG_DATA_HOME`.
            expired: The access token must be refreshed before its first use.
            background: The user has consented to background use.
        """
        grant = Grant(self.issuer.register(), SCOPES)
        self.issuer.issue_tokens(grant)
        if expired:
            grant.expires_at = time.time() - 60
        sign_in = SignIn(
            issuer=self.issuer.url,
            host_id=uuid.uuid4().urn,
            client_id=grant.client_id,
            subject="user-canary",
            email="user@example.com",
            tokens=Tokens(grant.access_token, grant.refresh_token, SCOPES, grant.expires_at, grant.earliest_refresh_at),
            background_consent_at=time.time() if background else None,
        )
        store = SignInStore(data_home / "fabrica" / "chatgpt")
        with store.locked():
            store.write(sign_in)
        return {**self.environment, "XDG_DATA_HOME": str(data_home), "FABRICA_PROVIDER": "chatgpt"}

    def answer(self, request: Request) -> Reply | Fault:
        """Serve the issuer and this route's API, and leave every other path to `LoopbackBackend`."""
        url = urlsplit(request.path)
        if url.path.startswith(f"{_ISSUER}/"):
            return self._answer_as_issuer(request, url.path.removeprefix(_ISSUER), url.query)
        if url.path.startswith(f"{_API}/"):
            return self._answer_as_api(request, url.path.removeprefix(_API))
        return super().answer(request)

    def handshake_refusal(self, request: Request) -> Fault | None:
        """On this route's API, a WebSocket needs a token from the issuer too."""
        refusal = super().handshake_refusal(request)
        if request.path.startswith(f"{_API}/"):
            return refusal or self._access_refusal(request, "/responses")
        return refusal

    def _access_refusal(self, request: Request, path: str) -> Fault | None:
        grant = self.issuer.grant_for(request.headers.get("authorization", "").removeprefix("Bearer "))
        return chatgpt_rules.access_refusal(grant, path, request.headers)

    def _answer_as_issuer(self, request: Request, path: str, query: str) -> Fault:
        if not request.body:
            return self.issuer.answer("GET", path, dict(parse_qsl(query)))
        if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            return Fault.http(415, {"error": "invalid_request", "error_description": "Send a form."})
        return self.issuer.answer("POST", path, dict(parse_qsl(request.body.decode())))

    def _answer_as_api(self, request: Request, path: str) -> Reply | Fault:
        refusal = self._access_refusal(request, path)
        if path != "/responses":
            return refusal or Fault.http(200, self._catalog())
        refusal = refusal or chatgpt_rules.size_refusal(request.headers)
        refusal = refusal or chatgpt_rules.body_refusal(request.json, self.account.models)
        if refusal is None:
            return super().answer(request)
        self.requests.append(request)
        if refusal.status == 400:
            self.refusals.append(refusal.body.decode())
        return refusal

    def _catalog(self) -> dict[str, Any]:
        """Here the order alone says which model is best."""
        entries = sorted(self.account.catalog()["models"], key=lambda entry: entry["priority"])
        return {"models": [{key: value for key, value in entry.items() if key != "priority"} for entry in entries]}
