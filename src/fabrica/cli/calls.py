"""What `review` and the commit commands share: two flags, the dry run, and the line that shows their progress."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

import click

from fabrica.app.wording import counted
from fabrica.cli.output import note, say
from fabrica.cli.terminal.screen import is_dumb, size

_BAR = 12  # characters

dry_run_option = click.option("--dry-run", is_flag=True, help="Print what would be sent, and call no model.")
git_timeout_option = click.option(
    "--git-timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For each git query.  [default: 60]",
)


def show_requests(requests: Sequence[tuple[str, str]]) -> None:
    """Print the instructions and the prompt of each request of a dry run."""
    count = len(requests)
    for number, (instructions, prompt) in enumerate(requests, 1):
        say(f"===== Request {number} of {count} =====\n{instructions}\n\n{prompt}\n")
    note(f"Dry run: nothing was sent. This would take {counted(count, 'model call')}.")


@contextmanager
def progress_line(task: Callable[[int, int], str]) -> Iterator[Callable[[int, int], None] | None]:
    """One line with the cursor at its start, so that a warning or a model's download bar simply takes its place.

    `task` words the calls done and planned, and the function that is yielded sets them.
    """
    if not sys.stderr.isatty() or is_dumb():
        yield None
        return
    from fabrica.models.local.hub import is_showing_progress

    counts = [0, 1]
    signs = cycle("|/-\\")
    ended = threading.Event()

    def draw() -> None:
        done, total = counts
        bar = f" [{'#' * (_BAR * done // total):-<{_BAR}}] {done}/{total}" if total > 1 else ""
        if not is_showing_progress():
            line = f"{next(signs)} {task(done, total)}{bar}"[: size(sys.stderr).columns - 1]
            print(f"\r{line}\x1b[K\r", end="", file=sys.stderr, flush=True)

    def update(done: int, total: int) -> None:
        counts[:] = done, total
        draw()

    def animate() -> None:
        while not ended.wait(0.1):
            draw()

    animation = threading.Thread(target=animate, daemon=True)
    animation.start()
    try:
        yield update
    finally:
        ended.set()
        animation.join()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
