"""A real terminal to drive: tmux, on a socket of its own."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.support import program, wait_until


def last_lines(shown, count=3):
    return [line for line in shown.splitlines() if line][-count:]


def count_questions(shown):
    """Answered or open. The next may have the keyboard before anyone sees that the last has lost it."""
    return shown.count("?") + shown.count("answer:")


def is_idle(shown):
    lines = last_lines(shown)
    return lines[-2:-1] == ["›"] and not re.search("Esc stops|↳", "".join(lines))


class Terminal:
    """Runs `command`, then prints its exit status and stays open."""

    def __init__(self, command, columns=80, rows=24):
        self._folder = tempfile.TemporaryDirectory(prefix="tmux")  # a socket's path must be short
        self._tmux = [program("tmux"), "-u", "-f", os.devnull, "-S", str(Path(self._folder.name, "socket"))]
        script = f'trap : INT; {shlex.join(map(str, command))}; echo "[exit $?]"; exec cat'
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "sh", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        self._folder.cleanup()

    def tmux(self, *arguments):
        command, environment = [*self._tmux, *map(str, arguments)], os.environ | {"LC_ALL": "C.UTF-8"}
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=True).stdout

    def text(self):
        """The scrollback and the screen."""
        return self.tmux("capture-pane", "-p", "-S", "-")

    def state(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", text)

    def wait_for(self, text):
        return self._wait(lambda shown: text in shown)

    def wait_for_prompt(self):
        """An empty prompt with only the status line below it, and no turn at work above it."""
        return self._wait(is_idle)

    def answer(self, question, typed):
        """Wait until `question` has the keyboard, and answer it."""
        self._wait(lambda shown: "Enter answers" in shown and f"{question}\n" in "\n".join(last_lines(shown, 12)))
        before = count_questions(self.text())
        self.type(typed)
        self.press("Enter")
        self._wait(lambda shown: "Enter answers" not in shown or count_questions(shown) > before)

    def say(self, text, until):
        self.wait_for_prompt()
        self.type(text)
        self.press("Enter")
        return self.wait_for(until)

    def _wait(self, condition):
        try:
            return wait_until(lambda: condition(shown := self.text()) and shown)
        except AssertionError:
            raise AssertionError(f"The terminal shows:\n{self.text()}") from None
