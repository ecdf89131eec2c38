"""A Codex backend on a loopback port, as strict as the real one is known to be."""

import json
import selectors
import socket
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from fabrica.core.usage import Usage
from fabrica.models.compression import decompress
from fabrica.models.failures import failure
from fabrica.models.rates import RATES
from fabrica.system import ledger
from fabrica.system.files import write_atomic
from fabrica.testing import rules, streams
from fabrica.testing.account import Account
from fabrica.testing.prompt_cache import PromptCache, input_tokens
from fabrica.testing.replies import Fault, Reply, Script


@dataclass(frozen=True)
class Request:
    """One request that the backend received. Its `body` is no longer compressed.

    If it came on a WebSocket, `frame` is what was sent, and `body` has the history that the server remembered too.
    """

    path: str
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    body: bytes = field(repr=False)
    frame: bytes | None = field(default=None, repr=False)

    @cached_property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def instructions(self) -> str:
        """The instructions of a Responses request: its field of that name, or the developer message that opens it."""
        if "instructions" in self.json:
            return str(self.json["instructions"])
        match self.json["input"]:
            case [{"role": "developer", "content": [{"text": str(text)}]}, *_]:
                return text
        return ""

    @property
    def items(self) -> list[Any]:
        """The input of a Responses request, without the message that holds the instructions."""
        is_in_input = self.instructions and "instructions" not in self.json
        return list(self.json["input"][1:] if is_in_input else self.json["input"])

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
    Completions request. With a `context_window`, it refuses a request of more tokens, at four characters a token.

    Under `codex_url` it refuses unsupported parameters, a system message, a call without a result, a schema that is not
    strict, a bad image, another model's reasoning and an unknown model. Its WebSocket remembers only a connection's
    latest response. A model that you point at it writes nothing to your ledger.

    Attributes:
        account: The made-up account: its `models`, `used_percent` and tokens.
        rules: Further checks, each a function from a model request to the `Fault` that refuses it, or None.
        refusals: The body of each refusal by a rule.
        websocket: Whether the Responses paths take a WebSocket. Set it to False for a server that speaks only POST.
        usages: What each reply to a Responses request was billed, by the documented rules of the prompt cache.

    Example:
        with LoopbackBackend().script("Hello") as backend:
            Agent(model=ResponsesModel("any", base_url=backend.openai_url)).run_sync("Hi")
    """

    def __init__(self, *, context_window: int | None = None, tls: ssl.SSLContext | None = None) -> None:
        super().__init__()
        self.account = Account()
        self.context_window, self._tls = context_window, tls
        self.rules: list[Callable[[Request], Fault | None]] = [self._codex_rules]
        self.refusals: list[str] = []
        self.usages: list[Usage] = []
        self._cache = PromptCache()
        self.websocket = True
        self.connections = 0  # accepted so far
        self._open: set[socket.socket] = set()
        self._deferred: dict[str | None, list[Fault]] = defaultdict(list)  # by session: see `SocketSession`
        self._errors: list[Exception] = []

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.origin = f"http{'s' if self._tls else ''}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.codex_url, self.openai_url = f"{self.origin}/backend-api", f"{self.origin}/v1"
        ledger.test_servers.add(f"{self.origin}/")
        self._stop, stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, args=(stopped,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        ledger.test_servers.discard(f"{self.origin}/")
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

    def answer(self, request: Request) -> Reply | Fault:
        """What any request gets. A subclass may serve more paths."""
        path = urlsplit(request.path).path
        is_model = bool(request.body) and path.endswith(("/responses", "/completions"))
        if is_model:
            self.requests.append(request)
        if refusal := self._login_refusal(request):
            return refusal
        return self._model_answer(request) if is_model else self._document(path, request)

    def handshake_refusal(self, request: Request) -> Fault | None:
        """What a request for a WebSocket gets in place of one, if anything."""
        path = urlsplit(request.path).path
        lacks_beta = path.startswith("/backend-api/") and "openai-beta" not in request.headers
        if not self.websocket or not path.endswith("/responses") or lacks_beta:
            return Fault.http(426, {"detail": "Use POST."})
        return self._login_refusal(request)

    def _login_refusal(self, request: Request) -> Fault | None:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/backend-api/") and token not in self.account.access_tokens:
            detail = "Could not parse your authentication token. Please try signing in again."
            return Fault.http(401, {"detail": detail})
        return None

    def _step(self, request: Request) -> Reply | Fault:
        """The answer to a request on either transport, once its delay has passed."""
        if deferred := self._deferred.get(request.headers.get("session-id")):
            return deferred.pop(0)
        step = self.answer(request)
        if isinstance(step, Reply):
            time.sleep(step.delay)
            if step.used_percent is not None:
                self.account.used_percent = step.used_percent
        return step

    def _serve_socket(self, connection: socket.socket, handshake: Request) -> None:
        from fabrica.testing.websocket import SocketSession

        SocketSession(
            connection,
            answer=lambda body, frame: self._step(replace(handshake, body=body, frame=frame)),
            defer=lambda fault: self._deferred[handshake.headers.get("session-id")].append(fault),
            quota=self.account.quota_frame if handshake.path.endswith("/codex/responses") else None,
        ).serve(handshake.path, handshake.headers)

    def _model_answer(self, request: Request) -> Reply | Fault:
        try:
            for rule in self.rules:
                if refusal := rule(request):
                    self.refusals.append(refusal.body.decode())
                    return refusal
            if self.context_window and _tokens(request) > self.context_window:
                return Fault.failed("context_length_exceeded", "Your input exceeds the context window of this model.")
            step = self._next_step(request)
            return self._billed(step, request) if isinstance(step, Reply) and "input" in request.json else step
        except Exception as error:  # such as a failed assertion in a step, which a retry would hide
            self._errors.append(error)
            return Fault.http(400, {"detail": f"The script raised {error!r}"})

    def _billed(self, reply: Reply, request: Request) -> Reply:
        """Give `reply` the usage that the prompt cache makes of `request`, unless the script gave it one."""
        output = Usage(output_tokens=streams.output_tokens(reply))
        usage = replace(reply.usage or self._cache.input_usage(request.json, request.headers) + output, requests=1)
        if rate := RATES.get(request.json.get("model")):
            usage = replace(usage, credits=rate.credits(usage))
        self.usages.append(usage)
        return replace(reply, usage=usage)

    def _codex_rules(self, request: Request) -> Fault | None:
        return rules.refusal(request.json, self.account.models) if request.path.startswith("/backend-api/") else None

    def _document(self, path: str, request: Request) -> Fault:
        account = self.account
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


def _tokens(request: Request) -> int:
    return input_tokens(request.json) if "input" in request.json else len(request.body) // 4


def _whole(step: Reply | Fault, request: Request) -> Fault:
    """The answer to a request that did not ask for a stream."""
    headers = {"content-type": "application/json"}
    if isinstance(step, Fault):
        response = step.events[-1].get("response", {}) if step.events else {}
        error = response.get("error") or {"code": "server_error", "message": "The answer was cut short."}
        return Fault.http(500 if failure(error).retryable else 400, {"error": error}, headers)
    render = streams.chat_document if "/completions" in request.path else streams.responses_document
    tools = rules.declarations(request.json)
    return Fault.http(200, render(step, request.json.get("model", ""), len(request.body) // 4, tools), headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        backend: LoopbackBackend = self.server  # type: ignore[assignment]
        request = self._read_request()
        if request is None:  # the client died while it was sending
            self.close_connection = True
            return
        if request.headers.get("upgrade", "").lower() == "websocket":
            self._upgrade(backend, request)
            return
        step = backend._step(request)
        headers = backend.account.quota_headers() if request.path.endswith("/codex/responses") else {}
        if isinstance(step, Fault) and step.is_http:
            self._send(step, headers)
        elif request.json.get("stream"):
            self._stream(step, request, headers)
        else:
            self._send(_whole(step, request), headers)

    do_GET = do_POST

    def _upgrade(self, backend: LoopbackBackend, request: Request) -> None:
        if refusal := backend.handshake_refusal(request):
            self._send(refusal, {})
        else:
            self.close_connection = True
            backend._serve_socket(self.connection, request)

    def _read_request(self) -> Request | None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return None
        return Request(self.path, headers, decompress(body) if headers.get("content-encoding") == "zstd" else body)

    def _send(self, reply: Fault, headers: Mapping[str, str]) -> None:
        self._write(reply.status, {**headers, **reply.headers, "content-length": str(len(reply.body))}, reply.body)

    def _stream(self, step: Reply | Fault, request: Request, headers: Mapping[str, str]) -> None:
        render = streams.chat_stream if "/completions" in request.path else streams.responses_stream
        events = render(step, request.json.get("model", ""), len(request.body) // 4, rules.declarations(request.json))
        ending = step.then if isinstance(step, Fault) else "end"
        if ending == "end":
            events.append(b"")
        body = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in events)
        self._write(200, {**headers, "transfer-encoding": "chunked"}, body)  # like the real one, with no Content-Type
        if ending == "hang":
            self.rfile.read(1)  # until the client gives up
        self.close_connection = ending != "end"

    def _write(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status} Scripted\r\n{head}\r\n".encode() + body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
