"""A Codex backend on a loopback port, as strict as the real one is known to be."""

import json
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from fabrica.system.files import write_atomic
from fabrica.testing import rules
from fabrica.testing.account import Account
from fabrica.testing.replies import Fault, Reply, Script
from fabrica.testing.streams import chat_stream, responses_stream


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    body: bytes = field(repr=False)

    @cached_property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def tool_outputs(self) -> list[Any]:
        """The tool results in the history, oldest first."""
        items = self.json.get("input") or self.json["messages"]
        return [
            each.get("output", each.get("content")) for each in items if "output" in each or each.get("role") == "tool"
        ]


class LoopbackBackend(Script[Request]):
    """Serves while it is open as a context manager. `requests` holds every model request, the refused ones too.

    Under `codex_url` it wants a login and a well-formed request. Under `openai_url` it takes any Responses or Chat
    Completions request. With a `context_window`, it refuses a request of more tokens, at four bytes a token.
    """

    def __init__(self, *, context_window: int | None = None, tls: ssl.SSLContext | None = None) -> None:
        super().__init__()
        self.account = Account()
        self.context_window, self._tls = context_window, tls
        self.refusals: list[str] = []  # why requests were refused as malformed
        self.connections = 0  # accepted so far
        self._open: set[socket.socket] = set()
        self._errors: list[Exception] = []

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.origin = f"http{'s' if self._tls else ''}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.codex_url, self.openai_url = f"{self.origin}/backend-api", f"{self.origin}/v1"
        self._stop, stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, args=(stopped,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._stop.close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._errors:
            raise self._errors[0]

    @property
    def open_connections(self) -> int:
        return len(self._open)

    def login(self, codex_home: Path, *, expired: bool = False) -> dict[str, str]:
        """Write a login into a scratch `codex_home`, and return the environment that points Fabrica here."""
        tokens = {**self.account.issue_tokens(-3600 if expired else 86_400), "account_id": self.account.id}
        stored = {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "tokens": tokens}
        stored["last_refresh"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        codex_home.mkdir(parents=True, exist_ok=True)
        write_atomic(codex_home / "auth.json", json.dumps(stored).encode(), mode=0o600)
        return {
            "CODEX_HOME": str(codex_home),
            "FABRICA_CODEX_BASE_URL": self.codex_url,
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{self.origin}/oauth/token",
        }

    def _accept(self, stopped: socket.socket) -> None:
        with self._listener, stopped, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(stopped, selectors.EVENT_READ)
            while all(key.fileobj is not stopped for key, _ in selector.select()):
                self.connections += 1
                threading.Thread(target=self._serve, args=self._listener.accept(), daemon=True).start()

    def _serve(self, connection: socket.socket, peer: Any) -> None:
        with (
            suppress(OSError),
            self._tls.wrap_socket(connection, server_side=True) if self._tls else connection as stream,
        ):
            self._open.add(stream)
            try:
                _Handler(stream, peer, self)  # type: ignore[arg-type]
            finally:
                self._open.discard(stream)

    def _answer(self, request: Request) -> Reply | Fault:
        path, account = urlsplit(request.path).path, self.account
        is_codex, is_model = (
            path.startswith("/backend-api/"),
            bool(request.body) and path.endswith(("/responses", "/completions")),
        )
        if is_model:
            self.requests.append(request)
        if is_codex and request.headers.get("authorization", "").removeprefix("Bearer ") not in account.access_tokens:
            return Fault.http(
                401, {"detail": "Could not parse your authentication token. Please try signing in again."}
            )
        if is_model:
            if is_codex and (refusal := rules.refusal(request.json, account.models)):
                self.refusals.append(refusal.body.decode())
                return refusal
            if self.context_window and len(request.body) // 4 > self.context_window:
                return Fault.failed("context_length_exceeded", "Your input exceeds the context window of this model.")
            try:
                return self._next_step(request)
            except Exception as error:  # such as a failed assertion in a step, which a retry would hide
                self._errors.append(error)
                return Fault.http(400, {"detail": f"The script raised {error!r}"})
        if path == "/oauth/token":
            return Fault.http(*account.refresh(request.json["refresh_token"]))
        documents = {
            "/backend-api/wham/usage": account.usage,
            "/backend-api/wham/accounts/check": account.workspaces,
            "/backend-api/codex/models": account.catalog if "client_version=" in request.path else None,
            "/v1/models": lambda: {"data": [{"id": name} for name in account.models]},
        }
        document = documents.get(path)
        return Fault.http(200, document()) if document else Fault.http(404, {"detail": "Not Found"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        backend: LoopbackBackend = self.server  # type: ignore[assignment]
        length = int(self.headers.get("content-length", 0))
        request = Request(
            self.path, {name.lower(): value for name, value in self.headers.items()}, self.rfile.read(length)
        )
        if len(request.body) < length:  # the client died while it was sending
            self.close_connection = True
            return
        step = backend._answer(request)
        if isinstance(step, Reply):
            time.sleep(step.delay)
            if step.used_percent is not None:
                backend.account.used_percent = step.used_percent
        headers = backend.account.quota_headers() if request.path.endswith("/codex/responses") else {}
        if isinstance(step, Fault) and (step.body or step.status != 200):
            self._write(step.status, {**headers, **step.headers, "content-length": str(len(step.body))}, step.body)
            return
        render = chat_stream if "/completions" in request.path else responses_stream
        events = render(step, request.json.get("model", ""), length // 4)
        ending = step.then if isinstance(step, Fault) else "end"
        body = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, *[b""] * (ending == "end")])
        self._write(200, {**headers, "transfer-encoding": "chunked"}, body)  # like the real one, with no Content-Type
        if ending == "hang":
            self.rfile.read(1)  # until the client gives up
        self.close_connection = ending != "end"

    do_GET = do_POST

    def _write(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status} Scripted\r\n{head}\r\n".encode() + body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
