"""What a conversation allows without a question: its mode, and the user's "always" answers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from fabrica.core import threads
from fabrica.core.approval import ALLOWED, READ_ONLY, ApprovalRequest, Approver, Decision, Person, require_yes
from fabrica.core.codec import check_version
from fabrica.core.errors import ConfigurationError
from fabrica.core.text import clip, revealed
from fabrica.system.files import read_text, write_atomic
from fabrica.system.paths import data_dir
from fabrica.tools.shell.prefixes import Prefix, prefix_of

Mode = Literal["plan", "ask", "auto"]
MODE_NOTES: dict[Mode, str] = {  # for `Inbox.note("mode", ...)`
    "plan": "Plan mode: change nothing. Patches are refused, and commands see a read-only workspace. Propose a plan.",
    "ask": "You may change files. The user is asked before each change.",
    "auto": "You may change files. What stays inside the sandbox runs without a question.",
}
_VERSION = 1
_MAX_FILE_BYTES = 10_000_000
_MAX_PREVIEW_CHARS = 4000
_NOT_IN_PLAN_MODE = Decision("no", "plan mode allows no changes. Propose them, and the user will change the mode.")


@dataclass(frozen=True)
class Rule:
    """An "always": for the commands that `prefix` covers or, with none, for all edits."""

    prefix: Prefix | None = None
    is_kept: bool = field(default=False, compare=False)  # for the project, beyond this conversation

    def covers(self, request: ApprovalRequest) -> bool:
        if self.prefix is None:
            return request.kind == "edit"
        return request.kind == "command" and self.prefix.covers(request.preview)

    def __str__(self) -> str:
        if self.prefix is None:
            return "edits"
        if self.prefix.is_whole:
            return revealed(f"the exact command `{' '.join(self.prefix.words)}`")
        return revealed(str(self.prefix))


class Permissions(Approver):
    """The approver of a terminal or an editor. It asks `person` about what neither its mode nor a rule settles.

    `mode` and `person` may be changed at any time. Rules can be kept only with a `project`.
    """

    def __init__(self, person: Person | None = None, *, mode: Mode = "ask", project: Path | None = None) -> None:
        self.person = person
        self.mode = mode
        self._project = project
        self._rules: list[Rule] = []

    async def decide(self, request: ApprovalRequest) -> Decision | None:
        if request.kind == "read":
            return ALLOWED
        if self._is_planning():
            return await self._decide_in_plan_mode(request)
        if request.is_granted:
            return None
        if self.mode == "auto" and request.kind in ("edit", "command"):
            return ALLOWED
        if any(rule.covers(request) for rule in await threads.in_thread(self.rules)):
            return ALLOWED
        decision = await self._ask(request)
        if decision and decision.verdict in ("yes", "always") and self._is_planning():  # since the question was put
            return await self._decide_in_plan_mode(request)
        return decision

    def rules(self) -> list[Rule]:
        """The project's kept rules, then this conversation's."""
        kept = _read_projects().get(str(self._project), []) if self._project else []
        return [*map(_decode_rule, kept), *self._rules]

    def forget(self, rule: Rule) -> None:
        self._rules = [each for each in self._rules if each != rule]
        if rule.is_kept:
            with self._kept_rules() as kept:
                kept[:] = [each for each in kept if _decode_rule(each) != rule]

    def _is_planning(self) -> bool:
        return self.mode == "plan"

    async def _decide_in_plan_mode(self, request: ApprovalRequest) -> Decision:
        if request.kind == "command":
            return READ_ONLY
        if request.kind not in ("network", "tool"):
            return _NOT_IN_PLAN_MODE
        # No sandbox holds a tool such as an MCP server's, so only the user can say that it changes nothing.
        preview = request.preview or revealed(clip(request.call.arguments_json, _MAX_PREVIEW_CHARS))
        require_yes(await self._ask(replace(request, preview=preview)) or _NOT_IN_PLAN_MODE)
        return READ_ONLY

    async def _ask(self, request: ApprovalRequest) -> Decision | None:
        if self.person is None:
            return None
        rule = _rule_for(request)
        decision: Decision = await threads.call(self.person, replace(request, always=str(rule) if rule else None))
        if rule and decision.verdict == "always":
            await threads.in_thread(self._remember, rule, decision.keep)
        return decision

    def _remember(self, rule: Rule, keep: bool) -> None:
        if keep and self._project:
            with self._kept_rules() as kept:
                kept.append(_encode_rule(rule))
        else:
            self._rules.append(rule)

    @contextmanager
    def _kept_rules(self) -> Iterator[list[Any]]:
        """The project's stored rules, to change in place."""
        from filelock import FileLock

        _file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(_file().with_suffix(".lock")):
            projects = _read_projects()
            yield projects.setdefault(str(self._project), [])
            write_atomic(
                _file(), json.dumps({"version": _VERSION, "projects": projects}, indent=1).encode(), mode=0o600
            )


def _rule_for(request: ApprovalRequest) -> Rule | None:
    if request.kind == "edit":
        return Rule()
    prefix = prefix_of(request.preview) if request.kind == "command" else None
    return Rule(prefix) if prefix else None


def _file() -> Path:
    """In the user's own state, so that no repository can grant itself anything."""
    return data_dir() / "permissions.json"


def _read_projects() -> dict[str, list[Any]]:
    if not _file().exists():
        return {}
    try:
        document = json.loads(read_text(_file(), max_bytes=_MAX_FILE_BYTES))
        check_version(document["version"], _VERSION, f"The file {_file()}")
        return dict(document["projects"])
    except (ValueError, KeyError, TypeError):
        raise ConfigurationError(f"The kept permissions in {_file()} are damaged. Delete that file.") from None


def _encode_rule(rule: Rule) -> dict[str, Any]:
    if rule.prefix is None:
        return {"allow": "edits"}
    return {"allow": "command" if rule.prefix.is_whole else "prefix", "words": rule.prefix.words}


def _decode_rule(data: dict[str, Any]) -> Rule:
    if data["allow"] == "edits":
        return Rule(is_kept=True)
    return Rule(Prefix(tuple(data["words"]), is_whole=data["allow"] != "prefix"), is_kept=True)
