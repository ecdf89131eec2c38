import asyncio
import time

import pytest

from fabrica import AssistantMessage, ModelError
from fabrica.batch.limiter import Limiter
from fabrica.core.ports import Model, ModelRequest, ModelResponse, Retry

REQUEST = ModelRequest("", [])


class Crowded(Model):
    """Says 429 while more than `room` requests are in it, and retries as a remote model does."""

    name = "crowded"

    def __init__(self, room):
        self.room, self.inside, self.peak, self.refusals = room, 0, 0, 0

    async def stream(self, request):
        while self.inside >= self.room:
            self.refusals += 1
            await asyncio.sleep(0)
            yield Retry(1, 0, ModelError("429", code="rate_limited", retryable=True))
        self.inside += 1
        self.peak = max(self.peak, self.inside)
        try:
            for _ in range(10):
                await asyncio.sleep(0)
        finally:
            self.inside -= 1
        yield ModelResponse((AssistantMessage("ok"),), self.name)


async def ask(limiter, model, times):
    await asyncio.gather(*(limiter.guard(model).complete(REQUEST) for _ in range(times)))


async def test_it_backs_off_and_recovers():
    limiter, model = Limiter(64), Crowded(8)
    await ask(limiter, model, 1000)
    assert 3 <= limiter.limit <= 12
    assert model.refusals < 250  # with no limiter, over 20,000
    model.room = 1000
    await ask(limiter, model, 1000)
    assert limiter.limit == model.peak == 64


async def test_requests_refused_together_narrow_it_once():
    limiter = Limiter(16)
    await ask(limiter, Crowded(8), 16)
    assert limiter.limit in (8, 9)


async def test_a_cancelled_request_gives_its_place_back():
    limiter, model = Limiter(2), Crowded(1)
    for ticks in range(25):
        tasks = [asyncio.create_task(ask(limiter, model, 1)) for _ in range(4)]
        for _ in range(ticks):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    model.room, model.peak = 10, 0
    await asyncio.wait_for(ask(limiter, model, 20), 5)
    assert model.peak == 2


async def test_retry_after_holds_everyone_and_patience_ends():
    times = []

    class Refusing(Model):
        name = "refusing"

        async def stream(self, request):
            times.append(time.time())
            raise ModelError("429", code="rate_limited", retry_after=0.05)
            yield

    limiter = Limiter(4)
    with pytest.raises(ModelError):
        await ask(limiter, Refusing(), 1)
    await ask(limiter, Crowded(1), 1)
    assert len(times) == 3
    assert time.time() - times[0] >= 0.15
