"""The ways in which programs end an event loop while a connection is still open on it."""

import subprocess
import sys

import pytest

# The order in which Python finalizes garbage varies. A loop that is closed by hand is as good as finalized first,
# and one without a finalizer as good as last.
PRELUDE = """
import asyncio, gc, os, fabrica

class FinalizedLast(asyncio.SelectorEventLoop):
    def __del__(self): pass

def ask(loop):
    return loop.run_until_complete(fabrica.Agent(session="talk").run("hi")).output

def close():
    loop = asyncio.new_event_loop()
    assert ask(loop) == "ok"
    loop.close()

def drop():
    assert ask(asyncio.new_event_loop()) == "ok"

def drop_and_finalize_last():
    assert ask(FinalizedLast()) == "ok"

def open_files():
    gc.collect()
    gc.collect()
    return len(os.listdir("/dev/fd"))
"""
ENDINGS = ["close", "drop", "drop_and_finalize_last"]


def printed(source):
    done = subprocess.run([sys.executable, "-c", PRELUDE + source], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


@pytest.mark.parametrize("transport", ["websocket", "http"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_loop_for_each_call_leaves_no_open_file_and_makes_no_noise(backend, monkeypatch, ending, transport):
    monkeypatch.setenv("FABRICA_TRANSPORT", transport)
    backend.script(then="ok")
    source = f"{ending}(); before = open_files(); {ending}(); {ending}(); print(open_files() - before); {ending}()"
    assert printed(source) == "0\n"
    assert [bool(request.frame) for request in backend.requests] == [transport == "websocket"] * 4


def test_a_loop_that_is_kept_keeps_its_socket_between_calls(backend):
    backend.script(then="ok")
    assert printed("loop = FinalizedLast(); ask(loop); open_files(); print(ask(loop))") == "ok\n"
    assert backend.connections == 1


def test_a_loop_that_is_shut_down_closes_its_connections_without_the_collector(backend):
    backend.script(then="ok")
    run = "assert asyncio.run(fabrica.Agent().run('hi')).succeeded"
    source = f"{run}; before = open_files(); gc.disable(); {run}; print(len(os.listdir('/dev/fd')) - before)"
    assert printed(source) == "0\n"
