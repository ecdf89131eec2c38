"""Adding roles to the text of config.toml and taking them out. Every edit is parsed back before it is believed."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.items import Comment, InlineTable

from fabrica.core.errors import InputError
from fabrica.router.errors import InstallationError
from fabrica.router.toml_files import parse_toml

CONFIG = "config.toml"
_BOM = "\ufeff"


def parse_config(data: bytes | None) -> dict[str, Any]:
    return _parse(_text(data))


def agents_in(data: bytes | None) -> dict[str, Any]:
    agents: dict[str, Any] = parse_config(data).get("agents", {})
    return agents


def with_roles(data: bytes | None, roles: Mapping[str, str]) -> bytes | None:
    """`roles` maps names to descriptions. A name that is already there is left as it is."""
    text = _text(data)
    config = _parse(text)
    agents = config.get("agents", {})
    if not (absent := {name: {"description": words} for name, words in roles.items() if name not in agents}):
        return data
    return _first_sound(text, _additions(text, absent), config | {"agents": agents | absent})


def without_roles(data: bytes | None, roles: Mapping[str, str]) -> bytes | None:
    """A role that is no longer as given is left as it is."""
    text = _text(data)
    config = _parse(text)
    agents = config.get("agents", {})
    if not (intact := {name: words for name, words in roles.items() if agents.get(name) == {"description": words}}):
        return data
    rest = {name: each for name, each in agents.items() if name not in intact}
    return _first_sound(text, _removals(text, intact), config | {"agents": rest})


def _additions(text: str, tables: Mapping[str, dict[str, str]]) -> Iterator[str]:
    blocks = "".join(f"\n[agents.{name}]\n{tomlkit.dumps(table)}" for name, table in tables.items())
    # tomlkit lets a table header extend an inline table, which Codex does not, so the parse alone cannot judge this.
    if _is_toml_1_0(text) or not isinstance(_document(text).get("agents"), InlineTable):
        ending = "" if text.endswith("\n") else "\n"
        yield text + _in_style(text, ending + blocks if text.lstrip(_BOM) else blocks[1:])
    document = _document(text)
    if isinstance(agents := document.get("agents"), InlineTable):
        for name, table in tables.items():
            agents[name] = tomlkit.inline_table()
            agents[name].update(table)
        yield _dumped(text, document)


def _removals(text: str, roles: Mapping[str, str]) -> Iterator[str]:
    rest = text
    for name, words in roles.items():
        lines = (f"[agents.{name}]", tomlkit.dumps({"description": words}).strip())
        block = r"\r?\n".join(map(re.escape, lines))
        rest = re.sub(rf"(?m)(?:^\r?\n)?(?:^|(?<={_BOM})){block}(?:\r?\n|\Z)", "", rest)
    yield rest
    document, comments = _document(text), ""
    agents: Any = document["agents"]
    for name in roles:  # tomlkit drops a table with the comments under it, which may be about the next one
        body = getattr(getattr(agents[name], "value", None), "body", ())
        comments += "".join(f"\n{item.as_string().strip()}" for _, item in body if isinstance(item, Comment))
        del agents[name]
    yield _dumped(text, document) + _in_style(text, comments and f"{comments}\n")


def _first_sound(before: str, candidates: Iterator[str], wanted: dict[str, Any]) -> bytes:
    """The first candidate that means `wanted` and needs no later TOML than the file did."""
    with suppress(Exception):  # tomlkit cannot edit every valid file
        for candidate in candidates:
            with suppress(InstallationError):
                if (_is_toml_1_0(candidate) or not _is_toml_1_0(before)) and _same(_parse(candidate), wanted):
                    return candidate.encode()
    raise InstallationError(f"`agents` in {CONFIG} cannot be edited safely. Write it as an [agents] table.")


def _same(left: dict[str, Any], right: dict[str, Any]) -> bool:
    # As JSON, nan equals nan and 1 differs from true.
    forms = {json.dumps({"agents": {}} | each, sort_keys=True, default=str) for each in (left, right)}
    return len(forms) == 1


def _text(data: bytes | None) -> str:
    try:
        return (data or b"").decode()
    except UnicodeDecodeError:
        raise InstallationError(f"{CONFIG} is not UTF-8, so Codex cannot load it. Save it as UTF-8.") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        config = parse_toml(text.removeprefix(_BOM), CONFIG)
    except InputError as error:
        raise InstallationError(str(error)) from None
    if not isinstance(config.get("agents", {}), dict):
        raise InstallationError(f"`agents` in {CONFIG} must be a table. Correct or remove it.")
    return config


def _is_toml_1_0(text: str) -> bool:
    try:
        tomllib.loads(text.removeprefix(_BOM))
    except (ValueError, RecursionError):
        return False
    return True


def _document(text: str) -> tomlkit.TOMLDocument:
    return tomlkit.parse(text.removeprefix(_BOM).replace("\r\n", "\n"))


def _dumped(like: str, document: tomlkit.TOMLDocument) -> str:
    return _BOM * like.startswith(_BOM) + _in_style(like, document.as_string())


def _in_style(like: str, text: str) -> str:
    return text.replace("\n", "\r\n") if "\r\n" in like else text
