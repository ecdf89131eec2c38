"""An access token that works, from the stored sign-in."""

import asyncio
import time
from concurrent.futures import CancelledError
from dataclasses import replace

from fabrica.core.errors import AuthenticationError
from fabrica.core.threads import finish_before_exit, in_thread, is_abandoned
from fabrica.models.chatgpt.oauth import GrantInDoubtError, GrantRefusedError, Issuer
from fabrica.models.chatgpt.store import SignIn, SignInStore, Tokens


class ChatGPTLogin:
    """Reads the file for every request, so that a refresh or a sign-out in another process holds at once."""

    def __init__(self, issuer_url: str) -> None:
        self.store = SignInStore()
        self.issuer = Issuer(issuer_url)
        self._in_doubt = ""  # an access token that has expired by our clock, but perhaps not by the issuer's

    def read(self) -> tuple[SignIn, Tokens]:
        """The sign-in and its tokens, expired or not. Raises unless they may use the plan."""
        stored = self.store.read()
        if stored is None or stored.tokens is None:
            raise AuthenticationError("You are not signed in with ChatGPT. Run `fabrica login`.", code="not_logged_in")
        if stored.issuer != self.issuer.url:
            raise AuthenticationError(
                f"You are signed in at {stored.issuer}, not at {self.issuer.url}. Correct FABRICA_CHATGPT_ISSUER, or "
                "run `fabrica logout`, then `fabrica login`.",
                code="not_logged_in",
            )
        if not stored.tokens.allow_plan_use:
            raise AuthenticationError(
                "You are signed in, but Fabrica may not use your ChatGPT plan. Run `fabrica login`, and allow it. In "
                "a workspace, an administrator may have to allow it first.",
                code="not_logged_in",
            )
        return stored, stored.tokens

    async def access_token(self) -> str:
        """The token to send. If the issuer finds it too early to renew, our clock is ahead, and the old one serves."""
        _, tokens = self.read()
        if not tokens.expired or tokens.access == self._in_doubt:
            return tokens.access
        try:
            return await in_thread(self._renew, tokens.access)
        except GrantInDoubtError:
            self._in_doubt = tokens.access
            return tokens.access

    async def renew(self, refused_token: str) -> str:
        """Another access token. However many runs and processes ask together, one refresh token is spent."""
        try:
            return await in_thread(self._renew, refused_token)
        except GrantInDoubtError as error:
            raise _ended(error) from None

    def _renew(self, stale_token: str) -> str:
        with self.store.locked():
            stored, tokens = self.read()
            if tokens.access != stale_token and time.time() < tokens.expires_at:
                return tokens.access
            if is_abandoned():
                raise CancelledError
            self.store.write(stored)  # a full or read-only disk must show before the refresh token is spent
            # A loop of its own has no idle connection, on which a request might be sent twice.
            finish_before_exit(asyncio.run, self._refresh(stored, tokens))
            _, renewed = self.read()
            return renewed.access

    async def _refresh(self, stored: SignIn, tokens: Tokens) -> None:
        try:
            renewed = await self.issuer.refresh(stored.client_id or "", tokens)
        except GrantInDoubtError:
            raise  # no clock of ours can tell a dead token from an early one, so the tokens stay
        except GrantRefusedError as error:
            self.store.write(replace(stored, tokens=None))
            raise _ended(error) from None
        self.store.write(replace(stored, tokens=renewed))


def _ended(error: GrantRefusedError) -> AuthenticationError:
    return AuthenticationError(f"Your ChatGPT sign-in has ended ({error}). Run `fabrica login`.")
