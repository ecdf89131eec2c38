"""Editing a message in git's editor. Git's own `--edit` would drop lines that start with `#`, and commit at once."""

import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from fabrica.commit.conventions import tidied
from fabrica.commit.errors import CommitError
from fabrica.git.repository import Repository
from fabrica.system.files import read_text
from fabrica.system.process import child_environment

_MAX_BYTES = 2**19
_SCISSORS = "# ------------------------ >8 ------------------------"
_ADVICE = "# Everything from the line above is left out. An empty message cancels the commit."


def edited(repository: Repository, message: str) -> str:
    """The message as the user saved it, which may be empty."""
    editor = repository.line("var", "GIT_EDITOR", may_be_absent=True) or "vi"
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fabrica-")), "COMMIT_EDITMSG")
        file.write_text(f"{message}\n\n{_SCISSORS}\n{_ADVICE}\n", encoding="utf-8")
        terminal = None
        if not sys.stdout.isatty():  # stdout is for the answer, as with --json
            with suppress(OSError):
                terminal = stack.enter_context(open("/dev/tty", "wb"))
        # As in git, the setting is a shell command and the file its argument. The shell must outlive an interrupt.
        command = ["sh", "-c", f'trap : INT; {editor} "$@"', editor, str(file)]
        if threading.current_thread() is threading.main_thread():
            # The terminal's interrupt is the editor's to act on: in Emacs it is an everyday key, Ctrl-G.
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: None))
        status = subprocess.call(command, cwd=repository.folder, env=child_environment(), stdout=terminal)
        if status == 128 + signal.SIGINT:
            raise KeyboardInterrupt
        if status:
            raise CommitError(f"The editor `{editor}` ended with status {status}.", code="editor_failed")
        return tidied(read_text(file, max_bytes=_MAX_BYTES, name="The edited message").partition(_SCISSORS)[0])
