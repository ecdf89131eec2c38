"""Using, renewing and revoking a stored sign-in.

The SDK's provider serves only to sign in. In a new process it knows neither when a token expires nor where to renew
it, and it would let two runs spend one refresh token.
"""

import logging
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from mcp.shared.auth import OAuthToken
from pydantic import ValidationError

from fabrica.core.errors import ConfigurationError, FabricaError
from fabrica.core.threads import finish_before_exit, in_thread
from fabrica.tools.mcp.http import address_of, httpx, route_to
from fabrica.tools.mcp.logins import Login, LoginStore

REQUEST_SECONDS = 30
_EARLY_SECONDS = 30


class StoredLogin(httpx.Auth):  # type: ignore[misc]
    """Adds the token to each request. It is renewed when it is due, or when the server refuses it."""

    def __init__(self, store: LoginStore) -> None:
        self._store = store
        self._login: Login | None = None

    async def async_auth_flow(self, request: Any) -> AsyncGenerator[Any, Any]:
        self._login = login = self._login or self._store.read()  # the user may sign in while a chat is open
        if not login:
            yield request
            return
        if not login.is_due:
            response = yield _with_token(request, login)
            if response.status_code != 401:
                return
        self._login = await in_thread(self._renewed, login)  # a thread outlives a cancel, and so saves what it gets
        if login.is_due or self._login != login:
            yield _with_token(request, self._login)

    def _renewed(self, stale: Login) -> Login:
        """`stale` itself if the sign-in has ended. The server's 401 then says so."""
        with self._store.locked():
            login = self._store.read()
            if login and login != stale and not login.is_due:  # another run was first
                return login
            if not login or not login.refresh_token:
                return stale
            return finish_before_exit(self._refresh_and_save, login) or stale

    def _refresh_and_save(self, login: Login) -> Login | None:
        token = _refresh(login)
        if token is None:
            return None
        renewed = replace(
            login,
            access_token=token.access_token,
            refresh_token=token.refresh_token or login.refresh_token,
            renew_at=renewal_time(token),
        )
        self._store.write(renewed)
        return renewed


def renewal_time(token: OAuthToken) -> float | None:
    if token.expires_in is None:
        return None
    return time.time() + token.expires_in - min(_EARLY_SECONDS, token.expires_in / 2)


def require_encryption(url: str) -> None:
    address = address_of(url)
    if address.scheme != "https" and not address.is_loopback:
        raise ConfigurationError(f"A sign-in needs HTTPS, and http://{address.authority} would show it to the network.")


def sign_out(url: str) -> bool:
    """Delete the tokens, and ask their issuer to revoke them. False if there were none."""
    store = LoginStore(url)
    if not store.file.exists():
        return False
    with store.locked():
        try:
            _revoke(store.read())
        except FabricaError as error:
            logging.getLogger("fabrica").warning("The tokens are deleted here, but were not revoked: %s", error)
        store.file.unlink(missing_ok=True)
    return True


def _with_token(request: Any, login: Login) -> Any:
    request.headers["Authorization"] = f"Bearer {login.access_token}"
    return request


def _refresh(login: Login) -> OAuthToken | None:
    form = {"grant_type": "refresh_token", "refresh_token": login.refresh_token, "resource": login.resource}
    response = _post(login.token_endpoint, form, login)
    if response.status_code in (400, 401, 403):
        return None
    try:
        return OAuthToken.model_validate_json(response.content)
    except ValidationError:
        raise FabricaError(f"The issuer answered HTTP {response.status_code}, with no token. Try again.") from None


def _revoke(login: Login | None) -> None:
    if not login or not login.revocation_endpoint:
        return
    # Servers built on the SDK want a `client_secret` field even from a client that has none.
    form = {"token": login.refresh_token or login.access_token, "client_secret": None if login.client_secret else ""}
    response = _post(login.revocation_endpoint, form, login)
    if not response.is_success:
        raise FabricaError(f"The issuer answered HTTP {response.status_code}.")


def _post(url: str, form: dict[str, str | None], login: Login) -> Any:
    require_encryption(url)
    form = {**form, "client_id": login.client_id}
    basic = None
    if login.client_secret and login.auth_method == "client_secret_basic":
        basic = (quote(login.client_id, safe=""), quote(login.client_secret, safe=""))
    elif login.client_secret:
        form["client_secret"] = login.client_secret
    fields = {name: value for name, value in form.items() if value is not None}
    try:
        with httpx.Client(**route_to(url), timeout=REQUEST_SECONDS) as client:
            return client.post(url, data=fields, auth=basic, headers={"Accept": "application/json"})
    except httpx.HTTPError as error:
        raise FabricaError(f"The issuer at {address_of(url).authority} cannot be reached: {error}") from None
