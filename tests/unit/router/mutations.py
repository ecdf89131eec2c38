"""Seeded damage to hook documents and config files, and the properties that must survive it."""

import json
import random

from fabrica.router import InstallationError, ProtocolViolation, handle_pre_tool_use_document, load_policy
from fabrica.router.config_edits import parse_config, with_roles, without_roles
from tests.unit.router.samples import CAPTURES, CONFIGS

_VALUES = [None, True, False, 0, 1.5, "", " ", "ultra", "high", "all", "0", "\ud800", "gpt-5.6-sol", [], [{}], {}]
_KEYS = ["model", "reasoning_effort", "agent_type", "fork_turns", "fork_context", "items", "message", "task_name"]
_PIECES = [
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b"\n",
    b"\r\n",
    b"#",
    b"=",
    b".",
    b"\xff",
    b"\0",
    b"1e999",
    b"NaN",
]
_SPAWNS = [document for name, document in CAPTURES.items() if "PreToolUse" in name]
_POLICY = load_policy()


def check_hook_input(seed):
    """Whatever comes in is refused or judged, and only a route of the policy is ever let through."""
    chance = random.Random(seed)
    document = json.loads(json.dumps(chance.choice(_SPAWNS)))
    for _ in range(chance.randrange(3)):
        document["tool_input"][chance.choice(_KEYS)] = chance.choice(_VALUES)
    if chance.random() < 0.2:
        document[chance.choice(list(document))] = chance.choice(_VALUES)
    data = _damaged(json.dumps(document).encode(), chance, chance.choice([0, 0, 1, 3]))
    try:
        answer = handle_pre_tool_use_document(data, _POLICY)
    except ProtocolViolation:
        return "refused"
    if answer:
        assert json.loads(answer)["hookSpecificOutput"]["permissionDecisionReason"].encode()
        return "denied"
    if (call := json.loads(data))["tool_name"].endswith("spawn_agent"):
        assert _POLICY.denial(call["tool_input"]["model"], call["tool_input"]["reasoning_effort"]) is None
    return "allowed"


def damaged_config(seed):
    chance = random.Random(seed)
    data = b"\n".join(chance.sample(list(CONFIGS.values()), chance.choice([1, 1, 2])))
    return _damaged(data, chance, chance.randrange(3))


def check_config(seed):
    """An edit is refused, or adds just the role; taking the role out gives the old meaning back."""
    before, role = damaged_config(seed), {"added": "A role."}
    try:
        old = parse_config(before)
    except InstallationError:
        return "refused"
    after = with_roles(before, role)
    new = parse_config(after)
    assert new["agents"].pop("added") == {"description": "A role."}
    assert new == {"agents": {}} | old == {"agents": {}} | parse_config(without_roles(after, role))
    return "edited"


def _damaged(data, chance, times):
    for _ in range(times):
        start = chance.randrange(len(data) + 1)
        data = data[:start] + chance.choice(_PIECES) + data[start + chance.choice([0, 0, 1, 8]) :]
    return data
