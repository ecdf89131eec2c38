"""The message of a commit that did not happen, kept in the git folder so that it costs no second model call."""

import json
import logging
from pathlib import Path

from fabrica.commit.conventions import tidied
from fabrica.commit.errors import CommitError
from fabrica.core.errors import InputError
from fabrica.git.repository import Repository
from fabrica.system.files import read_text, write_atomic

MAX_FILE_BYTES = 2**22
_VERSION = 1


def keep(repository: Repository, message: str, head: str | None) -> None:
    write_atomic(_file(repository), json.dumps({"version": _VERSION, "head": head, "message": message}).encode())


def forget(repository: Repository) -> None:
    _file(repository).unlink(missing_ok=True)


def recall(repository: Repository, head: str | None) -> str:
    file, fix = _file(repository), "Run `fabrica commit` without --reuse."
    if not file.exists():
        raise CommitError(f"No message is kept from a failed commit. {fix}", code="no_kept_message")
    try:
        kept = json.loads(read_text(file, max_bytes=MAX_FILE_BYTES))
        if kept["version"] != _VERSION or not (message := tidied(kept["message"])):
            raise ValueError
    except (InputError, ValueError, TypeError, KeyError):
        raise CommitError(
            f"{file} is damaged, or from a newer version of Fabrica. {fix}", code="no_kept_message"
        ) from None
    if kept.get("head") != head:
        logging.getLogger("fabrica").warning("HEAD has moved since this message was kept. Check that it still fits.")
    return message


def _file(repository: Repository) -> Path:
    return repository.git_path("fabrica-message.json")
