"""`!command`: the user's own command, in their own shell and outside the sandbox."""

import asyncio
import codecs
import os
from pathlib import Path

from fabrica.cli.terminal.lines import aside
from fabrica.core.errors import InputError
from fabrica.core.messages import TextMessage
from fabrica.core.text import printable
from fabrica.core.threads import in_thread
from fabrica.system.process import run_process_async
from fabrica.system.secrets import mask_secrets
from fabrica.system.settings import Settings


async def run_users_command(command: str, workspace: Path, settings: Settings) -> TextMessage:
    """Show its output as it comes, and return what the model is told."""
    from fabrica.tools.shell.output import masked_output

    output = await in_thread(masked_output, workspace, settings)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    last_shown = "\n"

    def take(chunk: bytes) -> bool:
        nonlocal last_shown
        text = printable(decoder.decode(chunk))
        print(text, end="", flush=True)
        last_shown = text or last_shown
        return output.take(chunk)

    shell = os.environ.get("SHELL") or "/bin/sh"
    try:
        result = await run_process_async(
            ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1', shell, command], cwd=workspace, on_stdout=take
        )
        ending = f"exit code {result.returncode}"
        style = "red" if result.returncode else "dim"
    except asyncio.CancelledError:  # Esc is how a server or a watcher ends, and what it printed still counts
        ending = "stopped"
        style = "yellow"
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot run that command: {error}.") from None
    if not last_shown.endswith("\n"):
        print(flush=True)
    aside(f"  └ {ending}; the model sees this next", style)
    lines = ["The user ran:", f"$ {mask_secrets(command)[0]}", output.read(), f"[{ending}]"]
    return TextMessage("\n".join(["<user_command>", *filter(None, lines), "</user_command>"]))
