"""The models that an account may use, what each is sent by default, and the default among them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from fabrica.core.errors import InputError
from fabrica.core.records import Record
from fabrica.core.text import printable
from fabrica.core.usage import Rate
from fabrica.models.failures import number
from fabrica.system import paths
from fabrica.system.files import read_text, write_atomic
from fabrica.system.settings import EFFORTS, VERBOSITIES

DEFAULT_MODEL = "gpt-6.2-sol"  # the newest model that is known to serve clients other than Codex itself
_MAX_MEMORY_BYTES = 2**20


@dataclass(frozen=True)
class ModelInfo(Record):
    """A model that an account lists. `relative_cost` estimates its use of the plan, with gpt-6.2-sol as 1."""

    name: str
    context_window: int | None = None
    default_effort: str | None = None
    efforts: tuple[str, ...] = ()
    default_verbosity: str | None = None
    relative_cost: float | None = None


class Defaults(NamedTuple):
    """What the Codex CLI sends a model unless told otherwise. Sent nothing, the backend spends more."""

    effort: str | None = None
    verbosity: str | None = None


# As Codex 0.177 lists them. They spare a run the wait for the account's own catalogue.
_BUNDLED_EFFORTS = {
    "low": (
        "gpt-6.3-astra",
        "gpt-6.2-sol",
        "gpt-6.2-astra",
        "gpt-6.1-terra",
        "gpt-6.1-sol",
        "gpt-6-astra",
        "gpt-5.6-sol",
    ),
    "medium": ("gpt-6-sol", "gpt-6-luna", "gpt-5.6-terra", "gpt-5.6-luna", "gpt-5.5"),
}


def listed_models(document: dict[str, Any], rates: Mapping[str, Rate]) -> list[ModelInfo]:
    """The visible models, best first."""
    entries = [each for each in tables(document.get("models")) if each.get("slug")]
    entries.sort(key=lambda entry: 1e9 if (rank := number(entry.get("priority"))) is None else rank)
    return [_info(entry, rates) for entry in entries if entry.get("visibility", "list") == "list"]


def substitute(models: list[ModelInfo]) -> str:
    """For a refused default: the best of those that cost about the same. The very best may cost five times that."""
    return min(models, key=lambda model: abs(model.relative_cost - 1) if model.relative_cost else math.inf).name


def default_model(base_url: str) -> str:
    """The built-in default, or the model that took its place when the account refused it."""
    stored = _recall("default-model.json", base_url)
    return str(stored.get("model") or DEFAULT_MODEL) if stored.get("replaces") == DEFAULT_MODEL else DEFAULT_MODEL


def remember_default(name: str, base_url: str) -> None:
    _remember("default-model.json", base_url, {"replaces": DEFAULT_MODEL, "model": name})


def known_defaults(base_url: str) -> dict[str, Defaults]:
    """By model: what the account's catalogue said when it was last read, or else what is bundled."""
    known = {name: Defaults(effort, "low") for effort, names in _BUNDLED_EFFORTS.items() for name in names}
    for entry in tables(_recall("model-defaults.json", base_url).get("models")):
        effort = _one_of(EFFORTS, entry.get("effort"))
        known[str(entry.get("name"))] = Defaults(effort, _one_of(VERBOSITIES, entry.get("verbosity")))
    return known


def remember_defaults(models: list[ModelInfo], base_url: str) -> None:
    entries = [
        {"name": each.name, "effort": each.default_effort, "verbosity": each.default_verbosity} for each in models
    ]
    _remember("model-defaults.json", base_url, {"models": entries})


def _recall(file_name: str, base_url: str) -> dict[str, Any]:
    """These files are caches: one that is damaged, newer or about another backend says nothing."""
    with suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(read_text(paths.cache_dir() / file_name, max_bytes=_MAX_MEMORY_BYTES))
        if (stored["version"], stored["base_url"]) == (1, base_url):
            return dict(stored)
    return {}


def _remember(file_name: str, base_url: str, fields: dict[str, Any]) -> None:
    with suppress(OSError):  # without it, the next process finds out again
        paths.cache_dir().mkdir(parents=True, exist_ok=True)
        write_atomic(paths.cache_dir() / file_name, json.dumps({"version": 1, "base_url": base_url, **fields}).encode())


def _one_of(choices: tuple[str, ...], value: object) -> str | None:
    return str(value) if value in choices else None


def _info(entry: dict[str, Any], rates: Mapping[str, Rate]) -> ModelInfo:
    efforts = [level.get("effort") for level in tables(entry.get("supported_reasoning_levels"))]
    name = printable(str(entry["slug"]))
    verbosity = entry.get("default_verbosity", "low" if entry.get("support_verbosity") else None)
    unit = rates[DEFAULT_MODEL].input
    return ModelInfo(
        name,
        context_window=int(number(entry.get("context_window")) or 0) or None,
        default_effort=_one_of(EFFORTS, entry.get("default_reasoning_level")),
        efforts=tuple(effort for effort in EFFORTS if effort in efforts),  # the rest are modes of the Codex CLI
        default_verbosity=_one_of(VERBOSITIES, verbosity),
        relative_cost=rates[name].input / unit if name in rates and unit else None,
    )


def tables(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
