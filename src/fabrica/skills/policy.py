"""Whether a script may run. Nothing here starts a process, and the answer is no unless an approval matches."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from fabrica.core.errors import FabricaError, InputError
from fabrica.core.records import Record
from fabrica.skills.files import file_id, read_start
from fabrica.skills.loading import Roots, checked_id, find_folders, naming_roots, not_found, skill_roots
from fabrica.skills.skill import SkillError
from fabrica.skills.snapshot import digest, tree_digest
from fabrica.system.secret_paths import private_paths
from fabrica.system.settings import load_settings

SCRIPT_TYPES = {".py": "python", ".sh": "shell"}
MAX_SCRIPT_BYTES = 10 * 2**20


@dataclass(frozen=True)
class SelectedSkillScript(Record):
    """Names one script of a skill: `SelectedSkillScript("python-testing", "scripts/check.py")`."""

    skill_id: str
    script_id: str  # relative to the skill's folder


@dataclass(frozen=True)
class SkillScriptMetadata(Record):
    """What a script is now, or what it was when it was approved. With no `tree_digest`, it is the script alone."""

    skill_id: str
    script_id: str
    script_type: str
    suffix: str
    byte_size: int
    content_digest: str
    tree_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class SkillScriptSandboxPolicy:
    """What a script may reach, and for how long. By default: no network, none of your files, no environment.

    Where no sandbox works, the script is refused. With `require_sandbox=False` it runs there with all your rights.

        SkillScriptSandboxPolicy(allow_read=[Path("data")], allow_env=["LANG"], timeout_seconds=10)
    """

    allow_network: bool = False
    allow_read: Sequence[Path] = ()
    allow_write: Sequence[Path] = ()
    allow_env: Sequence[str] = field(default=(), repr=False)  # NAME passes our value on; NAME=VALUE sets one
    timeout_seconds: float = 60
    max_output_bytes: int = 2**20  # for each stream
    require_sandbox: bool = True

    def __post_init__(self) -> None:
        for grant in ("allow_read", "allow_write", "allow_env"):
            if isinstance(getattr(self, grant), str | os.PathLike):  # its first character could be `/`
                raise InputError(f"`{grant}` is a list. Put the value in brackets.")
        if not 0 < self.timeout_seconds < math.inf or self.max_output_bytes < 1:
            raise InputError("A script's timeout and output limit must be numbers above 0.")
        for each in self.allow_env:
            if each == "FABRICA_API_KEY":
                raise InputError("FABRICA_API_KEY never goes to a script. Give the script a key of its own.")
            if not each.partition("=")[0].isidentifier() or "\0" in each:
                raise InputError("An environment grant is NAME or NAME=VALUE, one variable at a time.")


@dataclass(frozen=True, kw_only=True)
class SkillScriptPolicyEvaluationOptions:
    """Where scripts are found, and how their approvals are looked up.

    Args:
        skill_roots: The folders that hold skills, in place of the default ones.
        approval_lookup: Gets a script's current metadata, and returns the metadata that the user approved, or None.
            Without it, every script is denied.
        verbose_diagnostics: Let errors name paths.
    """

    skill_roots: Roots | None = None
    approval_lookup: Callable[[SkillScriptMetadata], SkillScriptMetadata | None] | None = None
    verbose_diagnostics: bool = False


@dataclass(frozen=True)
class SkillScriptPolicyEvaluationCommand:
    """Asks an evaluator whether the selected script may run."""

    selection: SelectedSkillScript


@dataclass(frozen=True)
class SkillScriptPolicyEvaluationResult(Record):
    """Whether a script may run. Once a person has read the script, keep `metadata` as its approval."""

    status: str  # "approved", "policy_denied", or the code of the reason why the script cannot be inspected
    error: str | None = None
    metadata: SkillScriptMetadata | None = None
    tree_error: str | None = None  # why the metadata has no `tree_digest`

    @property
    def approved(self) -> bool:
        return self.status == "approved"


@dataclass(frozen=True)
class Script:
    """A script as it was read, once."""

    metadata: SkillScriptMetadata
    folder: Path
    content: bytes
    tree_error: str | None
    private: Sequence[Path]  # what it must never see


@dataclass(frozen=True)
class SkillScriptPolicyEvaluator:
    """Compares a script with its approval, without running it."""

    options: SkillScriptPolicyEvaluationOptions

    def evaluate(self, command: SkillScriptPolicyEvaluationCommand) -> SkillScriptPolicyEvaluationResult:
        """Inspect the script. A refusal or a missing script is a `status` of the result, not an exception."""
        try:
            script = inspect_script(command.selection, self.options)
        except FabricaError as error:
            return SkillScriptPolicyEvaluationResult(error.code, str(error))
        try:
            approval_of(script, self.options)
        except SkillError as error:
            return SkillScriptPolicyEvaluationResult(error.code, str(error), script.metadata, script.tree_error)
        return SkillScriptPolicyEvaluationResult("approved", None, script.metadata, script.tree_error)


def inspect_script(selection: SelectedSkillScript, options: SkillScriptPolicyEvaluationOptions) -> Script:
    skill_id, script_id = checked_id(selection.skill_id), file_id(selection.script_id)
    label, suffix, roots = f"{skill_id}:{script_id}", os.path.splitext(script_id)[1], skill_roots(options.skill_roots)
    if suffix not in SCRIPT_TYPES:
        raise SkillError(f"`{label}` is not a .py or .sh file; only those run.", code="unsupported_script_type")
    with naming_roots(roots, options.verbose_diagnostics):
        folders = list(dict.fromkeys([*find_folders(skill_id, roots), *find_folders(skill_id, roots, script_id)]))
        if not folders:
            raise not_found(skill_id, roots)
        if len(folders) > 1:
            raise SkillError(
                f"`{label}` is ambiguous: {len(folders)} different skills have that name. Give one --skill-root.",
                code="ambiguous_skill",
            )
        content = read_start(folders[0], script_id, label, MAX_SCRIPT_BYTES + 1)
        if len(content) > MAX_SCRIPT_BYTES:
            raise SkillError(
                f"`{label}` is over the limit of {MAX_SCRIPT_BYTES:,} bytes. Move its data to a file beside it.",
                code="skill_too_large",
            )
    private = private_paths(load_settings())  # an evaluation and an execution both start here
    try:
        tree, tree_error = tree_digest(folders[0], private), None
    except FabricaError as error:
        tree, tree_error = None, str(error)
    facts = (SCRIPT_TYPES[suffix], suffix, len(content), digest(content), tree)
    return Script(SkillScriptMetadata(skill_id, script_id, *facts), folders[0], content, tree_error, private)


def approval_of(script: Script, options: SkillScriptPolicyEvaluationOptions) -> SkillScriptMetadata:
    """The approval that matches `script`. Without one, this raises."""
    now = script.metadata
    try:
        approval = options.approval_lookup(now) if options.approval_lookup else None
    except Exception as error:  # the caller's code: its message may hold anything
        raise denied(now, f"the approval lookup raised {type(error).__name__}") from error
    if approval is None:
        raise denied(now, "it has no approval")
    if not isinstance(approval, SkillScriptMetadata):
        raise denied(now, "the approval lookup must return a SkillScriptMetadata or None")
    names = [each.name for each in fields(now) if each.name != "tree_digest" or approval.tree_digest is not None]
    if different := [name for name in names if getattr(approval, name) != getattr(now, name)]:
        raise denied(now, f"the approval does not match its {' and '.join(different).replace('_', ' ')}")
    return approval


def denied(script: SkillScriptMetadata, reason: str) -> SkillError:
    return SkillError(
        f"`{script.skill_id}:{script.script_id}` may not run: {reason}. "
        "Review it; `fabrica script-policy` then prints the command that approves it.",
        code="policy_denied",
    )
