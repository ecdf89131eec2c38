"""llama.cpp in a child process, where its logs, signal handlers and aborts cannot reach ours."""

import atexit
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from fabrica.core.errors import ModelError
from fabrica.core.text import clip, printable
from fabrica.system.process import child_environment

_READY = b"fabrica-listening "
_servers: dict[tuple[Path, int], "Server"] = {}
_starting = threading.Lock()


@dataclass(frozen=True)
class Server:
    url: str
    key: str = field(repr=False)
    process: "subprocess.Popen[bytes]"

    @property
    def running(self) -> bool:
        return self.process.poll() is None


def server_for(path: Path, window: int) -> Server:
    """One a model for the whole program, until it exits: loading takes seconds, and the weights are large."""
    key = path.resolve(), window
    with _starting:
        if key not in _servers or not _servers[key].running:
            _servers[key] = _start(*key)
        return _servers[key]


def _start(path: Path, window: int) -> Server:
    orders = {"path": str(path), "window": window, "key": os.urandom(24).hex(), "threads": _threads()}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # Threads that spin while they wait slow the model down many times over when anything else wants a core.
            env={"OMP_WAIT_POLICY": "passive", **child_environment()},
            start_new_session=True,  # Ctrl-C stops a request, and the model stays loaded for the next
        )
        assert process.stdin and process.stdout
        atexit.register(_stop, process)
        process.stdin.write(json.dumps(orders).encode() + b"\n")
        process.stdin.flush()
        for line in process.stdout:
            if line.startswith(_READY):
                return Server(line.removeprefix(_READY).decode().strip(), str(orders["key"]), process)
        process.wait()
        log.seek(0)
        said = printable(log.read().decode(errors="replace"))
    logging.getLogger("fabrica").debug("llama.cpp ended with status %d:\n%s", process.returncode, said)
    cause = clip(said.strip().partition("\n")[0], 300) or f"it ended with status {process.returncode}"
    raise ModelError(
        f"llama.cpp cannot load {path} ({cause}). Fetch the file again if it is damaged; if memory is short, choose a "
        "smaller model or context window.",
        code="invalid_model",
    )


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with process:  # closes the pipes, and waits
        process.kill()


def _threads() -> int:
    """-1 lets llama.cpp count the machine's cores, which is too many where this process may use only some."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed if allowed and allowed != os.cpu_count() else -1
