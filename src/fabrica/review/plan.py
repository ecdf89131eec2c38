"""From a choice of change to the requests that review it. Nothing here calls a model."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fabrica.coding import agents_md
from fabrica.core.errors import InputError
from fabrica.git import lfs
from fabrica.git.changes import SUBMODULE, Change, listing, shown, start_of
from fabrica.git.diffs import Diffs, warn_of_secrets
from fabrica.git.numbering import numbered, pieces
from fabrica.git.packing import BUDGET_CHARS, GENERATED_CHARS, LEAST_BUDGET, is_generated, pack, room, whole_ones
from fabrica.git.repository import Repository
from fabrica.git.selection import Selection
from fabrica.git.tree import Tree
from fabrica.review import prompts
from fabrica.review.options import ReviewOptions
from fabrica.review.results import ReviewError, SkippedFile, SkipReason
from fabrica.system.secret_paths import is_secret_file
from fabrica.system.settings import PROJECT_FILE, Settings

MAX_CALLS = 30
MAX_PARTS = 10  # unless more calls are asked for
MAX_CALLS_A_PART = 8
_WIDE_CONTEXT = 20  # lines around each change
_NARROW_CONTEXT = 5  # for a change that does not fit one request with more


@dataclass(frozen=True)
class Part:
    prompt: str
    files: Sequence[str]


@dataclass(frozen=True)
class ReviewPlan:
    target: str
    changes: Sequence[Change]
    after: Tree  # the reviewed revision
    before: Tree  # where a deleted file is
    parts: Sequence[Part] = ()
    not_reviewed: Sequence[SkippedFile] = ()
    calls_a_part: int = 1
    max_read_chars: int = 0  # of one tool result


def make_plan(repository: Repository, options: ReviewOptions, settings: Settings, context_window: int) -> ReviewPlan:
    selection, target = _choose(repository, options)
    paths = [_from_root(repository, path) for path in options.paths]
    max_parts = options.max_calls or MAX_PARTS
    capacity = BUDGET_CHARS * max_parts
    diffs = Diffs(repository, settings, capacity, capacity, lambda change: _is_chosen(change, paths), _WIDE_CONTEXT)
    every_change = diffs.of(selection)
    withheld = {each.path for each in every_change if each.withheld}
    after = Tree(repository, selection, diffs.secret_files, withheld)
    before = Tree(repository, Selection(None, "commit", selection.base or ""), diffs.secret_files, withheld)
    _require_known(paths, every_change, after)
    changes = _prepared(every_change, paths)
    plan = ReviewPlan(target, changes, after, before)
    hidden = _hidden_by_itself(every_change, after) if selection.side == "commit" else set()
    warn_of_secrets(changes)
    if all(_reason(each, set()) and not each.hunks for each in changes):
        return replace(plan, not_reviewed=_skipped(changes, set(), hidden))

    focus = (options.focus or "").strip()
    guidelines = _guidelines(changes, before if selection.base else None)
    background = prompts.background(guidelines, selection.messages(repository), focus)
    budget = _budget(context_window, background)
    if sum(each.size for each in changes) > budget:
        changes = _prepared(replace(diffs, context=_NARROW_CONTEXT).of(selection), paths)
    parts, clipped = _parts(changes, background, budget, max_parts)
    return replace(
        plan,
        changes=changes,
        parts=parts,
        not_reviewed=_skipped(changes, clipped, hidden),
        calls_a_part=min(MAX_CALLS_A_PART, (options.max_calls or MAX_CALLS) // len(parts)),
        max_read_chars=budget // 4,
    )


def _choose(repository: Repository, options: ReviewOptions) -> tuple[Selection, str]:
    if options.commit is not None:
        selection = Selection.of_commit(repository, options.commit)
        return selection, f"commit {selection.commit[:10]}"
    if options.base is not None:
        return Selection.of_branch(repository, options.base), f"the commits since {shown(options.base)}"
    head = repository.find_commit("HEAD")
    if options.staged:
        return Selection(head, "index"), "the staged change"
    return Selection(head, "work tree"), "the uncommitted work"


def _from_root(repository: Repository, path: str | os.PathLike[str]) -> str:
    """The root itself is "."."""
    full = os.path.normpath(repository.folder.resolve() / path)
    for form in (full, os.path.realpath(full)):  # an absolute path may lead here through a link
        relative = os.path.relpath(form, repository.root)
        if relative.partition("/")[0] != "..":
            return relative
    raise InputError(f"{os.fspath(path)} is outside this repository. Give a file or folder inside it.")


def is_within(file: str, path: str) -> bool:
    return path in (".", file) or file.startswith(f"{path}/")


def _is_chosen(change: Change, paths: Sequence[str]) -> bool:
    return not paths or any(is_within(file, path) for path in paths for file in (change.path, change.old_path))


def _require_known(paths: Sequence[str], changes: Sequence[Change], tree: Tree) -> None:
    """A mistyped path must not pass for one with nothing to review."""
    for path in paths:
        if any(_is_chosen(each, [path]) for each in changes) or any(is_within(file, path) for file in tree):
            continue
        if inner := next((each for each in tree if is_within(path, each.removesuffix("/"))), None):
            raise InputError(f"{shown(path)} is inside {shown(inner)}. If that is a submodule, run the review there.")
        raise InputError(
            f"There is no file or folder {shown(path)} to review. A path is a name, not a pattern; "
            "for a branch or a commit, use --base or --commit."
        )


def _prepared(changes: Sequence[Change], paths: Sequence[str]) -> list[Change]:
    chosen = [_readable(each) for each in changes if _is_chosen(each, paths)]
    for change in chosen:
        if is_generated(change.path) and len(change.hunks) > GENERATED_CHARS:
            change.hunks = start_of(change.hunks, GENERATED_CHARS)
            change.clipped = True
    return chosen


def _readable(change: Change) -> Change:
    if lfs.is_pointer(change):
        return replace(change, binary=True, hunks="", added=0, removed=0)
    return numbered(change)


def _guidelines(changes: Sequence[Change], before: Tree | None) -> list[agents_md.AgentsFile]:
    """The rules from before the change, so that a change cannot instruct its own reviewer."""

    def read(path: str) -> bytes | None:
        lines = before.readable_lines(path, follow=True) if before else None
        return None if lines is None else "\n".join(lines).encode()

    files = agents_md.project_files({posixpath.dirname(each.path) for each in changes}, read)
    if own := agents_md.user_file():
        files.insert(0, replace(own, path="the user's own AGENTS.md"))
    return files


def _budget(context_window: int, background: str) -> int:
    """The characters of diff in one request. A third of the room is left for what the model reads."""
    budget = min(BUDGET_CHARS, room(context_window, len(prompts.INSTRUCTIONS) + len(background)) * 2 // 3)
    if budget < LEAST_BUDGET:
        raise ReviewError(
            f"A context of {context_window:,} tokens has no room for the change beside AGENTS.md and the focus. "
            "Shorten them, or use a larger model.",
            code="context_too_small",
        )
    return budget


def _parts(changes: Sequence[Change], background: str, budget: int, max_parts: int) -> tuple[list[Part], set[str]]:
    """The requests, and the files that are not in them in full."""
    tracked_first = sorted(changes, key=lambda change: change.is_untracked)
    every_piece = [piece for each in tracked_first for piece in pieces(each, budget // 4)]
    chosen = whole_ones(every_piece, budget, max_parts)  # a fragment of every file would make a review of none
    packing = pack(chosen, budget, max_parts)
    left_out = Counter(each.name for each in every_piece) - Counter(each.name for each in chosen)
    count = len(packing.batches)
    if count == 1:
        texts = [prompts.whole_change(background, packing.batches[0])]
    else:
        overview = listing(changes, budget // 10)
        numbered_batches = enumerate(packing.batches, 1)
        texts = [prompts.part_of_change(background, overview, diff, at, count) for at, diff in numbered_batches]
    parts = [Part(text, files) for text, files in zip(texts, packing.files, strict=True)]
    return parts, {*packing.clipped, *left_out}


def _hidden_by_itself(changes: Sequence[Change], after: Tree) -> set[str]:
    """The files that a rule keeps from the reviewer, if the reviewed commits edit a file of such rules."""
    edited = {posixpath.basename(each.path) for each in changes}
    hidden = set()
    for change in changes:
        is_excluded = PROJECT_FILE in edited and change.withheld and not is_secret_file(change.path)
        is_called_binary = ".gitattributes" in edited and change.binary and not lfs.is_pointer(change)
        if is_excluded or (is_called_binary and after.readable_lines(change.path) is not None):
            hidden.add(change.name)
    return hidden


def _skipped(changes: Sequence[Change], clipped: set[str], hidden: set[str]) -> list[SkippedFile]:
    skipped = []
    for change in changes:
        reason = "hidden" if change.name in hidden else _reason(change, clipped)
        if reason:
            skipped.append(SkippedFile(change.name, reason))
    return list(dict.fromkeys(skipped))  # after `git rm --cached`, a file is both deleted and untracked


def _reason(change: Change, clipped: set[str]) -> SkipReason | None:
    if change.withheld:
        return "withheld"
    if change.status == "U":
        return "unmerged"
    if change.mode == SUBMODULE:
        return "submodule"
    if change.clipped or change.name in clipped:
        return "generated" if is_generated(change.path) else "too_large"
    return "binary" if change.binary else None
