"""Settings, strongest first: flag, environment, the project's `.fabrica.toml`, the user's `config.toml`, default."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabrica.core.errors import ConfigurationError
from fabrica.core.usage import Rate
from fabrica.system import paths
from fabrica.system.files import read_text

PROVIDERS = ("codex", "chatgpt", "responses", "chat", "local")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
TRANSPORTS = ("auto", "http", "websocket")
VERBOSITIES = ("low", "medium", "high")
PROJECT_FILE = ".fabrica.toml"
PROJECT_KEYS = ("model", "reasoning_effort", "exclude")  # a cloned repository is untrusted
_USER_ONLY_KEYS = {"local": ("model",)}  # by provider. A local model is a download or a file to load
ALLOWLIST_VARIABLES = ("FABRICA_TOOL_IMPORT_ALLOWLIST", "AGENTIC_FABRIC_TOOL_IMPORT_ALLOWLIST")
_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Settings:
    provider: str = "codex"
    model: str | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    codex_base_url: str = "https://chatgpt.com/backend-api"
    codex_auth_file: str | None = None
    chatgpt_issuer: str = "https://auth.openai.com"
    chatgpt_base_url: str = "https://api.openai.com/v1"
    context_window: int | None = None
    idle_timeout: float = 300.0
    max_retries: int = 5
    exclude: tuple[str, ...] = ()  # gitignore patterns of files whose content never goes to a model
    unmasked: tuple[str, ...] = ()  # gitignore patterns of files in which likely secrets are left as they are
    instructions: str | None = None  # this and the next two are defaults for the flags of the same name
    tools: tuple[str, ...] = ()
    mcp_config: str | None = None
    command_memory_mb: int = 8192  # for a command that a model runs; 0 is no cap
    command_processes: int = 2048
    tool_import_allowlist: tuple[str, ...] = ()  # modules that a manifest may import; from the environment only
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)  # key -> where it was set
    rates: Mapping[str, Rate] = field(default_factory=dict, hash=False)  # by model, over the built-in table
    ledger: bool = True
    sandbox_paths: tuple[str, ...] = ()  # more files and folders that commands may read
    sandbox_variables: tuple[str, ...] = ()  # more of the environment that commands get
    no_sandbox: bool = False  # run commands unconfined, on a machine that is itself thrown away
    transport: str = "auto"
    compact_at: int = 100_000  # tokens of steps that the coding agent carries; each request pays for them again

    @property
    def chosen_max_retries(self) -> int | None:
        """None unless the user set `max_retries`. Only then does it cut short the wait in an outage."""
        is_chosen = "max_retries" in self.sources or self.max_retries != Settings.max_retries
        return self.max_retries if is_chosen else None

    @property
    def shown_base_url(self) -> str | None:
        """Fit to print or store: some services take their key in the query."""
        return self.base_url and self.base_url.partition("?")[0]


def load_settings(*, cwd: Path | None = None, **flags: object) -> Settings:
    """Read every layer afresh. A flag whose value is None was not given."""
    layers = [*_file_layer(user_file()), *_project_layer(cwd), *_environment_layer()]
    layers += [(key, value, f"--{key.replace('_', '-')}") for key, value in flags.items() if value is not None]
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for key, raw, source in _without_user_only_keys(layers):
        value = _parse(key, raw, source)
        if key == "exclude" and key in values:
            value, source = values[key] + value, f"{sources[key]}, {source}"
        values[key], sources[key] = value, source
    return Settings(**values, tool_import_allowlist=_import_allowlist(), sources=sources)


def _without_user_only_keys(layers: list[tuple[str, object, str]]) -> Iterator[tuple[str, object, str]]:
    """Leave out what a project may not set for the provider in use."""
    providers = [_parse(key, raw, source) for key, raw, source in layers if key == "provider"]
    provider = str(providers[-1]) if providers else Settings.provider
    for key, raw, source in layers:
        if key in _USER_ONLY_KEYS.get(provider, ()) and source.endswith(PROJECT_FILE):
            logging.getLogger("fabrica").warning("The %s provider ignores `%s` in %s.", provider, key, source)
        else:
            yield key, raw, source


def user_file() -> Path:
    return paths.config_dir() / "config.toml"


def _project_layer(cwd: Path | None) -> Iterator[tuple[str, object, str]]:
    for folder in reversed(paths.project_folders(cwd)):
        for key, value, source in _file_layer(folder / PROJECT_FILE):
            if key in KEYS and key not in PROJECT_KEYS:
                raise ConfigurationError(
                    f"{source}: a project may set only {', '.join(PROJECT_KEYS)}, not `{key}`. "
                    f"Remove it; if you want it, set it in {user_file()}."
                )
            yield key, value, source


def _environment_layer() -> Iterator[tuple[str, object, str]]:
    for key in KEYS:
        variable = f"FABRICA_{key.upper()}"
        if value := os.environ.get(variable, "").strip():
            yield key, value, variable


def _import_allowlist() -> tuple[str, ...]:
    entries = ",".join(os.environ.get(name, "") for name in ALLOWLIST_VARIABLES).split(",")
    return tuple(filter(None, (entry.strip(" .") for entry in entries)))


def _file_layer(path: Path) -> Iterator[tuple[str, object, str]]:
    if not os.path.isfile(path):
        return
    import tomllib

    try:
        table = tomllib.loads(read_text(path, max_bytes=_MAX_FILE_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None
    for key, value in table.items():
        yield key, value, str(path)


def _parse(key: str, value: object, source: str) -> object:
    if key not in KEYS:
        from difflib import get_close_matches

        close = get_close_matches(key.lower(), KEYS, n=1)
        fix = f"Did you mean `{close[0]}`?" if close else f"The keys are: {', '.join(KEYS)}."
        raise ConfigurationError(f"{source}: unknown key `{key}`. {fix}")
    try:
        return KEYS[key](value)
    except ValueError as error:  # the value is not shown: it may be a key, or a URL that holds one
        raise ConfigurationError(f"{source}: `{key}` must be {error}.") from None


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ValueError("one line of text")
    return value.strip()


def _paragraphs(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value.strip()


def _names(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('a list of names, such as ["read", "git"]')
    return tuple(name.strip().lower() for name in names if name.strip())


def _absolute_path(value: object) -> str:
    """A relative path would name a file of whichever repository the user is in."""
    path = os.path.expanduser(_text(value))
    if not os.path.isabs(path):
        raise ValueError("an absolute path, or one that starts with ~")
    return path


def _absolute_paths(value: object) -> tuple[str, ...]:
    entries = value.split(os.pathsep) if isinstance(value, str) else value
    if not isinstance(entries, list):
        raise ValueError('a list of paths, such as ["~/sdk"]')
    return tuple(_absolute_path(entry) for entry in entries if entry != "")


def _variable_names(value: object) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise ValueError('a list of names of variables, such as ["DATABASE_URL"]')
    return tuple(names)


def _switch(value: object) -> bool:
    return _one_of(("true", "false", "1", "0"))(value) in ("true", "1")


def _url(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"(?i)https?://[^\s/@]+(/\S*)?", value.strip()):
        raise ValueError("an http:// or https:// URL with no password in it")
    return value.strip()


def _one_of(choices: tuple[str, ...]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return choice

    return parse


def _number(kind: type[int] | type[float], least: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        try:
            if least <= (number := kind(str(value))) < math.inf:
                return number
        except ValueError:
            pass
        raise ValueError(f"a {'whole ' if kind is int else ''}number, at least {least}")

    return parse


def _patterns(value: object) -> tuple[str, ...]:
    patterns = [each.strip() for each in value.split(",")] if isinstance(value, str) else value
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise ValueError('a list of patterns, such as ["secrets/", "*.pem"]')
    if any(pattern.startswith("!") for pattern in patterns):
        raise ValueError("a list of patterns that do not start with `!`: exclusions only add up")
    return tuple(filter(None, patterns))


def _rates(value: object) -> dict[str, Rate]:
    parse = _number(float, 0)
    try:
        return {
            model.strip().lower(): Rate(**{kind: parse(price) for kind, price in prices.items()})
            for model, prices in value.items()  # type: ignore[attr-defined]
        }
    except (AttributeError, TypeError, ValueError):
        example = '"gpt-6.2-sol" = { input = 50, cached = 2.5, output = 250 }'
        raise ValueError(f"a table of credits for a million tokens, each name in quotes: {example}") from None


KEYS: dict[str, Callable[[object], object]] = {
    "provider": _one_of(PROVIDERS),
    "model": _text,
    "reasoning_effort": _one_of(EFFORTS),
    "verbosity": _one_of(VERBOSITIES),
    "base_url": _url,
    "api_key": _text,
    "codex_base_url": _url,
    "codex_auth_file": _text,
    "chatgpt_issuer": _url,
    "chatgpt_base_url": _url,
    "context_window": _number(int, 256),
    "idle_timeout": _number(float, 0.01),
    "max_retries": _number(int, 0),
    "transport": _one_of(TRANSPORTS),
    "exclude": _patterns,
    "unmasked": _patterns,
    "instructions": _paragraphs,
    "tools": _names,
    "mcp_config": _absolute_path,
    "command_memory_mb": _number(int, 0),
    "command_processes": _number(int, 0),
    "sandbox_paths": _absolute_paths,
    "sandbox_variables": _variable_names,
    "no_sandbox": _switch,
    "rates": _rates,
    "ledger": _switch,
    "compact_at": _number(int, 1000),
}
