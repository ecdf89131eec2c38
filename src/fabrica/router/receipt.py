"""The record of what an installation owns, and what that means for the two files that it shares with the user."""

import base64
import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from fabrica.router.config_edits import CONFIG, with_roles, without_roles
from fabrica.router.hook_groups import HOOKS, Group, is_bare, with_groups, without_groups

SHARED_FILES = (CONFIG, HOOKS)
_VERSION = 1


@dataclass(frozen=True)
class Receipt:
    codex_home: str
    hook_command: list[str]
    follow_symlinks: bool
    policy: str  # its text, as installed
    roles: dict[str, str]  # those that we added, with their descriptions
    groups: dict[str, Group]  # all three, by event
    owned_events: list[str]  # those whose group we added
    originals: dict[str, dict[str, Any] | None]  # by file name: see `original_of`

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        """Raises `ValueError` unless `stored` is exactly what `to_stored` gave."""
        if not isinstance(stored, dict) or stored.get("version") != _VERSION:
            raise ValueError("another version of Fabrica wrote it, or it is no receipt")
        if stored.get("sha256") != _checksum(stored.get("receipt")):
            raise ValueError("it was edited or damaged")
        return cls(**stored["receipt"])

    def to_stored(self) -> dict[str, Any]:
        return {"version": _VERSION, "sha256": _checksum(asdict(self)), "receipt": asdict(self)}

    @property
    def owned_groups(self) -> dict[str, Group]:
        return {event: self.groups[event] for event in self.owned_events}

    def added_to(self, name: str, data: bytes | None) -> bytes | None:
        """A shared file's content with our entries. None stands for no file."""
        return with_roles(data, self.roles) if name == CONFIG else with_groups(data, self.owned_groups)

    def removed_from(self, name: str, data: bytes | None) -> bytes | None:
        """The original bytes if nothing else has changed, and otherwise `data` without our entries."""
        stored = self.originals[name]
        original = None if stored is None else base64.b64decode(stored["base64"])
        if data in (original, self.added_to(name, original)):
            return original
        if name == CONFIG:
            rest = without_roles(data, self.roles)
            return None if original is None and rest != data and not (rest or b"").strip() else rest
        rest = without_groups(data, self.owned_groups)
        return None if original is None and rest != data and is_bare(rest) else rest


def original_of(data: bytes, mode: int) -> dict[str, Any]:
    return {"base64": base64.b64encode(data).decode(), "mode": mode}


def _checksum(fields: object) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
