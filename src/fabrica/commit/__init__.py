"""From a staged change to evidence, a message and a commit.

The built-in format has one subject, `type(scope): description`, of at most 72 characters, and a blank line before the
body. The type is feat, fix, perf, refactor, style, docs, test, build, ci, revert or chore, and a `!` needs a `BREAKING
CHANGE: ` footer. Fences and quotes around a message are removed. Any other fault goes back to the model once. These
checks do not apply with another skill. A model with a context of 8,192 tokens or less gets a short prompt, and its
first sentence is cut to a valid subject.

commitlint's settings are read from `.commitlintrc` (also as `.json`, `.yaml` or `.yml`), `package.json` or
`package.yaml`, of up to 1 MiB, and hold with any skill. They may extend the conventional or the angular preset, or a
JSON file in the repository. A rule of level 1 is asked for, and one of level 2 is enforced. The rules that are followed
are `enum`, `case`, `empty`, `full-stop`, `leading-blank`, `trim`, `exclamation-mark` and the lengths. Under a header
pattern of your own, the type, scope and subject go unchecked.

The strategy `packed` cuts lockfiles and minified files to 2,000 characters if the diff is too large, and then the
largest files to one size. If the context overflows all the same, it packs again at half the size. The strategy
`per-file` makes a call for each file and one for the message, and refuses over 25 files or 50,000 characters of
evidence.

`all` is refused while a file is in conflict. Committing is refused during a merge, rebase, cherry-pick, revert or `git
am`, but not at a rebase's `edit`, `break` or `exec` stop. After a failed commit, the message stays in
`fabrica-message.json` in the git folder until the next one succeeds.
"""

from fabrica.commit.errors import CommitError
from fabrica.commit.plan import CommitOptions, CommitPlan
from fabrica.commit.workflow import CommitProposal, CommitWorkflow
from fabrica.git.repository import GitError

__all__ = ["CommitError", "CommitOptions", "CommitPlan", "CommitProposal", "CommitWorkflow", "GitError"]
