"""What a review gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fabrica.core.errors import FabricaError
from fabrica.core.usage import Usage, UsageTally

Priority = Literal["P0", "P1", "P2", "P3"]
SkipReason = Literal["withheld", "binary", "generated", "too_large", "submodule", "unmerged", "failed", "hidden"]


class ReviewError(FabricaError):
    """Nothing could be reviewed. `code` says why, for example `quota_exhausted` or `invalid_output`."""

    code = "review_failed"


@dataclass(frozen=True)
class Finding:
    """A defect, at lines that have been checked against the file.

    Attributes:
        priority: "P0" blocks a release, "P1" should be fixed before merging, "P2" soon, and "P3" some time.
        title: The defect in one line.
        reason: When it goes wrong, and what happens then.
        path: The file, from the repository's root.
        start_line: The first line, counted from 1. In a deleted file it is a line of its last version.
        end_line: The last line.
        code: Those lines as the file has them, with secrets masked.
        fix: What the model would do about it, if it said.
    """

    priority: Priority
    title: str
    reason: str
    path: str
    start_line: int
    end_line: int
    code: str
    fix: str | None = None


@dataclass(frozen=True)
class SkippedFile:
    """A changed file that was not reviewed, or not in full.

    `reason` is "withheld" (secret or excluded), "binary", "generated" (a lockfile or the like, of which only the start
    is sent), "too_large", "submodule" (another repository), "unmerged" (a conflict, which has no staged content),
    "failed" (the model gave no answer for its part), or "hidden" (the reviewed commits edit the `.fabrica.toml` or the
    `.gitattributes` that may exclude it).
    """

    path: str
    reason: SkipReason


@dataclass(frozen=True)
class Review:
    """The outcome of `review`. With no change to review, `files` is empty.

    Attributes:
        target: What was reviewed, in words, such as "the staged change".
        findings: The defects, most urgent first.
        dropped: How many more the model reported, about code that is not in the file.
        files: The changed files.
        not_reviewed: Those of them that the model did not see in full.
        masked: Those in which a key, token or password was masked.
        usage_by_model: What was spent.
        status: "success", or the error code of a part that failed while others were reviewed.
        error: The message of that failure.
    """

    target: str
    findings: tuple[Finding, ...] = ()
    dropped: int = 0
    files: tuple[str, ...] = ()
    not_reviewed: tuple[SkippedFile, ...] = ()
    masked: tuple[str, ...] = ()
    usage_by_model: Mapping[str, Usage] = field(default_factory=dict)
    status: str = "success"
    error: str | None = None

    @property
    def unread(self) -> tuple[str, ...]:
        """The files that should have been reviewed in full, and were not. A gate must not pass while there are any."""
        by_accident = ("too_large", "unmerged", "failed", "hidden")
        return tuple(each.path for each in self.not_reviewed if each.reason in by_accident)

    @property
    def usage(self) -> Usage:
        """What was spent, over all models."""
        return UsageTally().add_all(self.usage_by_model).total
