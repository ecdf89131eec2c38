"""From a staged change to evidence, a message and a commit."""

from fabrica.commit.errors import CommitError
from fabrica.commit.plan import CommitOptions, CommitPlan
from fabrica.commit.workflow import CommitProposal, CommitWorkflow
from fabrica.git.repository import GitError

__all__ = ["CommitError", "CommitOptions", "CommitPlan", "CommitProposal", "CommitWorkflow", "GitError"]
