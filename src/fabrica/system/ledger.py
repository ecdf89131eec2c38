"""The ledger: a line for each request to a model, with what it cost and none of its content.

A line is a JSON array of the version, time, command, project, session, model, input tokens, cached tokens, output
tokens, reasoning tokens and credits. It is appended with one write, so processes need no lock, and one that is killed
leaves a whole line or none.
"""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from fabrica.core.codec import check_version
from fabrica.core.usage import Usage
from fabrica.system import paths

VERSION = 1
COLUMNS = {"day": 1, "command": 2, "project": 3, "session": 4, "model": 5}  # that totals can be grouped by
_DAY_CHARS = len("2026-12-31")
_CHUNK_BYTES = 2**15
_encode = json.JSONEncoder(separators=(",", ":")).encode

_commands = ["python"]  # the last one is running
test_servers: set[str] = set()  # the base URLs of the scripted backends that are serving in this process


def ledger_file() -> Path:
    return paths.data_dir() / "ledger.jsonl"


@contextmanager
def running(command: str) -> Iterator[None]:
    """Record the requests that any thread makes in this block under the name of a command."""
    _commands.append(command)
    try:
        yield
    finally:
        _commands.pop()


def record(path: Path, model: str, usage: Usage, session: str | None = None, folder: str | None = None) -> None:
    """Add one request. A failure is only a warning, since the answer matters more than its record."""
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    project = None
    with suppress(OSError):  # the working folder has been deleted
        project = _project_of(os.path.abspath(folder) if folder else os.getcwd())
    tokens = [usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens]
    entry = [VERSION, time, _commands[-1], project, _text(session), _text(model), *tokens, usage.credits]
    try:
        _append(path, _encode(entry).encode() + b"\n")
    except OSError as error:
        _warn_once(path, error.strerror)


@lru_cache
def _project_of(folder: str) -> str | None:
    return _text(str(paths.project_folders(Path(folder))[-1]))


def _text(name: str | None) -> str | None:
    """A name that is not valid Unicode would make its line unreadable."""
    return name and name.encode(errors="replace").decode()


def _append(path: Path, line: bytes) -> None:
    if not os.path.exists(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    try:
        os.write(descriptor, line)
    finally:
        os.close(descriptor)


@cache
def _warn_once(path: Path, cause: str) -> None:
    message = "Usage is not being recorded: %s cannot be written (%s). Fix that, or set `ledger = false`."
    logging.getLogger("fabrica").warning(message, path, cause)


@dataclass(slots=True)
class Total:
    """What some requests add up to. `credits` leaves out the `unrated_requests`, whose models had no rate."""

    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    credits: float = 0.0
    unrated_requests: int = 0


def totals(path: Path, by: str, since: date | None = None) -> dict[str | None, Total]:
    """Add up the requests from the day `since` on, for each value of the column `by`."""
    column = COLUMNS[by]
    first_day = since.isoformat() if since else ""
    groups: dict[str | None, Total] = defaultdict(Total)
    damaged = 0
    for entry in chain.from_iterable(_chunks(path)):
        try:
            if entry[0] != VERSION:
                check_version(entry[0], VERSION, f"The ledger {path}")
            _, time, _, _, _, _, input_tokens, cached_tokens, output_tokens, reasoning_tokens, credits, *_ = entry
            if time < first_day:
                continue
            total = groups[time[:_DAY_CHARS] if by == "day" else entry[column]]
            if credits is None:
                total.unrated_requests += 1
            else:
                total.credits += credits
            total.input_tokens += input_tokens
            total.cached_tokens += cached_tokens
            total.output_tokens += output_tokens
            total.reasoning_tokens += reasoning_tokens
            total.requests += 1
        except (TypeError, ValueError, LookupError):
            damaged += 1
    if damaged:
        logging.getLogger("fabrica").warning("Damaged lines of %s that are left out: %d.", path, damaged)
    return {key: total for key, total in groups.items() if total.requests}


def _chunks(path: Path) -> Iterator[list[Any]]:
    """The values of many lines at a time, which is much faster than one by one. A damaged line's is None."""
    from pydantic_core import from_json

    if not path.is_file():
        return
    with path.open("rb") as file:
        while lines := file.read(_CHUNK_BYTES) + file.readline():
            array = b"[%s]" % lines.rstrip().replace(b"\n", b",")
            try:
                yield from_json(array, allow_inf_nan=False, cache_strings=False)
            except ValueError:
                yield [_salvaged(line) for line in lines.splitlines() if line.strip()]


def _salvaged(line: bytes) -> Any:
    """The last entry of a line. A full disk can cut an entry short, and the next one is then written after it."""
    from pydantic_core import from_json

    start = max(0, line.rfind(b'[%d,"' % VERSION))
    try:
        return from_json(line[start:], allow_inf_nan=False)
    except ValueError:
        return None
