"""A closed terminal (SIGHUP) and SIGTERM unwind a command as Ctrl-C does, so that it tidies up."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


def stop_signals() -> list[int]:
    """Without those that the caller has us ignore, as `nohup` does."""
    return [each for each in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(each) is not signal.SIG_IGN]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Only the first signal counts: a terminal and its shell each send one, and the second would cut the tidying short.

    None counts after the block either, when Python may still be waiting for a refreshed token to be saved.
    """
    is_ending = threading.Event()

    def unwind(number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            leave_terminal()
        if not is_ending.is_set():
            is_ending.set()
            _raise_when_safe(number)

    for number in stop_signals():
        signal.signal(number, unwind)
    try:
        yield
    finally:
        is_ending.set()
        for number in stop_signals():
            signal.signal(number, signal.SIG_IGN)  # an event loop may have put the default back


def _raise_when_safe(number: int) -> None:
    """In an event loop, raise between two callbacks. Inside one of the loop's own finalisers, it would be lost."""
    import asyncio

    def terminate() -> None:
        raise Terminated(number)

    try:
        asyncio.get_running_loop().call_soon_threadsafe(terminate)
    except (RuntimeError, AttributeError):  # no loop runs on this thread, or asyncio is still being imported
        raise Terminated(number) from None


def leave_terminal() -> None:
    """Send nowhere what would go to a terminal that has hung up, since each write there would raise."""
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            try:
                os.write(descriptor, b"")
            except OSError:
                os.dup2(nowhere.fileno(), descriptor)
