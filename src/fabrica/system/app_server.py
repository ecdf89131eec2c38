"""A client for `codex app-server`, which speaks one JSON object a line over stdio."""

import json
import os
import select
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fabrica.core.errors import ConfigurationError
from fabrica.core.version import __version__
from fabrica.system.process import child_environment, kill_group


class AppServer:
    """`with AppServer(home) as codex: codex.call("hooks/list", {...})`. Failures raise `ConfigurationError`."""

    def __init__(self, codex_home: Path, *, executable: str = "codex", timeout: float = 30.0) -> None:
        self._home, self._executable, self._timeout = codex_home, executable, timeout
        self._unread = b""
        self._calls = 0

    def __enter__(self) -> Self:
        program = shutil.which(self._executable)
        if program is None:
            raise ConfigurationError(
                f"The Codex CLI (`{self._executable}`) was not found. Install it: npm install -g @openai/codex",
                code="codex_missing",
            )
        try:
            self._process = subprocess.Popen(
                [os.path.abspath(program), "app-server"],
                cwd="/",  # away from any project's own Codex configuration
                env=child_environment(CODEX_HOME=str(self._home.absolute())),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,  # our Ctrl-C must not stop it between spending a token and saving the next
            )
        except OSError as error:
            raise _failure(f"could not be started ({error.strerror})") from None
        try:
            self.call("initialize", {"clientInfo": {"name": "fabrica", "version": __version__}})
            self._send({"method": "initialized"})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=5)
            kill_group(self._process.pid)

    def call(self, method: str, params: dict[str, Any]) -> Any:
        """The call's result. An error reply raises with the code `codex_refused`."""
        self._calls += 1
        self._send({"id": self._calls, "method": method, "params": params})
        deadline = time.monotonic() + self._timeout
        while True:
            reply = self._receive(deadline)
            if not isinstance(reply, dict) or reply.get("id") != self._calls or "method" in reply:
                continue
            if error := reply.get("error"):
                detail = error.get("message") if isinstance(error, dict) else error
                raise ConfigurationError(f"Codex refused `{method}`: {detail}", code="codex_refused")
            return reply.get("result")

    def _send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the next read reports it
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def _receive(self, deadline: float) -> object:
        assert self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while b"\n" not in self._unread:
            if not poller.poll(max(0.0, deadline - time.monotonic()) * 1000):
                raise _failure(f"did not answer within {self._timeout:g} s")
            if not (chunk := self._process.stdout.read(2**16)):
                raise _failure("ended without an answer")
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        try:
            return json.loads(line)
        except ValueError:
            return None


def _failure(what: str) -> ConfigurationError:
    return ConfigurationError(f"`codex app-server` {what}. Run it yourself to see why.", code="codex_failed")
