"""What lasts as long as an event loop. Programs shut a loop down, or only close it, or just drop it."""

import asyncio
import contextvars
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

_DAY_SECONDS = 24 * 60 * 60
_locals: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def loop_local(kind: type[T]) -> T:
    """The running loop's own instance of `kind`. Only the loop holds it, so neither keeps the other's files open."""
    loop = asyncio.get_running_loop()
    key = (weakref.ref(loop), kind)
    instance: T | None = _locals.get(key)
    if instance is None:
        instance = kind()
        _locals[key] = instance
        _hold(instance)
    return instance


async def at_shutdown(clean_up: Callable[[], Awaitable[None]]) -> None:
    """Call `clean_up` if the running loop is shut down, which is when it closes its unfinished async generators."""

    async def wait_for_shutdown() -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            await clean_up()

    waiting = wait_for_shutdown()
    _hold(waiting)
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(finalizer=lambda _: None)  # the loop's own would schedule work on a dropped loop, and warn
    started = anext(waiting)
    sys.set_asyncgen_hooks(*hooks)
    await started


def _hold(value: object) -> None:
    """Have the running loop keep `value` until it is closed or dropped, with a timer that sets itself again."""
    asyncio.get_running_loop().call_later(_DAY_SECONDS, _hold, value, context=contextvars.Context())
