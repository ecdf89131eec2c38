"""From the staged change to the requests that describe it. Nothing here calls a model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fabrica.commit import prompts
from fabrica.commit.commitlint import NO_RULES, Rules
from fabrica.commit.commitlint_files import load_rules
from fabrica.commit.conventions import DEFAULT_SKILL, commit_skill
from fabrica.commit.errors import CommitError
from fabrica.core.errors import InputError
from fabrica.core.text import clip, some_of
from fabrica.engine.transcript import new_conversation_id
from fabrica.git.changes import Change, listing, shown
from fabrica.git.committing import Snapshot
from fabrica.git.diffs import Diffs, warn_of_secrets
from fabrica.git.packing import BUDGET_CHARS, LEAST_BUDGET, one_per_file, pack, room
from fabrica.git.repository import TIMEOUT, Repository
from fabrica.git.selection import Selection
from fabrica.skills.context import body_for_model
from fabrica.skills.loading import Roots
from fabrica.system.secrets import mask_secrets
from fabrica.system.settings import Settings

MAX_CALLS = 12
MAX_FILES_PER_FILE = 25
MAX_HINT_CHARS = 20_000
_SMALL_WINDOW = 8192  # tokens; the mark of a model that can manage a subject, but not a skill
_HISTORY_SUBJECTS = 15
_log = logging.getLogger("fabrica")


@dataclass(frozen=True, kw_only=True)
class CommitOptions:
    """How a commit message is written: `CommitOptions(hint="Visitors had no greeting.", match_history=True)`.

    Args:
        skill: The skill that decides the format. The default is built in, unless a skill root holds one of its name.
        skill_roots: Folders of skills, instead of the default ones.
        hint: Why the change was made, or anything else for the model to go on.
        match_history: Also send recent subjects and the branch's name.
        strategy: "packed" fills each request with files; "per-file" makes a call for each file.
        max_calls: The most model calls, repairs included. For "packed" the default is 12.
        max_files: Refuse a change with more files. For "per-file" the default is 25.
        exclude: Gitignore patterns of files whose content is not sent, on top of those in the settings.
        reasoning_effort: How hard the model thinks: "low", unless the settings or the model say otherwise.
        git_timeout: Seconds for each git query. `git commit` itself has no limit.
        all: Also take the unstaged changes of tracked files, as `git commit --all` does.
        amend: Describe the last commit together with what is added to it, and replace that commit.
        base: Describe all that HEAD has committed since it left this branch. Such a message cannot be committed.
    """

    skill: str = DEFAULT_SKILL
    skill_roots: Roots = ()
    hint: str | None = None
    match_history: bool = False
    strategy: Literal["packed", "per-file"] = "packed"
    max_calls: int | None = None
    max_files: int | None = None
    exclude: Sequence[str] = ()
    reasoning_effort: str | None = None
    git_timeout: float = TIMEOUT
    all: bool = False
    amend: bool = False
    base: str | None = None

    def __post_init__(self) -> None:
        if self.strategy not in ("packed", "per-file"):
            raise InputError(f'`strategy` is "packed" or "per-file", not {self.strategy!r}.')
        for name in ("max_calls", "max_files", "git_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"`{name}` must be above 0.")
        require_short(self.hint or "")
        if self.base is not None and (self.all or self.amend):
            raise InputError("`base` describes commits that exist. Give it without `all` and `amend`.")
        if isinstance(self.exclude, str):
            raise InputError("`exclude` is a list of patterns, not one string.")


def require_short(hint: str) -> None:
    if len(hint) > MAX_HINT_CHARS:
        raise InputError(f"The hint is over the limit of {MAX_HINT_CHARS:,} characters. Shorten it.")


@dataclass(frozen=True)
class Request:
    instructions: str
    prompt: str
    notes: tuple[str, ...] = ()  # each is a message of its own, since the cache serves only whole messages


@dataclass(frozen=True)
class CommitPlan:
    """What would be sent, as `CommitWorkflow.plan` gives it.

    Attributes:
        requests: The `instructions` and `prompt` of each call that reads the diff.
        files: The changed files, from the repository's root.
        withheld: Secret or excluded files, which are named without their content.
        masked: Files in which a key, token or password was masked.
        clipped: Files that are too large to send whole.
    """

    requests: tuple[Request, ...] = field(repr=False)
    files: tuple[str, ...]
    withheld: tuple[str, ...]
    masked: tuple[str, ...]
    clipped: tuple[str, ...]
    synthesis: Request | None = field(repr=False)  # as it stands before the evidence is in
    max_calls: int = field(repr=False)
    budget: int = field(repr=False)
    style: Literal["conventional", "brief", "free"] = field(repr=False)
    per_file: bool = field(repr=False)
    overview: str = field(repr=False)
    background: str = field(repr=False)
    snapshot: Snapshot = field(repr=False)
    rules: Rules = field(default=NO_RULES, repr=False)
    # All calls about one change share the backend's prompt cache.
    conversation_id: str = field(default_factory=new_conversation_id, repr=False, compare=False)

    @property
    def calls(self) -> int:
        """The calls planned. If the diff is read in parts, one more writes the message from their evidence."""
        return len(self.requests) + bool(self.synthesis)


def make_plan(
    repository: Repository, options: CommitOptions, settings: Settings, context_window: int, max_chars: int
) -> CommitPlan:
    per_file = options.strategy == "per-file"
    max_files = options.max_files or (MAX_FILES_PER_FILE if per_file else None)
    # Two calls are kept back: one for the synthesis, one for a repair.
    max_batches = (max_files or 1) if per_file else max(1, (options.max_calls or MAX_CALLS) - 2)
    diffs = Diffs(repository, settings, BUDGET_CHARS, BUDGET_CHARS * max_batches)
    changes, snapshot = read_change(diffs, options)
    if max_files and len(changes) > max_files:
        raise CommitError(
            f"{len(changes):,} files are changed, over the limit of {max_files:,}. Take fewer, or raise --max-files.",
            code="too_many_files",
        )
    if per_file and options.max_calls and len(changes) >= options.max_calls:
        raise CommitError(
            f"One call for each file takes {len(changes) + 1} calls. Raise --max-calls, or use --strategy packed.",
            code="too_many_files",
        )
    skill = commit_skill(options.skill, options.skill_roots, repository.folder)
    brief = skill.folder is None and context_window <= _SMALL_WINDOW
    skill_text = body_for_model(skill, skill.body, settings)
    instructions = prompts.WRITE_BRIEFLY if brief else prompts.writing_instructions(skill_text)
    rules = load_rules(repository.root)
    instructions += prompts.commitlint(rules.describe())
    background = _background(repository, options, snapshot)
    budget = min(max_chars, room(context_window, len(instructions) + len(background)))
    if budget < LEAST_BUDGET:
        raise CommitError(
            f"A context of {context_window:,} tokens has no room for the change beside the skill and the hint. "
            "Shorten them, or use a larger model.",
            code="context_too_small",
        )
    packing = one_per_file(changes, budget) if per_file else pack(changes, budget, max_batches)
    overview, synthesis = "", None
    if per_file or len(packing.batches) > 1:
        overview = listing(changes, budget // 4)
        synthesis = Request(instructions, prompts.from_evidence(overview, ["(the answers so far)"], background))
        requests = [
            Request(prompts.ANALYSE, prompts.part_of_change(batch, number, len(packing.batches)))
            for number, batch in enumerate(packing.batches, 1)
        ]
    else:
        requests = [Request(instructions, prompts.whole_change(packing.batches[0], background))]
    warn_of_secrets(changes)
    if packing.clipped:
        _log.warning("The change is too large to send whole. Clipped: %s.", some_of(packing.clipped))
    return CommitPlan(
        requests=tuple(requests),
        files=tuple(each.name for each in changes),
        withheld=tuple(each.name for each in changes if each.withheld),
        masked=tuple(each.name for each in changes if each.masked),
        clipped=tuple(packing.clipped),
        synthesis=synthesis,
        max_calls=options.max_calls or (2 * len(changes) + 2 if per_file else MAX_CALLS),
        budget=budget,
        style="brief" if brief else "free" if skill.folder else "conventional",
        per_file=per_file,
        overview=overview,
        background=background,
        snapshot=snapshot,
        rules=rules,
    )


def with_note(plan: CommitPlan, note: str) -> CommitPlan:
    """`plan` with a note at the end of the request that writes the message, which leaves its cached start alone."""
    if plan.synthesis:
        return replace(plan, background=f"{plan.background}{note}\n\n")
    (request,) = plan.requests
    return replace(plan, requests=(replace(request, notes=(*request.notes, note)),))


def read_change(diffs: Diffs, options: CommitOptions) -> tuple[list[Change], Snapshot]:
    head = diffs.repository.find_commit("HEAD")
    snapshot, changes = Snapshot.take(diffs, head, _select(diffs.repository, options, head))
    if unmerged := some_of(_conflicts(diffs.repository, snapshot.selection, changes)):
        message = f"These files have conflicts: {unmerged}. Resolve them and `git add` them."
        raise CommitError(message, code="unmerged_files")
    if not changes:
        raise _no_changes(options)
    return changes, snapshot


def _conflicts(repository: Repository, selection: Selection, changes: list[Change]) -> list[str]:
    """On disk, a conflict looks like any other change, and `git commit --all` would commit its markers."""
    if selection.is_on_disk:
        return [shown(path) for path in repository.unmerged()]
    return [each.name for each in changes if each.status == "U"]


def _select(repository: Repository, options: CommitOptions, head: str | None) -> Selection:
    if options.base is not None:
        return Selection.of_branch(repository, options.base)
    base = head
    if options.amend:
        if head is None:
            raise CommitError("There is no commit to amend yet. Leave out --amend.", code="nothing_to_amend")
        base = repository.parent(head)
    return Selection(base, "tracked" if options.all else "index")


def _no_changes(options: CommitOptions) -> CommitError:
    if options.base is not None:
        return CommitError(f"HEAD has committed no change since it left {options.base}.", code="no_changes")
    if options.amend:
        return CommitError("The amended commit would be empty. Use git to amend or drop it.", code="no_changes")
    if options.all:
        return CommitError("No tracked file has changed. Stage new files with `git add`.", code="no_staged_changes")
    return CommitError("Nothing is staged. Stage your change with `git add` first.", code="no_staged_changes")


def _background(repository: Repository, options: CommitOptions, snapshot: Snapshot) -> str:
    branch = subjects = None
    if options.match_history:
        branch = snapshot.branch and shown(snapshot.branch)
        log = repository.log(snapshot.head, _HISTORY_SUBJECTS, "%s", "--no-merges") if snapshot.head else ""
        subjects = "\n".join(clip(line, 120).replace("\n", " ") for line in mask_secrets(log)[0].split("\n"))
    described = snapshot.selection
    if options.amend and snapshot.head:
        described = Selection(described.base, "commit", snapshot.head)
    return prompts.background((options.hint or "").strip(), branch, subjects, described.messages(repository))
