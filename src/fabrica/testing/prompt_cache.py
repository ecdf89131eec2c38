"""The tokens of a Responses request, and how many of them OpenAI's documented prompt cache would serve.

The cache belongs to one model and one session id. It serves the longest run of whole items that an earlier request
also opened with, from 1,024 tokens up, if the tools and the settings before them are the same too. From GPT-6.2 on,
`instructions` come after the input and are never cached. Unlike the real one, it is warm at once and never expires.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from fabrica.core.usage import Usage

_MIN_CACHED_TOKENS = 1024
_CHARS_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_SETTINGS = ("tools", "text", "parallel_tool_calls")
_READ_BY_THE_MODEL = ("name", "content", "text", "arguments", "input", "output", "encrypted_content")


class PromptCache:
    def __init__(self) -> None:
        self._prefixes: set[bytes] = set()  # the digest of each prefix of each request so far

    def input_usage(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> Usage:
        """Count the input of one request, and remember its prefixes for the next."""
        session = headers.get("session-id") or headers.get("session_id") or body.get("prompt_cache_key")
        effort = (body.get("reasoning") or {}).get("effort")
        settings = [body.get(key) for key in _SETTINGS]
        digest = hashlib.sha256(json.dumps([body.get("model"), session, effort, settings]).encode())

        items = body["input"] if isinstance(body["input"], list) else [body["input"]]
        if _caches_instructions(body.get("model", "")):
            items = [body.get("instructions"), *items]

        tokens = _setting_tokens(body)
        cached = 0
        for item in items:
            digest.update(json.dumps(item, sort_keys=True).encode())
            tokens += count_tokens(item)
            if digest.digest() in self._prefixes and tokens >= _MIN_CACHED_TOKENS:
                cached = tokens
            self._prefixes.add(digest.digest())
        return Usage(input_tokens=input_tokens(body), cached_tokens=cached)


def input_tokens(body: Mapping[str, Any]) -> int:
    return _setting_tokens(body) + count_tokens([body.get("instructions"), body["input"]])


def count_tokens(value: Any) -> int:
    """The tokens of an input item, or of a part of one. Ids and other bookkeeping never reach the model."""
    if isinstance(value, str):
        return -(-len(value) // _CHARS_PER_TOKEN)
    if isinstance(value, list):
        return sum(map(count_tokens, value))
    if not isinstance(value, dict):
        return 0
    if value.get("type") in ("input_image", "input_file"):
        return _IMAGE_TOKENS
    return 1 + _json_tokens(value.get("tools")) + sum(count_tokens(value.get(key)) for key in _READ_BY_THE_MODEL)


def _setting_tokens(body: Mapping[str, Any]) -> int:
    return _json_tokens(body.get("tools")) + _json_tokens((body.get("text") or {}).get("format"))


def _json_tokens(value: object) -> int:
    return count_tokens(json.dumps(value, ensure_ascii=False, separators=(",", ":"))) if value else 0


def _caches_instructions(model: str) -> bool:
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return version is None or (int(version[1]), int(version[2] or 0)) < (6, 2)
