"""What the router keeps in a Codex home, all in one private folder."""

import os

try:
    from _blake2 import blake2b  # `hashlib` gives the same, after loading OpenSSL for a tenth of the hook's time
except ImportError:
    from hashlib import blake2b

STATE_FOLDER = "fabrica-router"
RECEIPT = "installation.json"
JOURNAL = "journal.json"
POLICY = "policy.toml"
CACHE = "cache.json"
LOG = "decisions.jsonl"
OLDER_LOG = "decisions.1.jsonl"
LEDGERS = "sessions"


def state_path(codex_home: str | os.PathLike[str], *names: str) -> str:
    return os.path.join(codex_home, STATE_FOLDER, *names)


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
