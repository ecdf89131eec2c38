"""Crossing between sync and async code."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_CLEAN_UP_SECONDS = 10
_abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("abandoned", default=None)
_starting = threading.Lock()


async def in_thread(function: Callable[..., T], /, *arguments: Any) -> T:
    """Call `function` on a daemon thread of its own, so that a stuck call holds up neither others nor the exit."""
    outcome: Future[T] = Future()
    abandoned = threading.Event()

    def work() -> None:
        _abandoned.set(abandoned)
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(function(*arguments))
        except StopIteration as error:  # an asyncio future refuses it, and would never resolve
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True, name="fabrica-call").start()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        abandoned.set()


def is_abandoned() -> bool:
    """Whether the caller of `in_thread` has stopped waiting. A thread cannot be killed, but it can ask."""
    abandoned = _abandoned.get()
    return abandoned is not None and abandoned.is_set()


def finish_before_exit(function: Callable[..., T], /, *arguments: Any) -> T:
    """Call `function` on a thread that Python waits for as it exits.

    It is for short work that must not be cut in half, such as spending a refresh token and saving its successor.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


async def call(function: Callable[..., Any], /, *arguments: Any) -> Any:
    """Call a sync or async function without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    value = await in_thread(function, *arguments)
    return await value if inspect.isawaitable(value) else value


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from sync code, also inside a running loop such as a notebook's.

    All callers share one background loop, and so one connection pool. Ctrl-C cancels the coroutine.
    """
    with _starting:
        loop, thread = _background_loop(os.getpid())
    if thread is threading.current_thread():  # called by async code on that very loop, which cannot wait for itself
        outcome: Future[T] = Future()
        arguments = (asyncio.run, _report(coroutine, outcome))
        threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
        return outcome.result()
    outcome = Future()
    running = asyncio.run_coroutine_threadsafe(_report(coroutine, outcome), loop)
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            running.cancel()
            with suppress(TimeoutError):
                outcome.exception(_CLEAN_UP_SECONDS)


def iterate_sync(events: AsyncGenerator[T, None]) -> Iterator[T]:
    """Consume an async generator from sync code."""

    async def advance() -> list[T]:
        async for event in events:
            return [event]
        return []

    try:
        while batch := run_sync(advance()):
            yield batch[0]
    finally:
        run_sync(events.aclose())


async def _report(coroutine: Coroutine[Any, Any, T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(await coroutine)
    except BaseException as error:  # SystemExit too: it belongs to the caller, and must not end the shared loop
        outcome.set_exception(error)


@cache
def _background_loop(process_id: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Keyed by process, because a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True, name="fabrica-loop")
    thread.start()
    return loop, thread
