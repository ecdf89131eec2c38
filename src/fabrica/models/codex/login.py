"""The Codex CLI's login. We only read it: a refresh token works once, so spending it is left to the CLI."""

import base64
import json
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from fabrica.core.errors import AuthenticationError, ConfigurationError, InputError
from fabrica.core.threads import finish_before_exit, in_thread
from fabrica.system import paths
from fabrica.system.files import read_bytes, read_text
from fabrica.system.routes import check_open_files
from fabrica.system.secret_paths import note_login_file

_STORE_SETTING = "cli_auth_credentials_store"
_EARLY_SECONDS = 30  # a token this close to its end would not outlast the request's way there
_LOCK_SECONDS = 120
_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    account_id: str | None = field(repr=False)
    residency: str | None
    plan: str | None
    expires_at: float | None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at < time.time() + _EARLY_SECONDS


class Login:
    def __init__(self, auth_file: str | os.PathLike[str] | None = None) -> None:
        self.home = paths.codex_home()
        self.file = Path(auth_file).expanduser() if auth_file else self.home / "auth.json"
        self._from_keyring: Credentials | None = None
        note_login_file(self.file)

    async def current(self) -> Credentials:
        """Credentials that have not expired, read afresh."""
        credentials = None
        with suppress(AuthenticationError):
            credentials = self._from_keyring or self._read_file()
        credentials = credentials or await in_thread(self.read)
        return await self.renew(credentials.token) if credentials.expired else credentials

    async def renew(self, stale_token: str) -> Credentials:
        """Credentials with another token, refreshed once however many runs and processes ask together."""
        return await in_thread(self._renew, stale_token, time.time_ns())

    def read(self) -> Credentials:
        """What is stored now, expired or not."""
        if not self.file.exists() and self._in_keyring():
            with _renewing(os.getpid()):
                return self._from_keyring or self._locked(None, time.time_ns())
        try:
            return self._read_file()
        except AuthenticationError as error:
            if error.code != "broken_login":
                raise
        time.sleep(0.05)  # older versions of Codex write the file in place
        return self._read_file()

    def _read_file(self) -> Credentials:
        try:
            return _parse_file(read_bytes(self.file, max_bytes=_MAX_FILE_BYTES), str(self.file))
        except InputError as error:
            check_open_files(error.__context__)
            if os.path.lexists(self.file):
                raise AuthenticationError(f"{error} Run `codex login`.", code="broken_login") from None
            raise AuthenticationError(
                f"The provider codex found no Codex login at {self.file}. Run `fabrica login` to use your ChatGPT "
                "plan through the provider chatgpt. Or run `codex login`, or try `--provider local`, which needs no "
                f'account. If Codex is signed in, set {_STORE_SETTING} = "file" in its config.toml.',
                code="not_logged_in",
            ) from None

    def _renew(self, stale_token: str, asked_at: int) -> Credentials:
        with _renewing(os.getpid()):
            stored = self._from_keyring or self.read()
            if stored.token != stale_token and not stored.expired:
                return stored
            if not self.is_codex_file():
                raise AuthenticationError(
                    f"The login in {self.file} has expired or was refused, and Codex refreshes only "
                    f"{self.home / 'auth.json'}. Replace the file, or unset FABRICA_CODEX_AUTH_FILE."
                )
            return self._locked(stored, asked_at)

    def _locked(self, stale: Credentials | None, asked_at: int) -> Credentials:
        from filelock import FileLock

        last_try = self.home / "fabrica-refresh.tried"
        keyring = self._in_keyring()
        try:
            with FileLock(self.home / "fabrica-refresh.lock", timeout=_LOCK_SECONDS):
                if keyring:
                    return finish_before_exit(self._ask_for_token, stale)
                assert stale
                # Whoever waited through another's attempt shares its outcome, a failure too.
                if self.read().token == stale.token and not (last_try.exists() and _time_in(last_try) > asked_at):
                    try:
                        finish_before_exit(self._ask_for_refresh, stale)
                    finally:
                        last_try.write_text(str(time.time_ns()))
                return _changed(self.read(), stale)
        except (OSError, ConfigurationError) as error:
            check_open_files(error)
            hint = f' Or set {_STORE_SETTING} = "file" in {self.home / "config.toml"}, and log in again.' * keyring
            need = (
                "is kept in the keyring, and Codex must read it" if keyring else "has expired, and Codex must renew it"
            )
            raise AuthenticationError(
                f"The login {need}. {str(error).rstrip('.')}. Then run `codex login`.{hint}"
            ) from None

    def _ask_for_refresh(self, stale: Credentials) -> None:
        from fabrica.system.app_server import AppServer

        # Codex refreshes an expired token unasked, so asking as well would do it twice. Its reply proves nothing.
        with AppServer(self.home) as codex, suppress(ConfigurationError):
            codex.call("account/read", {"refreshToken": not stale.expired})

    def _ask_for_token(self, stale: Credentials | None) -> Credentials:
        from fabrica.system.app_server import AppServer

        with AppServer(self.home) as codex:
            for refresh in (False, True):
                status = codex.call("getAuthStatus", {"includeToken": True, "refreshToken": refresh}) or {}
                token = str(status.get("authToken") or "")
                if not token or status.get("authMethod") == "apikey":
                    raise ConfigurationError("It found no ChatGPT login there")
                if stale is None or token != stale.token:
                    break
        self._from_keyring = _credentials(token, None)
        return _changed(self._from_keyring, stale) if stale else self._from_keyring

    def is_codex_file(self) -> bool:
        return os.path.realpath(self.file) == os.path.join(os.path.realpath(self.home), "auth.json") or (
            self.file == self.home / "auth.json"
        )

    def _in_keyring(self) -> bool:
        with suppress(InputError):  # searched, not parsed: Codex reads a newer TOML than Python does
            config = read_text(self.home / "config.toml", max_bytes=16 * _MAX_FILE_BYTES)
            setting = re.search(rf"""(?m)^\s*["']?{_STORE_SETTING}["']?\s*=\s*["'](keyring|auto)["']""", config)
            return bool(setting) and self.is_codex_file()
        return False


@cache
def _renewing(process_id: int) -> threading.RLock:
    """Reentrant, since a renewal may have to read the keyring. By process, since a fork may copy a held lock."""
    return threading.RLock()


def _time_in(path: Path) -> int:
    text = path.read_text()
    return int(text) if text.isdecimal() and int(text) <= time.time_ns() else 0


def _changed(credentials: Credentials, stale: Credentials) -> Credentials:
    if credentials.token == stale.token:
        raise AuthenticationError("The Codex login has expired, and Codex could not refresh it. Run `codex login`.")
    return credentials


@lru_cache(maxsize=1)
def _parse_file(data: bytes, name: str) -> Credentials:
    try:
        stored = json.loads(data)
        tokens = stored.get("tokens") or {}
        token = tokens.get("access_token")
    except (ValueError, AttributeError, RecursionError):
        raise AuthenticationError(f"{name} is damaged. Run `codex login`.", code="broken_login") from None
    if not isinstance(token, str) or not token:
        kind = "an API key" if stored.get("OPENAI_API_KEY") else "no token"
        raise AuthenticationError(
            f"{name} holds {kind}, not a ChatGPT login. Run `codex login` and sign in with ChatGPT. "
            "To use an API key, set FABRICA_API_KEY and pass `--provider responses`.",
            code="not_logged_in",
        )
    return _credentials(token, tokens.get("account_id"))


def _credentials(token: str, account_id: object) -> Credentials:
    claims: dict[str, Any] = {}
    with suppress(ValueError, IndexError, TypeError):  # a token that cannot be read may still be good
        claims = {**json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))}
        claims |= claims.get("https://api.openai.com/auth") or {}
    account, residency, plan = (
        value if isinstance(value, str) else None
        for value in (
            account_id or claims.get("chatgpt_account_id"),
            claims.get("chatgpt_compute_residency"),
            claims.get("chatgpt_plan_type"),
        )
    )
    expires_at = claims.get("exp") if isinstance(claims.get("exp"), int | float) else None
    return Credentials(token, account, None if residency == "no_constraint" else residency, plan, expires_at)
