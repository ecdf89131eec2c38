"""Counts each session's children, across the hook processes that parallel spawns start at once.

An allowed spawn takes a place at once, and the child's start confirms it. Codex may still refuse the spawn without
telling any hook, so a place that stays unconfirmed is given back, provided that starts are known to reach us.
"""

import fcntl
import os
import time

from fabrica.router.state import LEDGERS, private, state_path

_CONFIRM_SECONDS = 120
_KEEP_SECONDS = 90 * 86400  # a resumed session keeps its count


def take_place(codex_home: str, session_id: str, limit: int) -> bool:
    os.makedirs(state_path(codex_home, LEDGERS), mode=0o700, exist_ok=True)
    with open(_path(codex_home, session_id), "a+", opener=private) as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        ledger.seek(0)
        now = time.time()
        if _children(ledger.read().splitlines(), now) >= limit:
            return False
        ledger.write(f"{now} allowed\n")
        return True


def confirm_start(codex_home: str, session_id: str, agent_id: str) -> None:
    if os.path.exists(path := _path(codex_home, session_id)):
        with open(path, "a", opener=private) as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            ledger.write(f"{time.time()} {_digest(agent_id)}\n")


def forget_old_sessions(codex_home: str) -> None:
    with os.scandir(state_path(codex_home, LEDGERS)) as ledgers:
        for ledger in ledgers:
            if ledger.stat().st_mtime < time.time() - _KEEP_SECONDS:
                os.unlink(ledger)


def _children(lines: list[str], now: float) -> int:
    started: set[str] = set()
    waiting: list[float] = []
    for line in lines:
        moment, _, event = line.partition(" ")
        if event == "allowed":
            waiting.append(float(moment))
        elif event not in started:
            started.add(event)
            waiting = [since for since in waiting if since > float(moment) - _CONFIRM_SECONDS][1:]
    return len(started) + sum(not started or since > now - _CONFIRM_SECONDS for since in waiting)


def _path(codex_home: str, session_id: str) -> str:
    return state_path(codex_home, LEDGERS, f"{_digest(session_id)}.v1")


def _digest(identifier: str) -> str:
    from hashlib import blake2b  # it loads OpenSSL, which only a hook that counts children needs

    return blake2b(identifier.encode(errors="replace"), digest_size=16).hexdigest()
