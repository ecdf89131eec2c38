"""What every transport is."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fabrica.core.errors import ModelError
from fabrica.core.ports import ModelEvent, ModelRequest
from fabrica.models.account import Account, Headers
from fabrica.models.dialects.base import Body, Dialect, StreamReader


@dataclass
class Attempt:
    """One try at a request, as far as it got."""

    model: str  # a concurrent run may rename the `RemoteModel` meanwhile
    request: ModelRequest
    reader: StreamReader
    headers: Headers = field(default_factory=dict, repr=False)  # error reporters show a traceback's variables
    is_authorized: bool = False  # the account gave its headers
    briefing: Mapping[str, Any] | None = None  # of the body that was sent


class Transport(ABC):
    """Carries the attempts of one request. It never decides when to try again: see `RetryPolicy`."""

    def __init__(self, account: Account, dialect: Dialect, path: str, idle_timeout: float) -> None:
        self.account = account
        self.dialect = dialect
        self.url = account.url(path)
        self.path = path
        self.idle_timeout = idle_timeout

    @abstractmethod
    def exchange(self, attempt: Attempt) -> AsyncGenerator[Iterable[ModelEvent], None]:
        """Send the request, and feed the answer to `attempt.reader` until it holds the response.

        The events that arrive together are yielded together, so that each delta passes through one generator less.
        """

    @abstractmethod
    def adapt(self, attempt: Attempt, error: ModelError) -> bool:
        """Send the next attempt in another way, if this way may have caused `error`. Returns whether at once."""

    def _body(self, attempt: Attempt) -> Body:
        body = self.dialect.body(attempt.request, attempt.model)
        attempt.briefing = body.briefing
        return body
