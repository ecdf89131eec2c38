"""MCP servers on stdio, and a check that none outlives its test."""

import json
import sys
import uuid
from pathlib import Path

import pytest

from fabrica.tools import McpServer, McpTools
from tests.support import processes, wait_until

UNRULY = str(Path(__file__).with_name("unruly_server.py"))


MARK = {"RUN_MARK": uuid.uuid4().hex}  # in the environment of every server, and so of its children


@pytest.fixture(autouse=True)
def no_server_is_left():
    yield
    wait_until(lambda: not servers(), 20)


def servers():
    return processes(lambda process: MARK["RUN_MARK"].encode() in (process / "environ").read_bytes())


def unruly(mode="plain", **options):
    return McpTools({"s": McpServer(sys.executable, ["-S", UNRULY, mode], MARK, **options)})


def listing(tools):
    """A server that lists these tools, whatever they are."""
    Path("tools.json").write_text(json.dumps(tools))
    return {"command": sys.executable, "args": ["-S", UNRULY, "plain", "tools.json"], "env": MARK}
