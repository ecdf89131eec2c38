"""What the router keeps in a Codex home, all in one private folder."""

import os

STATE_FOLDER = "fabrica-router"
RECEIPT = "installation.json"
JOURNAL = "journal.json"
POLICY = "policy.toml"
OLD_CACHE = "cache.json"  # hooks before 0.3.0 left it, so a rollback removes it
LOG = "decisions.jsonl"
OLDER_LOG = "decisions.1.jsonl"
LEDGERS = "sessions"


def state_path(codex_home: str | os.PathLike[str], *names: str) -> str:
    return os.path.join(codex_home, STATE_FOLDER, *names)


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
