"""Reading the subscription's state. Only allow-listed fields get through: the reply also names the account."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fabrica.core.usage import Quota, QuotaWindow
from fabrica.models.catalog import tables
from fabrica.models.failures import number, reset_moment


def quota_from_headers(headers: Mapping[str, str]) -> Quota | None:
    windows = []
    for header, used in headers.items():
        if found := header.endswith("-used-percent") and re.match(r"x-codex-(?:(.+)-)?(?:primary|secondary)-", header):
            prefix = found[0]
            resets_at = reset_moment(headers.get(f"{prefix}reset-at"), headers.get(f"{prefix}reset-after-seconds"))
            name = found[1] and (headers.get(f"x-codex-{found[1]}-limit-name") or found[1])  # a model, or its code name
            windows += _window(used, number(headers.get(f"{prefix}window-minutes")), resets_at, name)
    return Quota(tuple(windows), _word(headers.get("x-codex-plan-type"))) if windows else None


def quota_from_usage(document: Mapping[str, Any]) -> Quota:
    windows = list(_windows(document.get("rate_limit"), None))
    for limit in tables(document.get("additional_rate_limits")):
        windows += _windows(limit.get("rate_limit"), limit.get("limit_name") or "other")
    return _quota(windows, document)


def quota_from_frame(frame: Mapping[str, Any]) -> Quota | None:
    """Read the frame `codex.rate_limits`, which a WebSocket has in place of the headers."""
    windows: list[QuotaWindow] = []
    for name, limit in {None: frame.get("rate_limits"), **_table(frame.get("additional_rate_limits"))}.items():
        windows += _windows(limit, name)
    return _quota(windows, frame) if windows else None


def _quota(windows: list[QuotaWindow], document: Mapping[str, Any]) -> Quota:
    credit = _table(document.get("credits"))
    balance = "unlimited" if credit.get("unlimited") else credit.get("balance") if credit.get("has_credits") else None
    return Quota(tuple(windows), _word(document.get("plan_type")), _word(balance))


def _windows(limit: object, name: object) -> Iterator[QuotaWindow]:
    """The usage endpoint and the frame name the same things in other words."""
    for key in ("primary_window", "secondary_window", "primary", "secondary"):
        window = _table(_table(limit).get(key))
        minutes = number(window.get("window_minutes")) or (number(window.get("limit_window_seconds")) or 0) / 60
        resets_at = reset_moment(window.get("reset_at"), window.get("reset_after_seconds"))
        yield from _window(window.get("used_percent"), minutes, resets_at, name)


def _window(used: object, minutes: float | None, resets_at: float | None, name: object) -> list[QuotaWindow]:
    percent = number(used)
    if percent is None or not minutes:  # a length of 0 means that the plan has no such window
        return []
    return [QuotaWindow(percent, max(1, round(minutes)), resets_at, (_word(name) or "other") if name else None)]


def _table(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, dict) else {}


def _word(value: object) -> str | None:
    return str(value) if value is not None and re.fullmatch(r"[\w .-]{1,64}", str(value)) else None
