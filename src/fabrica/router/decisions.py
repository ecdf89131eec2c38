"""The log of allowed and denied spawns. It never holds a task's text or name."""

import fcntl
import json
import os
import time
from contextlib import suppress
from typing import Any

from fabrica.router.protocol import PreToolUseInput
from fabrica.router.spawns import ROUTING_FIELDS
from fabrica.router.state import LOG, OLDER_LOG, private, state_path

_ROTATE_BYTES = 2**20
_FIELDS = {"version", "time", "session_id", "decision", "from_child", *ROUTING_FIELDS, "reason"}


def record(codex_home: str, call: PreToolUseInput, objection: str | None) -> None:
    arguments = call.tool_input if isinstance(call.tool_input, dict) else {}
    entry = {
        "version": 1,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "session_id": call.session_id[:100],
        "decision": "allowed" if objection is None else "denied",
        "from_child": call.agent_id is not None,
        **{name: value[:100] if isinstance(value := arguments.get(name), str) else None for name in ROUTING_FIELDS},
        "reason": objection,
    }
    path = state_path(codex_home, LOG)
    with open(path, "a", opener=private) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.write(f"{json.dumps(entry)}\n")
        if log.tell() > _ROTATE_BYTES and os.path.samestat(os.fstat(log.fileno()), os.stat(path)):
            os.replace(path, state_path(codex_home, OLDER_LOG))


def recent_decisions(codex_home: str | os.PathLike[str], limit: int) -> list[dict[str, Any]]:
    """The last `limit` decisions, oldest first."""
    entries = []
    for name in (OLDER_LOG, LOG):
        with suppress(FileNotFoundError), open(state_path(codex_home, name), "rb") as log:
            entries += [entry for line in log if (entry := _entry(line))]
    return entries[-limit:]


def _entry(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except ValueError:  # cut short by a full disk
        return None
    return entry if isinstance(entry, dict) and entry.keys() >= _FIELDS else None
