"""One row's run, under the batch's limiter."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from fabrica.batch.limiter import Limiter
from fabrica.batch.report import Outcome
from fabrica.core.context import RunContext
from fabrica.core.errors import FabricaError
from fabrica.core.messages import Message
from fabrica.core.records import json_data
from fabrica.core.results import RunResult

Prompt = str | Sequence[Message]
Answerer = Callable[[Prompt], Awaitable[RunResult[Any]]]  # such as `Agent.run`


async def attempt(answer: Answerer, prompt: Prompt, limiter: Limiter, cache_key: str) -> Outcome:
    """The batch acts as the run's parent, so every agent that the row starts, at any depth, passes the limiter.

    Rows with one `cache_key` share the backend's cache of the prefix that they have in common.
    """
    context: RunContext[None] = RunContext(parent=RunContext.current(), guard=limiter.guard, conversation_id=cache_key)
    with context.as_parent():
        while True:
            await limiter.wait_until_open()
            pauses = limiter.pauses
            started = time.monotonic()
            outcome = await _outcome(answer, prompt)
            if outcome.status == "timeout" and limiter.outage.is_announced:  # the user will wait no longer
                outcome = Outcome("outage", error=str(limiter.outage.give_up()))
            if outcome.status != "timeout" or limiter.pauses == pauses:  # a pause that ran out the clock is no failure
                seconds = round(time.monotonic() - started, 3)
                return replace(outcome, usage_by_model=context.usage_by_model, seconds=seconds)


async def _outcome(answer: Answerer, prompt: Prompt) -> Outcome:
    try:
        result = await answer(prompt)
        if not result.succeeded:
            return Outcome(result.status, error=result.error)
        output = result.output if isinstance(result.output, str) else json_data(result.output)
        return Outcome("success", result.output_text, output, citations=result.citations)
    except FabricaError as error:
        return Outcome(error.code, error=str(error))
    except Exception as error:  # from the caller's own code, such as a validator
        logging.getLogger("fabrica").debug("A row raised", exc_info=True)
        return Outcome("error", error=f"{type(error).__name__}: {error}")
