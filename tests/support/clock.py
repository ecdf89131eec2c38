"""Timeouts that strike when the test says so, and not when a busy machine stalls."""

import asyncio


def skip_ahead(seconds):
    """Move the clock of the running loop, which is the test's own."""
    loop = asyncio.get_running_loop()
    now = loop.time
    loop.time = lambda: now() + seconds


async def through_silences(events, seconds):
    """The result of a run in which so many seconds pass after each piece of text."""
    async for event in events:
        if event.event_type == "text_delta":
            asyncio.get_running_loop().call_later(0.01, skip_ahead, seconds)  # by then the run waits for more
    return event.result
