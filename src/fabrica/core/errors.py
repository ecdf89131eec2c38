"""Every failure that Fabrica expects. The message names the cause and the fix; `code` is stable.

FabricaError
├── InputError             an argument or a file cannot be used
│   └── ToolSignatureError
├── ConfigurationError     a setting or the machine is not set up for this
├── MissingExtraError      an optional package is not installed
├── ToolError              raised by a tool: the model reads the message and the run goes on
│   ├── ToolsetClosedError
│   └── ModelRetry         raised by a check: the model reads the message and answers again
├── RunFailedError         the output of a failed run was asked for
└── ModelError             a model request failed
    ├── AuthenticationError
    ├── ContentError
    └── QuotaError
"""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from fabrica.core.details import Details
    from fabrica.core.usage import Usage

    class PartialResponse(Protocol):
        """A `ModelResponse`, whose module imports this one."""

        @property
        def text(self) -> str: ...

        @property
        def model(self) -> str: ...

        @property
        def usage(self) -> Usage: ...


class FabricaError(Exception):
    """The base of every error that Fabrica raises on purpose. Decide by its `code`, and show its message."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InputError(FabricaError, ValueError):
    """An argument or a file cannot be used. It is also a `ValueError`."""

    code = "invalid_input"


class ToolSignatureError(InputError, TypeError):
    code = "invalid_tool"


class ConfigurationError(FabricaError, ValueError):
    """A setting is wrong, or the machine is not set up for what was asked."""

    code = "configuration_error"


class MissingExtraError(FabricaError, ImportError):
    code = "missing_extra"


class ToolError(FabricaError):
    """Raise it in a tool to give the model just your message: `raise ToolError("That order has shipped.")`."""

    code = "tool_failure"

    def __init__(self, message: str, *, code: str | None = None, details: "Details | None" = None) -> None:
        super().__init__(message, code=code)
        self.details = details


class RunFailedError(FabricaError):
    """`result.output` was read after a failed run. Its `code` is the run's status."""

    code = "run_failed"


class ToolsetClosedError(ToolError):
    """The server behind a toolset has ended, so its tools need a new `open()`."""


class ModelRetry(ToolError):
    """Raise it in an agent's `check` to send the answer back. The model reads the message and answers again.

    def check(invoice: Invoice) -> None:
        if invoice.total != sum(line.amount for line in invoice.lines):
            raise ModelRetry("The lines do not add up to the total.")
    """


class ModelError(FabricaError):
    """A model request failed. If it is `retryable`, `retry_after` may say how many seconds to wait."""

    code = "llm_error"
    partial: "PartialResponse | None" = None  # what an incomplete response held, and what it cost
    advice = ""  # the end of the message, if that says what happens next

    def __init__(
        self, message: str, *, code: str | None = None, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.retryable = retryable
        self.retry_after = retry_after


class AuthenticationError(ModelError):
    code = "authentication_failed"


class ContentError(ModelError):
    """The provider refused a request for what it held: an image, a file, or its size."""

    code = "request_rejected"


class QuotaError(ModelError):
    """A subscription window is used up (`quota_exhausted`), or only its reserve is left (`quota_reserve`)."""

    code = "quota_exhausted"

    def __init__(self, message: str, *, code: str | None = None, resets_at: float | None = None) -> None:
        super().__init__(message, code=code)
        self.resets_at = resets_at
