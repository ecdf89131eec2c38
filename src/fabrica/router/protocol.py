"""The documents that Codex and its hooks exchange."""

import json
import math
from dataclasses import dataclass
from typing import Any

from fabrica.router.errors import ProtocolViolation, shown

MAX_DOCUMENT_BYTES = 64 * 2**20  # a spawn may carry images


@dataclass(frozen=True)
class PreToolUseInput:
    """What Codex sends before a tool call. For a spawn, `tool_input` holds the route."""

    session_id: str
    turn_id: str
    transcript_path: str | None
    cwd: str
    model: str
    permission_mode: str
    tool_name: str
    tool_input: object
    tool_use_id: str
    agent_id: str | None = None  # set when a child is calling
    agent_type: str | None = None
    parent_tool_use_id: str | None = None
    review_only: bool | None = None
    tool_target_is_remote: bool | None = None
    workspace_cwd: str | None = None


@dataclass(frozen=True)
class SessionStartInput:
    """What Codex sends when a root session starts. `source` is `startup` for a fresh one."""

    session_id: str
    transcript_path: str | None
    cwd: str
    model: str
    permission_mode: str
    source: str


@dataclass(frozen=True)
class SubagentStartInput:
    """What Codex sends when a child starts. `model` is the one that the child really has."""

    session_id: str
    turn_id: str
    transcript_path: str | None
    cwd: str
    model: str
    permission_mode: str
    agent_id: str
    agent_type: str


@dataclass(frozen=True)
class PreToolUseDenyOutput:
    """Stops a tool call. The calling model reads `reason` and `additional_context`."""

    reason: str
    additional_context: str | None = None

    def __post_init__(self) -> None:
        _require_text("reason", self.reason)  # Codex starts the child if a denial has none
        if self.additional_context is not None:
            _require_text("additional_context", self.additional_context)


@dataclass(frozen=True)
class SessionStartOutput:
    """Text that Codex adds to a root session as a developer message."""

    additional_context: str

    def __post_init__(self) -> None:
        _require_text("additional_context", self.additional_context)


@dataclass(frozen=True)
class SubagentStartOutput:
    """Text that Codex adds to a child as a developer message."""

    additional_context: str

    def __post_init__(self) -> None:
        _require_text("additional_context", self.additional_context)


HookInput = PreToolUseInput | SessionStartInput | SubagentStartInput
HookOutput = PreToolUseDenyOutput | SessionStartOutput | SubagentStartOutput

_INPUTS: dict[str, type[HookInput]] = {
    "PreToolUse": PreToolUseInput,
    "SessionStart": SessionStartInput,
    "SubagentStart": SubagentStartInput,
}
_TYPE_NAMES: dict[object, str] = {str: "a string", str | None: "a string or null", bool | None: "true, false or null"}
_CHOICES = {
    "permission_mode": ("default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"),
    "source": ("startup", "resume", "clear", "compact", "fork"),
}


def parse_hook_input(document: str | bytes) -> HookInput:
    """One JSON document as a typed value. Anything unknown or amiss raises `ProtocolViolation`."""
    return parse_event(document, tuple(_INPUTS), strict=True)


def parse_event(document: str | bytes, events: tuple[str, ...], *, strict: bool) -> HookInput:
    """Unless `strict`, fields and choices that a later Codex may add are let through."""
    if len(document) > MAX_DOCUMENT_BYTES:
        raise ProtocolViolation(f"the hook input is over the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    try:
        fields = strict_json(document)
    except ValueError as error:
        raise ProtocolViolation(f"the hook input is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ProtocolViolation("the hook input must be a JSON object")
    if (event := fields.pop("hook_event_name", None)) not in events:
        raise ProtocolViolation(f"hook_event_name must be {' or '.join(events)}, not {shown(event)}")
    kind = _INPUTS[event]
    if strict and (unknown := fields.keys() - kind.__annotations__.keys()):
        raise ProtocolViolation(f"unknown field {shown(min(unknown))} in {event}")
    for name, annotation in kind.__annotations__.items():
        if name not in fields:
            if not hasattr(kind, name):
                raise ProtocolViolation(f"missing field '{name}' in {event}")
        elif not isinstance(fields[name], annotation):
            raise ProtocolViolation(f"field '{name}' must be {_TYPE_NAMES[annotation]}")
        elif strict and name in _CHOICES and fields[name] not in _CHOICES[name]:
            raise ProtocolViolation(f"unsupported {name} {shown(fields[name])}")
    return kind(**{name: fields[name] for name in kind.__annotations__ if name in fields})


def encode_hook_output(output: HookOutput) -> str:
    """An output as the JSON that Codex reads from a hook's stdout."""
    if isinstance(output, PreToolUseDenyOutput):
        body = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": output.reason}
    elif isinstance(output, SessionStartOutput):
        body = {"hookEventName": "SessionStart"}
    elif isinstance(output, SubagentStartOutput):
        body = {"hookEventName": "SubagentStart"}
    else:
        raise ProtocolViolation(f"{type(output).__name__} is not a hook output")
    if output.additional_context:
        body["additionalContext"] = output.additional_context
    # Codex cannot parse a lone surrogate, as from a file name that is not UTF-8, and would drop the answer.
    return json.dumps(
        {"hookSpecificOutput": {key: text.encode(errors="replace").decode() for key, text in body.items()}}
    )


def strict_json(document: str | bytes) -> Any:
    """Raises `ValueError` also for a duplicate key, NaN, Infinity and a number that overflows."""
    try:
        return json.loads(
            document, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite, parse_int=_integer
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"duplicate key {shown(key)}")
        fields[key] = value
    return fields


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(f"{digits[:20]} is not a JSON number, or overflows")
    return number


def _integer(digits: str) -> int:
    _finite(digits)
    return int(digits)


def _require_text(name: str, value: object) -> None:
    if not isinstance(value, str) or not value.strip():
        raise ProtocolViolation(f"{name} must be a string that is not blank")
