"""Every failure that Fabrica expects. The message names the cause and the fix; `code` is stable.

FabricaError
├── InputError             an argument or a file cannot be used
│   └── ToolSignatureError
├── ConfigurationError     a setting or the machine is not set up for this
├── MissingExtraError      an optional package is not installed
├── ToolError              raised by a tool: the model reads the message and the run goes on
├── RunFailedError         the output of a failed run was asked for
└── ModelError             a model request failed
    ├── AuthenticationError
    └── QuotaError
"""


class FabricaError(Exception):
    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InputError(FabricaError, ValueError):
    code = "invalid_input"


class ToolSignatureError(InputError, TypeError):
    code = "invalid_tool"


class ConfigurationError(FabricaError, ValueError):
    code = "configuration_error"


class MissingExtraError(FabricaError, ImportError):
    code = "missing_extra"


class ToolError(FabricaError):
    code = "tool_failure"


class RunFailedError(FabricaError):
    code = "run_failed"


class ModelError(FabricaError):
    code = "llm_error"

    def __init__(
        self, message: str, *, code: str | None = None, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.retryable = retryable
        self.retry_after = retry_after


class AuthenticationError(ModelError):
    code = "authentication_failed"


class QuotaError(ModelError):
    """A subscription window is used up (`quota_exhausted`), or only its reserve is left (`quota_reserve`)."""

    code = "quota_exhausted"

    def __init__(self, message: str, *, code: str | None = None, resets_at: float | None = None) -> None:
        super().__init__(message, code=code)
        self.resets_at = resets_at
