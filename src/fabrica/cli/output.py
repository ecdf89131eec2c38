"""What commands print, and how they end. Answers go to stdout, everything else to stderr."""

import logging
import re
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from fabrica.app.wording import usage_text
from fabrica.cli.signals import Terminated
from fabrica.core.errors import FabricaError
from fabrica.core.records import to_json
from fabrica.core.text import printable
from fabrica.core.usage import Usage

JSON_WANTED = "fabrica.json"
FAILURE_KEYS = "fabrica.failure_keys"  # what a command adds to the JSON of a failure


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def note(text: str = "") -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_table(rows: Iterable[Sequence[str]], *, right_aligned: Container[int] = ()) -> None:
    """Columns that line up, in any script. On a terminal the last is cut to fit."""
    from shutil import get_terminal_size

    cells = [[_one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    room = max(get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + 20) if sys.stdout.isatty() else None
    lines = []
    for row in cells:
        padded = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            if width:
                gap = " " * (width - _width(cell))
                padded.append(gap + cell if column in right_aligned else cell + gap)
        line = "  ".join(padded).rstrip()
        if room and _width(line) > room:
            from rich.cells import set_cell_size

            line = f"{set_cell_size(line, room - 1)}…"
        lines.append(line)
    if lines:
        print("\n".join(lines), flush=True)


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", " ")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_json(value: object, *, indent: int | None = 2) -> None:
    is_utf8 = (sys.stdout.encoding or "utf-8").lower().replace("-", "") == "utf8"
    unsafe = r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]" if is_utf8 else r"[^\x00-\x7e]"
    print(re.sub(unsafe, _json_escape, to_json(value, indent=indent)), flush=True)


def global_flag(name: str) -> bool:
    """`print_usage`, `print_prices` or `verbose_diagnostics`."""
    return bool(click.get_current_context().meta.get(f"fabrica.{name}"))


def report_usage(usage_by_model: Mapping[str, Usage]) -> None:
    """Honour `--print-usage` and `--print-prices`."""
    if global_flag("print_usage"):
        for model, usage in usage_by_model.items():
            note(f"Usage ({model}): {usage_text(usage)}")
    if global_flag("print_prices"):
        from fabrica.models.prices import estimate_price

        for model, usage in usage_by_model.items():
            price = estimate_price(model, usage)
            note(f"Price ({model}, API-equivalent estimate): {'unknown' if price is None else f'${price:.6f}'}")


def fail(message: str, *, status: int = 1) -> NoReturn:
    """For a command that has already printed its JSON, if any."""
    note(f"Error: {message}")
    sys.exit(status)


@contextmanager
def ending_cleanly(ctx: click.Context) -> Iterator[None]:
    """Show the library's warnings, and turn expected failures into a message and an exit status."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for what its encoding cannot hold
    logger = logging.getLogger("fabrica")
    handler = _Notes()
    logger.addHandler(handler)
    logger.propagate = False
    logger.setLevel(logging.DEBUG if ctx.meta.get("fabrica.verbose_diagnostics") else logging.INFO)
    try:
        yield
    except Terminated as signalled:
        sys.exit(signalled.exit_status)
    except (KeyboardInterrupt, click.Abort):
        note("\nInterrupted." if sys.stderr.isatty() else "Interrupted.")
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(1)
    except click.UsageError as error:
        _report_failure(ctx, "bad_usage", error.format_message())
        raise
    except (FabricaError, OSError) as error:
        code = error.code if isinstance(error, FabricaError) else "system_error"
        _report_failure(ctx, code, str(error))
        fail(str(error), status=2 if code == "not_found" else 1)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
        logger.setLevel(logging.NOTSET)


def _report_failure(ctx: click.Context, code: str, message: str) -> None:
    if ctx.meta.get(JSON_WANTED):
        with suppress(OSError):  # stdout itself may be what failed
            print_json({"status": code, "error": message, **ctx.meta.get(FAILURE_KEYS, {})})


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}" if record.levelno >= logging.WARNING else record.getMessage())


def _json_escape(found: re.Match[str]) -> str:
    units = found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
