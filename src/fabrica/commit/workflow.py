"""The commit workflow: plan, propose, commit."""

import logging
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fabrica.commit import kept, prompts
from fabrica.commit.conventions import tidied, with_trailers
from fabrica.commit.editor import edited
from fabrica.commit.errors import CommitError
from fabrica.commit.plan import CommitOptions, CommitPlan, make_plan, read_change, require_short, with_note
from fabrica.core import threads
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.ports import Model
from fabrica.core.usage import UsageTally
from fabrica.git import committing
from fabrica.git.committing import Snapshot
from fabrica.git.diffs import Diffs
from fabrica.git.packing import BUDGET_CHARS, LEAST_BUDGET
from fabrica.git.repository import MESSAGE_ONLY, Repository
from fabrica.models.providers import load_model
from fabrica.system.exclusions import settings_for
from fabrica.system.settings import Settings, load_settings

if TYPE_CHECKING:
    from fabrica.commit.drafting import Progress

_log = logging.getLogger("fabrica")


@dataclass(frozen=True)
class CommitProposal:
    """A commit message with the model's reasons for it. The lists of files are those of its `CommitPlan`."""

    message: str
    summary: str
    rationale: str
    snapshot: Snapshot = field(repr=False)  # what the message is about
    files: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()
    clipped: tuple[str, ...] = ()
    _last_call: CommitPlan | None = field(default=None, repr=False, compare=False)


class CommitWorkflow:
    """Writes a message for the staged change, and commits it. Only `edit` and `commit` write anything.

        workflow = CommitWorkflow(CommitOptions(hint="Visitors had no greeting."))
        proposal = workflow.propose_sync()
        print(workflow.commit(proposal))  # the short hash

    Args:
        options: How the message is written.
        model: A model or its name. By default the one in the settings.
        cwd: A folder in the repository. By default the current one.
        settings: Settings that are already loaded. By default they are read on first use.
    """

    def __init__(
        self,
        options: CommitOptions | None = None,
        *,
        model: Model | str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._options = options or CommitOptions()
        self._choice = model
        self._given_settings = settings
        self._folder = Path(cwd or ".").absolute()
        self._tally = UsageTally()
        self.usage_by_model = self._tally.by_model  # of every call so far, failed proposals included

    @cached_property
    def repository(self) -> Repository:
        return Repository.open(self._folder, self._options.git_timeout)

    def plan(self) -> CommitPlan:
        """Read the staged change and prepare the requests, with no model call."""
        if self._options.base is None and (operation := self.repository.unfinished_commit()):
            _log.warning(
                "A %s is in progress, and git has its own message for it: `git commit` shows that one.", operation
            )
        return self._plan(self._options, BUDGET_CHARS)

    def replan(self, proposal: CommitProposal, hint: str = "") -> CommitPlan:
        """The plan for another message than `proposal`'s. It takes one call, since the evidence is used again."""
        require_short(hint)
        return with_note(proposal._last_call or self.plan(), prompts.second_try(proposal.message, hint.strip()))

    async def propose(self, plan: CommitPlan | None = None, *, progress: "Progress | None" = None) -> CommitProposal:
        """Ask the model for a message. `progress` is called with the calls done and the calls planned."""
        await threads.in_thread(lambda: self._model)  # loading it reads files
        return await self._propose(plan or await threads.in_thread(self.plan), progress)

    def propose_sync(self, plan: CommitPlan | None = None, *, progress: "Progress | None" = None) -> CommitProposal:
        """`propose` for sync code."""
        return threads.run_sync(self.propose(plan, progress=progress))

    def reuse(self) -> CommitProposal:
        """The message that a failed `commit` kept, for what is staged now."""
        changes, snapshot = read_change(Diffs(self.repository), self._options)
        message = kept.recall(self.repository, snapshot.head)
        summary, rationale = "Kept from a commit that did not happen.", "No model was asked."
        return CommitProposal(message, summary, rationale, snapshot, tuple(each.name for each in changes))

    def edit(self, proposal: CommitProposal) -> str:
        """The message as the user leaves it in git's editor. It is kept for `reuse`, so that no typing is lost."""
        head = proposal.snapshot.head
        kept.keep(self.repository, proposal.message, head)
        try:
            message = edited(self.repository, proposal.message)
        except FabricaError as error:
            raise _kept_after(error, _flags_of(proposal.snapshot)) from None
        kept.keep(self.repository, message or proposal.message, head)
        return message

    def require_no_operation(self) -> None:
        """After `--squash` or `--no-commit`, the message is up to the user. The rest is git's to finish."""
        if (operation := self.repository.unfinished_commit()) not in (None, *MESSAGE_ONLY):
            raise CommitError(
                f"A {operation} is in progress, and git has its own message for it. Finish it with git; "
                "`fabrica commit-message` can still propose a message.",
                code="operation_in_progress",
            )

    def commit(
        self, proposal: CommitProposal, *, message: str | None = None, signoff: bool = False, no_verify: bool = False
    ) -> str:
        """Commit exactly what `proposal` describes, and return the short hash.

        Args:
            proposal: From `propose` or `reuse`.
            message: A message to take instead of the proposal's.
            signoff: Add a Signed-off-by trailer.
            no_verify: Skip the pre-commit and commit-msg hooks.
        """
        if not (message := tidied(proposal.message if message is None else message)):
            raise InputError("The commit message is empty.")
        snapshot = proposal.snapshot
        if snapshot.selection.side == "commit":
            raise InputError("This message describes commits that exist, so there is nothing to commit.")
        flags = {**_flags_of(snapshot), "--signoff": signoff, "--no-verify": no_verify}
        kept.keep(self.repository, message, snapshot.head)
        try:
            self.require_no_operation()
            snapshot.require_current(self.repository)
            short_hash = committing.commit(self.repository, message, [flag for flag, is_on in flags.items() if is_on])
        except FabricaError as error:
            raise _kept_after(error, flags) from None
        kept.forget(self.repository)
        return short_hash

    async def _propose(self, plan: CommitPlan, progress: "Progress | None") -> CommitProposal:
        from fabrica.commit.drafting import Drafting  # Pydantic is slow to load, and a refusal needs none

        effort = self._options.reasoning_effort or self._settings.reasoning_effort
        drafting = Drafting(plan, self._model, effort, progress)
        context: RunContext[None] = RunContext(parent=RunContext.current(), conversation_id=plan.conversation_id)
        try:
            with context.as_parent():
                draft, last_call = await drafting.draft()
        except CommitError as error:
            calls_left = plan.max_calls - drafting.calls_made
            if error.code != "context_length_exceeded" or calls_left < 1 or plan.budget < 2 * LEAST_BUDGET:
                raise
            # Hashes and some scripts take more tokens than a budget in characters allows for.
            _log.warning("The model's context was too small for that, so it gets half as much at a time.")
            options = replace(self._options, max_calls=calls_left)
            smaller = await threads.in_thread(self._plan, options, plan.budget // 2)
            return await self._propose(smaller, progress)
        finally:
            self._tally.add_all(context.usage_by_model)
        summary, rationale = (" ".join(tidied(text).split()) for text in (draft.summary, draft.rationale))
        message = draft.message
        if self._options.amend:
            message = await threads.in_thread(self._with_old_trailers, message, plan.snapshot)
        files = (plan.files, plan.withheld, plan.masked, plan.clipped)
        return CommitProposal(message, summary, rationale, plan.snapshot, *files, last_call)

    def _with_old_trailers(self, message: str, snapshot: Snapshot) -> str:
        """An amended commit keeps its Change-Id, its co-authors and its sign-offs."""
        assert snapshot.head
        trailers = self.repository.log(snapshot.head, 1, "%(trailers:only,unfold)")
        return with_trailers(message, trailers, self.repository.log(snapshot.head, 1, "%b"))

    def _plan(self, options: CommitOptions, max_chars: int) -> CommitPlan:
        return make_plan(self.repository, options, self._settings, self._model.context_window, max_chars)

    @cached_property
    def _settings(self) -> Settings:
        settings = self._given_settings or load_settings(cwd=self._folder)
        return settings_for(self._folder, settings, self._options.exclude)

    @cached_property
    def _model(self) -> Model:
        return load_model(self._choice, self._settings)


def _flags_of(snapshot: Snapshot) -> dict[str, bool]:
    """The flags that make `git commit` commit what `snapshot` is of."""
    return {"--all": snapshot.selection.is_on_disk, "--amend": snapshot.selection.base != snapshot.head}


def _kept_after(error: FabricaError, flags: dict[str, bool]) -> CommitError:
    command = " ".join(["fabrica commit --reuse", *(flag for flag, is_on in flags.items() if is_on)])
    return CommitError(f"{error}\nThe message is kept: `{command}` takes it up again.", code=error.code)
