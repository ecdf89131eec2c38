"""The router's three groups, and adding them to hooks.json and taking them out.

Codex ties trust to a group's position, so ours go last, and no group of the user's ever changes place.
"""

import codecs
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from fabrica.core.errors import InputError
from fabrica.router.commands import EVENTS, TIMEOUT_SECONDS
from fabrica.router.errors import InstallationError, shown
from fabrica.router.protocol import strict_json
from fabrica.system.files import decode_text

HOOKS = "hooks.json"
Group = dict[str, Any]

# Older releases of Codex ignore `onFailure`, but all block on status 2 with a message. This form also suits fish.
# They allow the spawn if the hook ends before they have written its input, so `cat` reads that first.
_FAILED = "The subagent router failed. Run: fabrica router doctor"
_OR_BLOCK = f"|| /bin/sh -c 'cat >/dev/null; echo \"{_FAILED}\" >&2; exit 2'"
_OTHER_EVENTS = ("PostToolUse", "PermissionRequest", "UserPromptSubmit", "Stop", "SubagentStop")


def router_groups(hook_command: Sequence[str], codex_home: str) -> dict[str, Group]:
    handlers = {
        event: {
            "type": "command",
            "command": shlex.join([*hook_command, command, "--codex-home", codex_home]),
            "timeout": TIMEOUT_SECONDS,
        }
        for command, event in EVENTS.items()
    }
    spawn = handlers["PreToolUse"]
    return {
        "PreToolUse": {
            "matcher": "spawn_agent$|^Agent$",  # a pattern, since the plain name misses the namespaced tool
            "hooks": [spawn | {"command": f"{spawn['command']} {_OR_BLOCK}", "onFailure": "block"}],
        },
        "SessionStart": {"matcher": "startup", "hooks": [handlers["SessionStart"]]},
        "SubagentStart": {"hooks": [handlers["SubagentStart"]]},  # every role, since every child counts
    }


def is_router_command(command: object) -> bool:
    """Whether some installation of the router wrote this, whatever its launcher and home."""
    return isinstance(command, str) and any(f" {name} --codex-home " in command for name in EVENTS)


def is_router_group(group: Group) -> bool:
    return any(is_router_command(handler.get("command")) for handler in group.get("hooks", []))


def groups_in(data: bytes | None) -> dict[str, list[Group]]:
    """The groups of each of the router's events."""
    events = _parse(data).get("hooks", {})
    return {event: events.get(event, []) for event in EVENTS.values()}


def with_groups(data: bytes | None, groups: Mapping[str, Group]) -> bytes | None:
    document = _parse(data)
    events = document.setdefault("hooks", {})
    absent = {event: group for event, group in groups.items() if group not in events.get(event, [])}
    for event, group in absent.items():
        events.setdefault(event, []).append(group)
    return _encode(document, like=data) if absent else data


def without_groups(data: bytes | None, groups: Mapping[str, Group]) -> bytes | None:
    document = _parse(data)
    events = document.get("hooks", {})
    present = {event: group for event, group in groups.items() if group in events.get(event, [])}
    for event, group in present.items():
        while events[event][-1:] == [group]:
            events[event].pop()
        events[event] = [{"hooks": []} if each == group else each for each in events[event]]
        if not events[event]:
            del events[event]
    return _encode(document, like=data) if present else data


def is_bare(data: bytes | None) -> bool:
    return _parse(data) in ({}, {"hooks": {}})


def has_byte_order_mark(data: bytes | None) -> bool:
    return (data or b"").startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def loading_problem(data: bytes | None) -> str | None:
    """Why Codex would ignore the whole file, our groups included."""
    document = _parse(data)
    if unknown := document.keys() - {"hooks", "description"}:
        return f"Codex ignores all of {HOOKS} because of its top-level key {shown(min(unknown))}. Remove that key."
    if not isinstance(document.get("description"), str | None):
        return f"Codex ignores all of {HOOKS} because its `description` is not a string. Correct it."
    for event in (*EVENTS.values(), *_OTHER_EVENTS):
        for number, group in enumerate(_groups_of(document, event), 1):
            if not isinstance(group.get("matcher"), str | None) or not all(map(_loads, group.get("hooks", []))):
                return (
                    f"Codex ignores all of {HOOKS} because of group {number} of {event}. A matcher and a command "
                    'are strings, a timeout is a whole number, and each hook needs a "type". Correct it.'
                )
    return None


def _loads(handler: dict[str, Any]) -> bool:
    if handler.get("type") != "command":
        return isinstance(handler.get("type"), str)
    timeout = handler.get("timeout")
    return isinstance(handler.get("command"), str) and (timeout is None or (type(timeout) is int and timeout >= 0))


def _parse(data: bytes | None) -> dict[str, Any]:
    try:
        text = decode_text(data or b"", HOOKS)
        document = strict_json(text) if text.strip() else {}
        json.dumps(document, ensure_ascii=False).encode()  # half a surrogate pair cannot be written back
    except InputError as error:
        raise InstallationError(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise InstallationError(f"{HOOKS} is not valid JSON: {error}. Correct it there.") from None
    if not isinstance(document, dict) or not isinstance(document.get("hooks", {}), dict):
        raise InstallationError(f'{HOOKS} must have the form {{"hooks": {{...}}}}. Correct it.')
    for event in EVENTS.values():
        _groups_of(document, event)
    return document


def _groups_of(document: dict[str, Any], event: str) -> list[Group]:
    groups: list[Group] = document.get("hooks", {}).get(event, [])
    if not _is_list_of_objects(groups) or not all(_is_list_of_objects(group.get("hooks", [])) for group in groups):
        raise InstallationError(f'{event} in {HOOKS} must have the form [{{"hooks": [{{...}}]}}]. Correct it.')
    return groups


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _encode(document: dict[str, Any], like: bytes | None) -> bytes:
    """UTF-8 with no byte order mark, which is all that Codex reads, indented as the file was."""
    indent = re.search(rb'\n([ \t]{1,8})"', like or b"")
    text = json.dumps(document, ensure_ascii=False, indent=indent[1].decode() if indent else 2) + "\n"
    return (text.replace("\n", "\r\n") if b"\r\n" in (like or b"") else text).encode()
