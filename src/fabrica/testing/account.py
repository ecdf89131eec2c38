"""A made-up ChatGPT account: its tokens, its models and its quota."""

import base64
import json
import os
import threading
import time
from typing import Any


class Account:
    id = "acct-canary"  # every credential holds the word "canary", so that a test can search output for leaks

    def __init__(self) -> None:
        self.models = ["gpt-6.2-sol", "gpt-6.1-sol", "gpt-6-luna", "gpt-5.6-sol", "gpt-5.6-terra"]  # best first
        self.used_percent = 12.0
        self.resets_at = time.time() + 3600
        self.refreshes: list[str] = []  # every refresh token that was presented
        self.access_tokens: set[str] = set()  # those that are accepted
        self._refresh_tokens: set[str] = set()
        self._lock = threading.Lock()

    def issue_tokens(self, lifetime: float) -> dict[str, str]:
        claims = {
            "exp": int(time.time() + lifetime),
            "email": "canary@example.com",
            "https://api.openai.com/auth": {"chatgpt_account_id": self.id, "chatgpt_plan_type": "plus"},
        }
        header, payload = (
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
            for part in ({"alg": "none"}, claims)
        )
        serial = os.urandom(5).hex()
        access, refresh = f"{header}.{payload}.canary{serial}", f"refresh-canary-{serial}"
        self._refresh_tokens.add(refresh)
        if lifetime > 0:
            self.access_tokens.add(access)
        return {"id_token": access, "access_token": access, "refresh_token": refresh}

    def refresh(self, token: str) -> tuple[int, dict[str, Any]]:
        """A refresh token works once."""
        with self._lock:
            self.refreshes.append(token)
            if token not in self._refresh_tokens:
                return 401, {
                    "error": {"code": "refresh_token_reused", "message": "This refresh token was used before."}
                }
            self._refresh_tokens.remove(token)
            return 200, self.issue_tokens(86_400)

    def quota_headers(self) -> dict[str, str]:
        return {
            "x-codex-plan-type": "plus",
            "x-codex-primary-used-percent": f"{self._used():g}",
            "x-codex-primary-window-minutes": "300",
            "x-codex-primary-reset-at": f"{self.resets_at:.3f}",
            "x-codex-secondary-used-percent": "3",
            "x-codex-secondary-window-minutes": "10080",
            "x-codex-secondary-reset-at": "",
            "x-codex-secondary-reset-after-seconds": "400000",
            "x-codex-credits-has-credits": "False",
        }

    def quota_frame(self) -> dict[str, Any]:
        primary = {"used_percent": self._used(), "window_minutes": 300, "reset_at": self.resets_at}
        secondary = {"used_percent": 3, "window_minutes": 10_080, "reset_after_seconds": 400_000}
        limits = {"primary": primary, "secondary": secondary}
        return {"type": "codex.rate_limits", "plan_type": "plus", "rate_limits": limits, "credits": None}

    def usage(self) -> dict[str, Any]:
        primary = {"used_percent": self._used(), "limit_window_seconds": 18_000, "reset_at": self.resets_at}
        secondary = {"used_percent": 3, "limit_window_seconds": 604_800, "reset_after_seconds": 400_000}
        return {
            "email": "canary@example.com",
            "user_id": "user-canary",
            "account_id": self.id,
            "plan_type": "plus",
            "credits": {"has_credits": False, "unlimited": False, "balance": "0"},
            "rate_limit": {"allowed": True, "primary_window": primary, "secondary_window": secondary},
        }

    def catalog(self) -> dict[str, Any]:
        levels = [{"effort": effort} for effort in ("low", "medium", "high", "xhigh", "max", "ultra")]
        shared = {"default_reasoning_level": "low", "supported_reasoning_levels": levels, "context_window": 272_000}
        shared |= {"support_verbosity": True, "default_verbosity": "low"}
        listed = [
            {"slug": slug, "visibility": "list", "priority": rank, **shared} for rank, slug in enumerate(self.models, 1)
        ]
        return {"models": [*reversed(listed), {"slug": "internal", "visibility": "hide", "priority": 0, **shared}]}

    def workspaces(self) -> dict[str, Any]:
        routing = dict.fromkeys(("workspace_backend_origin", "account_routing_override"), "NO_CONSTRAINT")
        workspace = {"id": self.id, "plan_type": "plus", "structure": "personal", **routing}
        return {"accounts": [workspace], "default_account_id": self.id, "account_ordering": [self.id]}

    def _used(self) -> float:
        if time.time() >= self.resets_at:
            self.used_percent, self.resets_at = 0.0, time.time() + 18_000
        return self.used_percent
