"""Helpers that tests in any folder may import."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"  # filled by scripts/install-tools
FABRICA = [sys.executable, "-m", "fabrica"]
PROGRAMS = {
    "codex": TOOLS / "npm/node_modules/.bin/codex",
    "codex-oldest": TOOLS / "npm-oldest/node_modules/.bin/codex",
    "mcp-server-everything": TOOLS / "npm/node_modules/.bin/mcp-server-everything",
    "temporal": TOOLS / "conda/bin/temporal",
}
# Third parties' recordings of the real backend are not ours to ship, so even CI may lack them.
RECORDINGS = Path(os.environ.get("FABRICA_RECORDINGS") or ROOT.parent / "shared/reference/wire/recorded")
NO_RECORDINGS = "the recordings of the real backend are absent; FABRICA_RECORDINGS names their folder"
needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason=NO_RECORDINGS)


def missing(reason):
    """Skip on a developer's machine. CI installs everything, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of an outside program."""
    return shutil.which(str(PROGRAMS.get(name, name))) or missing(f"{name} is not installed")


def require_loopback_only():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Run this through scripts/isolated, which leaves no network but loopback.")


def fabrica(*arguments, input="", **options):
    """Run the command as a real process."""
    command = [*FABRICA, *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=100, check=False, **options)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def processes(matches):
    """The ids of the other processes whose folder in /proc `matches`. `glob` raises if one ends as it looks."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if int(name) != os.getpid() and matches(Path("/proc", name)):
                found.append(int(name))
    return found


def code_blocks(page, language="python"):
    """The fenced examples of a page, such as `docs/guides/agents.md`, in order."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert blocks, f"{page} has no {language} example"
    return blocks


def run_examples(page, **names):
    """Run a page's Python examples as one script, and return its variables."""
    namespace = {"__name__": "__main__", **names}
    for block in code_blocks(page):
        exec(compile(block, page, "exec"), namespace)
    return namespace


def chunked(data, rng, longest):
    """`data` in pieces of random length."""
    at = 0
    while at < len(data):
        yield data[at : (at := at + rng.randint(1, longest))]


async def collect(events):
    return [event async for event in events]


def every_command(group, path=""):
    """Each command and group below a click group, with its path: ("sessions list", command)."""
    import click

    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield f"{path}{name}", command
        if isinstance(command, click.Group):
            yield from every_command(command, f"{path}{name} ")
