"""A model that says what it was told to, with no sockets."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from fabrica.core.errors import ModelError
from fabrica.core.ports import Model, ModelEvent, ModelRequest, ModelResponse
from fabrica.core.usage import Quota, QuotaWindow, Rate
from fabrica.models.dialects.responses import ResponsesDialect
from fabrica.models.failures import http_failure
from fabrica.models.rates import RATES
from fabrica.testing.replies import Fault, Reply, Script, Step
from fabrica.testing.streams import responses_stream


class ScriptedModel(Script[ModelRequest], Model):
    """A model for tests, which gives the replies that you wrote, in order. It needs no account and no network.

    `requests` holds each `ModelRequest` that it got. It retries no fault: use a `LoopbackBackend` to test retries.

    Args:
        *steps: One for each request: a string, a `Reply`, a `Fault`, or a function of the request that returns one.
        then: The step for every request after the last. Without it, such a request fails.
        name: The name under which usage is counted.
        context_window: In tokens. A small one makes an agent compact its conversation.
        rate: What its tokens cost. By default the built-in rate for `name`, if there is one.

    Example:
        model = ScriptedModel(Reply.call("add", a=3, b=9), "It is 12.")
        result = Agent(model=model, tools=[add]).run_sync("3 + 9?")
        assert len(model.requests) == 2
    """

    can_search = True

    def __init__(
        self,
        *steps: Step | Callable[[ModelRequest], Step],
        then: Step | Callable[[ModelRequest], Step] | None = None,
        name: str = "scripted",
        context_window: int = Model.context_window,
        rate: Rate | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.context_window = context_window
        self.rates = {name.lower(): rate} if rate else RATES
        self.script(*steps, then=then)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Answer with the next step, through the same parser as a real backend's stream."""
        self.requests.append(request)
        step = self._next_step(request)
        await asyncio.sleep(step.delay if isinstance(step, Reply) else 0)
        if isinstance(step, Fault) and step.status != 200:
            raise http_failure(step.status, step.headers, step.body)
        if isinstance(step, Reply) and step.used_percent is not None:
            yield Quota((QuotaWindow(step.used_percent, 300, time.time() + 3600),))
        dialect = ResponsesDialect("scripted")
        reader = dialect.reader(self.name)
        tokens = len(dialect.body(request, self.name).encode()) // 4
        raw = step.body if isinstance(step, Fault) else b""
        try:
            for delta in reader.feed(raw or b"".join(responses_stream(step, self.name, tokens))):
                yield delta
        except ModelError as error:
            if isinstance(error.partial, ModelResponse):
                error.partial = self.priced(error.partial)
            raise
        if isinstance(step, Fault) and step.then == "hang":
            await asyncio.Event().wait()
        if reader.response is None:
            reader.end()
        assert reader.response
        yield self.priced(reader.response)
