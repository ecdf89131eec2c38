"""Coming back to a session with the agent that it had."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from fabrica.app.spec import AgentSpec
from fabrica.core.errors import ConfigurationError, InputError
from fabrica.models.providers import takes_base_url
from fabrica.sessions.headers import Header
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings, load_settings

# What the agent is. Approvals, extra folders and the network are for one run, as are budgets and a schema.
_CONTINUED = (
    *("instructions", "skills", "resources", "skill_roots", "skills_on_demand"),
    *("tools", "workspace", "mcp_config", "mcp_tools", "coding"),
)
_BELONGS_TO = {"resources": "skills", "mcp_tools": "mcp_config"}  # they name parts of it, and go when it is replaced


def latest_session() -> Header:
    """The one that a command last ran in this folder. A program's own sessions, and a team's, are passed over."""
    with Store() as store:
        for header in store.headers():
            if header.setup.folder == os.getcwd() and stored_spec(header):
                return header
    message = "No command has kept a session in this folder. Name one with --session: see `fabrica sessions list`."
    raise InputError(message, code="unknown_session")


def stored_spec(header: Header) -> AgentSpec | None:
    """None if the session last ran from Python, where its agent is code."""
    options = header.setup.options
    if not isinstance(options, Mapping) or not {"agent", "settings"} <= options.keys():
        return None
    return AgentSpec.from_dict(options["agent"])


def continued(
    header: Header, spec: AgentSpec, given: Collection[str], settings: Settings
) -> tuple[AgentSpec, Settings]:
    """The session's model, tools and instructions, apart from the fields of `spec` that the user has `given` now."""
    stored = stored_spec(header)
    replaced = {*given, *(name for name, owner in _BELONGS_TO.items() if owner in given)}
    restored = {name: getattr(stored, name) for name in _CONTINUED if name not in replaced}
    return replace(spec, **restored), stored_settings(header, settings)


def stored_settings(header: Header, current: Settings) -> Settings:
    """The model that the session had, unless a flag names another. Credentials are always today's."""
    stored: dict[str, Any] = {"verbosity": None, **(header.setup.options or {})["settings"]}
    flags = flags_of(current)
    if flags.get("provider", stored["provider"]) != stored["provider"]:
        return current
    chosen = {key: stored[key] for key in ("provider", "model", "reasoning_effort", "verbosity")}
    chosen["base_url"] = None if "base_url" in flags else _base_url(stored, current)
    chosen |= flags
    # A run on the default model goes on with the default, whatever has been configured since.
    return replace(load_settings(**chosen), model=chosen["model"], reasoning_effort=chosen["reasoning_effort"])


def flags_of(settings: Settings) -> dict[str, Any]:
    """The settings that were given on the command line."""
    return {key: getattr(settings, key) for key, source in settings.sources.items() if source.startswith("--")}


def _base_url(stored: Mapping[str, Any], current: Settings) -> str | None:
    if not takes_base_url(stored["provider"]):
        return None
    if current.shown_base_url == stored["base_url"]:
        return current.base_url  # with its query, which is not stored
    if current.base_url is not None:
        raise ConfigurationError(  # today's API key is for today's endpoint
            f"The session ran against another endpoint than the one in {current.sources['base_url']}. "
            "Say which to use with --base-url."
        )
    return stored["base_url"] and str(stored["base_url"])
