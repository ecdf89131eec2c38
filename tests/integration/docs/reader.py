"""Follows a page's console blocks in a real terminal, as its reader would."""

import os
import re
import sys
from pathlib import Path

from tests.support import ROOT, wait_until
from tests.support.terminal import Terminal

BLOCK = re.compile(r'^```(?:console|\w+ title="(.+?)")\n(.*?)^```', re.DOTALL | re.MULTILINE)


def shell(**variables):
    """A shell that has this environment's `fabrica` and `python` on its PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = [f"{name}={value}" for name, value in {**variables, "PATH": path, "PS1": "$ "}.items()]
    return Terminal(["env", *settings, "sh", "-i"], columns=160, rows=50)


class Reader:
    """Types what a console block types, and waits for each of its other lines, in order."""

    def __init__(self, terminal):
        self.terminal = terminal
        self.lines_read = 0
        self.is_chatting = False

    def follow_page(self, page):
        """A block with a `title` is a file to save."""
        for name, text in BLOCK.findall((ROOT / page).read_text()):
            if name:
                self.save(name, text)
                continue
            for line in text.splitlines():
                self.follow(line)

    def follow(self, line):
        if line.startswith("$ ") and not self.is_chatting:  # in a chat, it is the agent's command
            self.wait_for_shell()
            self.enter(line.removeprefix("$ "))
        elif line.startswith("› "):
            self.terminal.wait_for_prompt()
            self.enter(line.removeprefix("› "))
            self.is_chatting = line != "› /exit"
        elif line.endswith("[y/N] y"):
            self.wait_for(line.removesuffix(" y"))
            self.enter("y")
            self.wait_for(line)
            return  # the answered question is drawn again, higher up, so its line's number is not kept
        if line not in ("", "..."):
            self.lines_read = self.wait_for(line)

    def save(self, name, text):
        self.wait_for_shell()
        Path(self.terminal.state("pane_current_path"), name).write_text(text)

    def enter(self, text):
        self.terminal.type(text)
        self.terminal.press("Enter")

    def wait_for_shell(self):
        self.wait_for("$")

    def wait_for(self, line):
        """Returns the line's number on the screen."""

        def find():
            unread = without_figures(self.terminal.text()).splitlines()[self.lines_read :]
            wanted = without_figures(line)
            return wanted in unread and self.lines_read + unread.index(wanted) + 1

        try:
            return wait_until(find)
        except AssertionError:
            raise AssertionError(f"No line {line!r} in:\n{self.terminal.text()}") from None


def without_figures(text):
    """Hashes, token counts, times and folders differ from run to run. A CSV file starts with a byte order mark."""
    varying = r"\b[0-9a-f]{7}\b|\b[\d.,]+(?= tokens| credits|% cached| s\b)|/\S+(?=/stats\?)"
    return re.sub(varying, "#", text.replace("\ufeff", ""))
