"""Text that is piped into a command."""

import sys
import threading

from fabrica.cli.output import note
from fabrica.core.errors import InputError
from fabrica.system.files import decode_text

MAX_INPUT_BYTES = 16 * 2**20


def piped_text() -> str:
    """Empty if standard input is a terminal. A byte that is not UTF-8 is spelled out, so that nothing is lost."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(3, note, ["Reading standard input until it closes. To skip it, add: < /dev/null"])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_INPUT_BYTES:
        raise InputError(
            f"The piped input is over {MAX_INPUT_BYTES >> 20} MiB, more than any model can read. Pipe less."
        )
    try:
        return decode_text(data, "The piped input")
    except InputError:
        if b"\0" in data:
            raise InputError("The piped input is binary, not text. For an image, use --image FILE.") from None
    return decode_text(data.decode(errors="backslashreplace").encode(), "The piped input")
