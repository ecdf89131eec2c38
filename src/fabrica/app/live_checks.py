"""A few tiny real requests that show what works on a provider, and a report of them that is safe to publish."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from fabrica.agent.facade import Agent, Prompt
from fabrica.core.checks import Check
from fabrica.core.messages import ImageMessage, WebSearchCall
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.tools import WebSearch
from fabrica.models.providers import load_model
from fabrica.models.remote import RemoteModel
from fabrica.system.secrets import mask_secrets
from fabrica.system.settings import Settings

_TIMEOUT_SECONDS = 90
_MAX_STEPS = 3
_URL_SETTINGS = ("base_url", "codex_base_url", "chatgpt_base_url", "chatgpt_issuer")
_RED_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAIAAAD8GO2jAAAAJ0lEQVR42u3N"
    "sQkAAAjAsP7/tF7hIASyp6lTCQQCgUAgEAgEgi/BAjLD/C5w/SM9AAAAAElFTkSuQmCC"
)


@dataclass(frozen=True)
class _Probe:
    name: str
    prompt: Prompt
    passed: Callable[[RunResult[Any]], bool]
    doubt: str  # what it means if the run succeeded, but did not pass
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class _Sum:
    total: int


def locker_number() -> int:
    """Look up the number of the locker."""
    return 7431


_TEXT = _Probe(
    "text",
    "Reply with the single word: pong",
    lambda result: "pong" in result.output_text.lower(),
    "the answer was not the word that was asked for",
)
_SEARCH = _Probe(
    "web search",
    "Search the web once for the latest release of Python, and reply with its number.",
    lambda result: any(isinstance(item, WebSearchCall) and not item.failed for item in result.history),
    "the model completed no search",
    {"tools": [WebSearch()]},
)
_TOOL = _Probe(
    "tool",
    "Look up the locker number with your tool, and reply with its digits.",
    lambda result: str(locker_number()) in result.output_text,
    "the answer does not hold the tool's result",
    {"tools": [locker_number]},
)
_FEATURES = (
    _TOOL,
    _Probe(
        "typed output",
        "Add 3 and 9.",
        lambda result: result.output == _Sum(12) and result.steps == 1,
        "the first answer was wrong or did not fit the schema",
        {"output_type": _Sum},
    ),
    _Probe(
        "image",
        ImageMessage(image=_RED_SQUARE, text="Name the colour of this image in one English word."),
        lambda result: bool(re.search(r"(?i)\bred\b", result.output_text)),
        "the model did not see that the image is red",
    ),
    _SEARCH,
)


async def live_checks(settings: Settings) -> list[Check]:
    """One verdict for each probe. If plain text fails, the others would only repeat that, and are not sent."""
    settings = replace(settings, max_retries=min(1, settings.max_retries))
    model = load_model(settings=replace(settings, transport="http"))
    checks = [await _run(_TEXT, model)]
    if checks[0].level == "problem":
        checks += [Check(probe.name, "warning", "not tried") for probe in _FEATURES]
    else:
        checks += await asyncio.gather(*(_run(probe, model) for probe in _FEATURES))
        checks += await _socket_checks(settings)
    return [Check("model", "ok", model.name), *checks]


def redacted(check: Check, settings: Settings | None) -> Check:
    """Without keys, email addresses, the user's folders or the user's own hosts."""
    detail, _ = mask_secrets(check.detail)
    detail = re.sub(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+", "[email]", detail)
    for folder, mark in ((Path.cwd(), "[folder]"), (Path.home(), "~")):
        if folder.name:
            detail = detail.replace(str(folder), mark)
    for host in _own_hosts(settings or Settings()):
        detail = re.sub(rf"(?i)(?<![\w.-]){re.escape(host)}(?![\w-])", "[host]", detail)
    return replace(check, detail=detail)


def _own_hosts(settings: Settings) -> set[str]:
    urls = [getattr(settings, key) for key in _URL_SETTINGS if getattr(settings, key) != getattr(Settings, key)]
    urls += [url for scheme, url in getproxies_environment().items() if scheme != "no"]
    hosts = set()
    for url in urls:
        with suppress(ValueError):
            hosts.add(urlsplit(url if "://" in url else f"//{url}").hostname or "")
    return hosts - {""}


async def _socket_checks(settings: Settings) -> list[Check]:
    """The tool's run again, on the WebSocket, if runs may use one. The other probes went by POST."""
    model = load_model(settings=replace(settings, transport="websocket"))
    if not (isinstance(model, RemoteModel) and model.has_socket):
        return []
    if not (model.prefers_socket or settings.transport == "websocket"):
        return []
    check = await _run(replace(_TOOL, name="websocket"), model)
    health = model.socket_health
    if check.level == "problem":
        return [replace(check, detail=f"{check.detail} If the others pass, set FABRICA_TRANSPORT=http.")]
    if health.failure:
        return [Check(check.name, "warning", f"POST took over. {health.failure}")]
    if check.level == "ok" and not health.chained:
        return [Check(check.name, "warning", "it works, but every request has to send the whole history")]
    return [check]


async def _run(probe: _Probe, model: Model) -> Check:
    if probe is _SEARCH and not model.can_search:
        return Check(probe.name, "warning", "this provider does not offer it")
    agent = Agent("Answer briefly.", model=model, max_steps=_MAX_STEPS, timeout=_TIMEOUT_SECONDS, **probe.options)
    started = time.monotonic()
    result = await agent.run(probe.prompt)
    cost = f"{time.monotonic() - started:.1f} s, {result.usage.total_tokens:,} tokens"
    if not result.succeeded:
        return Check(probe.name, "problem", f"{result.status}: {result.error}")
    if not probe.passed(result):
        return Check(probe.name, "warning", f"{cost}; {probe.doubt}")
    return Check(probe.name, "ok", cost)
