"""Which files with a secret's name hold nothing that commands do not know already, and so can be open to them.

The system does not say which process wrote a file. So only its content can show that it is not the user's secret.
"""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fabrica.tools.shell.repositories import Repository, content_ids
from fabrica.tools.shell.running import Span

_TEMPLATE_SUFFIXES = (".example", ".sample", ".template")
_MAX_SPELLED_BYTES = 2**16
_SETTING = re.compile(rb"[=:#\[\]{}]")  # a bare word could be a password that a project's text happens to hold


def copies(files: Sequence[str], repositories: Sequence[Repository]) -> list[str]:
    """Those that Git's history shows anyway, their copies, such as a build makes, and copies of a template."""
    committed: dict[str, str] = {}
    for repository in repositories:
        committed |= repository.committed(files)
    public = set(committed.values())
    public.update(*(content_ids(path + suffix) for path in files for suffix in _TEMPLATE_SUFFIXES))
    return [path for path in files if path in committed or (public and public & content_ids(path))]


def is_spelled_out(path: str, spans: Sequence[Span], project: Repository | None) -> bool:
    """Whether the file last changed while a command ran, and each of its lines is in a command or in the last commit.

    Only commands from before that change count. Else a model could guess at a secret until its file opened.
    """
    with suppress(OSError):
        status = os.lstat(path)
        earlier = [span for span in spans if span.began <= status.st_ctime_ns]
        is_new = any(status.st_ctime_ns <= span.ended for span in earlier)
        if is_new and stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_SPELLED_BYTES:
            said = os.fsencode("\n".join(span.line for span in earlier))
            lines = {line.strip() for line in Path(path).read_bytes().splitlines()}
            others = frozenset(line for line in lines if line not in said)
            return not others or bool(project and all(map(_SETTING.search, others)) and _are_committed(others, project))
    return False


@lru_cache(maxsize=256)
def _are_committed(lines: frozenset[bytes], project: Repository) -> bool:
    found = project.read("grep", "-I", "-h", "-F", "-f", "-", "HEAD", stdin=b"\n".join(lines))
    return all(line in found for line in lines)
