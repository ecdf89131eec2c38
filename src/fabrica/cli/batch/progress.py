"""How far a batch is: a live bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fabrica.app.wording import credits_text
from fabrica.batch.projection import Projection
from fabrica.batch.report import BatchReport
from fabrica.cli.output import note
from fabrica.core.usage import Usage

_LOG_SECONDS = 60.0
_COUNTDOWN_SECONDS = 100
_RATE_SECONDS = 120.0  # the rate is that of the recent past


class _Figures:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self._widest = 0

    def describe(self, report: BatchReport) -> tuple[str, str]:
        """The pace, and the cost."""
        done = report.succeeded + report.failed
        samples = self._samples
        samples.append((report.seconds, done))
        while len(samples) > 2 and samples[1][0] < report.seconds - _RATE_SECONDS and samples[1][1] < done:
            samples.popleft()
        elapsed = report.seconds - samples[0][0]
        rate = (done - samples[0][1]) / elapsed if elapsed else 0.0
        pace = [f"{done:,}/{done + report.pending:,}"]
        if report.paused_until and (wait := report.paused_until - time.time()) < _COUNTDOWN_SECONDS:
            pace.append(f"paused, next try in {max(wait, 0):.0f} s")
        elif report.paused_until:
            pace.append(f"paused until {time.strftime('%a %H:%M', time.localtime(report.paused_until))}")
        elif rate:
            pace += [f"{rate:,.1f} rows/s" if rate >= 1 else f"{rate * 60:.1f} rows/min"]
            pace += [f"{duration(report.pending / rate)} left"]
        spent = [f"{report.failed:,} failed", cost(report.usage)]
        if report.quota and (window := max(report.quota.windows, key=lambda each: each.used_percent, default=None)):
            spent.append(f"{window.label} quota {window.used_percent:.0f}% used")
        self._widest = max(self._widest, report.concurrency)
        if report.concurrency < self._widest:
            spent.append(f"slowed to {report.concurrency} at once")
        return ", ".join(pace), ", ".join(spent)


@contextmanager
def showing_progress(again: str = "resume") -> Iterator[Callable[[BatchReport], None]]:
    """After Ctrl-C it says what running the command `again` will do."""
    display = _bar if sys.stderr.isatty() else _log
    try:
        with display(_Figures()) as show:
            yield show
    except KeyboardInterrupt:
        note(f"Finished rows are kept. Run the same command to {again}.")
        raise


def cost(usage: Usage) -> str:
    tokens = f"{usage.total_tokens:,} tokens"
    return tokens if usage.credits is None else f"{tokens} (about {credits_text(usage.credits)})"


def projected_cost(projection: Projection) -> str:
    return f"{projection.tokens:,} tokens" if projection.credits is None else credits_text(projection.credits)


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if seconds >= 100 else f"{seconds:.0f} s"


@contextmanager
def _log(figures: _Figures) -> Iterator[Callable[[BatchReport], None]]:
    due = _LOG_SECONDS

    def show(report: BatchReport) -> None:
        nonlocal due
        text = ", ".join(figures.describe(report))
        if report.seconds >= due:
            due = report.seconds + _LOG_SECONDS
            note(text)

    yield show


@contextmanager
def _bar(figures: _Figures) -> Iterator[Callable[[BatchReport], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    from fabrica.core.text import printable

    def show(report: BatchReport) -> None:
        pace, spent = figures.describe(report)
        line = Table.grid(padding=(0, 1))
        done = report.succeeded + report.failed
        line.add_row(ProgressBar(done + report.pending, done, width=24), Text(pace))
        live.update(Group(line, Text(printable(spent), "dim")), refresh=True)

    console = Console(stderr=True)
    with Live(Text("Checking the input"), console=console, auto_refresh=False, transient=True) as live:
        live.refresh()
        yield show
