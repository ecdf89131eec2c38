"""Where a Temporal server is, and how to reach it."""

import asyncio
import logging
import math
import os
import re
import time
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from fabrica.core.errors import FabricaError, InputError
from fabrica.core.text import clip
from fabrica.system.extras import require_extra
from fabrica.system.files import read_bytes
from fabrica.system.routes import authorities_pem, parse_url, proxy_for

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.runtime import Runtime
    from temporalio.service import HttpConnectProxyConfig, TLSConfig

_CONNECT_SECONDS = 15
_MAX_PEM_BYTES = 2**22
_REMINDER_SECONDS = 60

File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Temporal:
    """A Temporal server, for `run_batch` and `serve_batches`. It needs the `temporal` extra.

    Args:
        address: `HOST:PORT`.
        namespace: The namespace that holds the batch.
        task_queue: A batch goes to the workers that serve the queue of this name.
        tls: Use TLS. Each of the arguments below implies it.
        tls_ca: The file of the authority that signed the server's certificate.
        tls_cert: The file of a client certificate.
        tls_key: The file of its private key.
        tls_server_name: The name in the server's certificate.
        api_key: An API key. The default is `TEMPORAL_API_KEY`.

    Example:
        report = await run_batch(Temporal("localhost:7233"), "prompts.jsonl", "results.jsonl")
    """

    address: str
    _: KW_ONLY
    namespace: str = "default"
    task_queue: str = "fabrica"
    tls: bool = False
    tls_ca: File = None
    tls_cert: File = None
    tls_key: File = None
    tls_server_name: str | None = None
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}", self.address):
            raise InputError("A Temporal address is HOST:PORT, such as localhost:7233. For TLS, add --tls.")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("A client certificate needs both --tls-cert and --tls-key.")
        if not self.namespace.strip() or not self.task_queue.strip():
            raise InputError("The namespace and the task queue each need a name.")

    def require_sdk(self) -> None:
        """Raise `MissingExtraError`, with the install command, unless Temporal's SDK is there."""
        require_extra("temporal", "Temporal")

    async def connect(self) -> "Client":
        """A client of Temporal's SDK, for calls of your own. A failure raises with the code `temporal_error`."""
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client
        from temporalio.service import RPCError, RPCStatusCode

        api_key = self.api_key or os.environ.get("TEMPORAL_API_KEY", "").strip() or None
        secure = self.tls or self.tls_ca or self.tls_cert or self.tls_server_name or api_key
        tls = self._tls_config() if secure else None
        proxy = self._proxy_config()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = await Client.connect(
                    self.address,
                    namespace=self.namespace,
                    api_key=api_key,
                    tls=tls or False,
                    http_connect_proxy_config=proxy,
                    runtime=_runtime(),
                )
                await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise self.failure(f"it has no namespace {self.namespace!r}", "Check --namespace.") from None
            raise self.failure(error, "Check the namespace and the credentials.") from None
        except (RuntimeError, ValueError, TimeoutError) as error:
            cause = "the connection was refused" if "ConnectionRefused" in str(error) else str(error) or "no answer"
            detour = f" It was tried through the proxy {proxy.target_host}; NO_PROXY exempts it." if proxy else ""
            raise self.failure(cause, f"Check that it runs there, and the --tls options.{detour}") from None
        return client

    def _tls_config(self) -> "TLSConfig":
        from temporalio.service import TLSConfig

        ca, cert, key = (
            read_bytes(path, max_bytes=_MAX_PEM_BYTES) if path else None
            for path in (self.tls_ca, self.tls_cert, self.tls_key)
        )
        ca = ca or authorities_pem()
        return TLSConfig(server_root_ca_cert=ca, domain=self.tls_server_name, client_cert=cert, client_private_key=key)

    def _proxy_config(self) -> "HttpConnectProxyConfig | None":
        """As other gRPC clients do, this follows HTTPS_PROXY with or without TLS."""
        from temporalio.service import HttpConnectProxyConfig

        proxy = proxy_for(parse_url(f"https://{self.address}", "The Temporal address"))
        if proxy is None:
            return None
        if proxy.scheme != "http":
            logging.getLogger("fabrica").warning("Temporal can use only an http:// proxy, so it connects directly.")
            return None
        return HttpConnectProxyConfig(proxy.host_and_port, proxy.login)

    def failure(self, cause: object, fix: str) -> FabricaError:
        """An error that names this server, the cause and the fix."""
        message = f"Cannot use Temporal at {self.address}: {clip(str(cause), 400).rstrip('.')}. {fix}"
        return FabricaError(message, code="temporal_error")


class _SdkLog(logging.Handler):
    """The SDK logs each retry of each call. They become debug lines, and a warning now and then."""

    _warned_at = -math.inf

    def emit(self, record: logging.LogRecord) -> None:
        log, message = logging.getLogger("fabrica"), record.getMessage()
        log.debug("%s", message)
        if "retried" in message and time.monotonic() - self._warned_at > _REMINDER_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("Temporal does not answer. Trying again.")


@cache
def _runtime() -> "Runtime":
    """The default one writes its log to stdout."""
    from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

    logger = logging.Logger("temporal")
    logger.addHandler(_SdkLog())
    forwarding = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logger))
    return Runtime(telemetry=TelemetryConfig(logging=forwarding))
