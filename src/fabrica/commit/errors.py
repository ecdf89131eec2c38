"""Why there is no message, or no commit."""

from fabrica.core.errors import FabricaError


class CommitError(FabricaError):
    code = "commit_failed"
