import asyncio
import resource
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fabrica import Agent, FabricaError
from fabrica.testing import Fault
from tests.support import FABRICA, wait_until

# One import, then twenty processes that start together. tests/soak has twenty whole commands.
TWENTY = """
import asyncio, multiprocessing, os
import aiohttp, filelock
from fabrica.models.chatgpt.login import ChatGPTLogin

def ask():
    start.wait()
    os.write(1, asyncio.run(ChatGPTLogin(os.environ["FABRICA_CHATGPT_ISSUER"]).access_token()).encode() + b"\\n")

fork = multiprocessing.get_context("fork")
start = fork.Barrier(20)
for _ in range(20):
    fork.Process(target=ask).start()
"""


def test_twenty_processes_spend_one_refresh_token(chatgpt, sign_in, store):
    sign_in(expired=True)
    tokens = subprocess.run([sys.executable, "-c", TWENTY], capture_output=True, text=True).stdout.split()
    assert (tokens, len(chatgpt.issuer.refreshes)) == ([store.read().tokens.access] * 20, 1)
    assert chatgpt.issuer.grant_for(tokens[0])


async def test_runs_that_meet_a_401_together_refresh_once(chatgpt, sign_in):
    sign_in()
    chatgpt.script(then="ok").issuer.expire_access_tokens()
    results = await asyncio.gather(*(Agent().run("hi") for _ in range(10)))
    assert ({result.output for result in results}, len(chatgpt.issuer.refreshes)) == ({"ok"}, 1)


def test_ctrl_c_during_a_refresh_does_not_lose_the_successor(chatgpt, sign_in, store):
    sign_in(expired=True)
    asked, may_answer = threading.Event(), threading.Event()

    def hold(*_):
        asked.set()
        may_answer.wait(60)

    chatgpt.issuer.on_request = hold
    with subprocess.Popen([*FABRICA, "run", "hi"], stdin=subprocess.DEVNULL) as run:
        assert asked.wait(60)
        run.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.4)
        may_answer.set()
    assert run.returncode == 130 and chatgpt.issuer.grant_for(store.read().tokens.access)


def test_a_run_cancelled_during_a_refresh_does_not_lose_the_successor(chatgpt, sign_in, store):
    sign_in(expired=True)

    async def cancel_midway():
        loop, run = asyncio.get_running_loop(), asyncio.create_task(Agent().run("hi"))
        chatgpt.issuer.on_request = lambda *_: loop.call_soon_threadsafe(run.cancel) and None
        await asyncio.wait([run])
        assert run.cancelled()

    asyncio.run(cancel_midway())
    wait_until(lambda: chatgpt.issuer.grant_for(store.read().tokens.access))


@pytest.mark.parametrize("whole", [True, False])
def test_what_a_killed_write_left_is_used_if_it_is_whole(chatgpt, sign_in, store, whole):
    sign_in(expired=True)
    before = store.file.read_bytes()
    chatgpt.script(then="ok")
    if whole:
        Agent().run_sync("hi")
    (store.folder / "login.pending").write_bytes(store.file.read_bytes() if whole else before[:50])
    store.file.write_bytes(before)
    assert (Agent().run_sync("hi").output, len(chatgpt.issuer.refreshes)) == ("ok", 1)
    assert not (store.folder / "login.pending").exists()


def test_no_token_is_spent_if_its_successor_cannot_be_saved(chatgpt, sign_in, cli, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    sign_in(expired=True)
    monkeypatch.setattr("os.fsync", full_disk)
    assert "No space left on device" in cli("run", "hi").stderr and chatgpt.issuer.refreshes == []


def test_a_dead_refresh_token_asks_for_a_new_sign_in(chatgpt, sign_in, cli, store):
    sign_in(expired=True, background=True)
    chatgpt.script("ok").issuer.end_sign_ins()
    message = "Your ChatGPT sign-in has ended (HTTP 400, refresh_token_invalidated"
    assert message in cli("run", "hi").stderr and "Run `fabrica login`" in cli("run", "hi").stderr
    assert len(chatgpt.issuer.refreshes) == 1
    cli("login")
    assert (cli("run", "hi").stdout, len(chatgpt.issuer.clients)) == ("ok\n", 1) and store.read().background_consent_at


def test_an_outage_is_retried_and_keeps_the_tokens(chatgpt, sign_in, quick_retries):
    sign_in(expired=True)
    faults = [Fault.http(503), Fault.http(429)]
    chatgpt.script("ok").issuer.on_request = lambda *_: faults.pop() if faults else None
    assert Agent().run_sync("hi").output == "ok"


def test_a_refresh_refused_as_too_early_keeps_the_tokens(chatgpt, sign_in, store):
    sign_in()
    before = store.read()
    chatgpt.script(Fault.http(401, {"detail": "Unauthorized"}), "ok")
    assert Agent().run_sync("hi").status == "authentication_failed"
    assert store.read() == before and Agent().run_sync("hi").output == "ok"


@pytest.mark.parametrize("is_refused_too", [False, True])
def test_a_clock_that_jumps_forward_costs_no_sign_in(chatgpt, sign_in, store, monkeypatch, is_refused_too):
    sign_in()
    before = store.read()
    tomorrow = SimpleNamespace(time=lambda: time.time() + 86_400)
    for module in ("store", "login", "oauth"):  # not the issuer's clock
        monkeypatch.setattr(f"fabrica.models.chatgpt.{module}.time", tomorrow)
    agent = Agent()
    if is_refused_too:
        chatgpt.script(Fault.http(401, {"detail": "Unauthorized"}))
        assert agent.run_sync("hi").status == "authentication_failed"
    chatgpt.script(then="ok")
    assert [agent.run_sync("hi").output for _ in range(3)] == ["ok"] * 3
    assert store.read() == before and len(chatgpt.issuer.refreshes) == 1 + is_refused_too

    chatgpt.issuer.expire_access_tokens()
    assert agent.run_sync("hi").output == "ok" and store.read() != before


def test_a_sign_in_that_is_refused_everywhere_asks_for_a_new_one(chatgpt, sign_in, cli):
    sign_in(expired=True)
    chatgpt.script("ok").issuer.on_request = lambda *_: Fault.http(400, {"error": "invalid_grant"})
    assert "has ended (HTTP 400, invalid_grant). Run `fabrica login`" in cli("run", "hi").stderr
    chatgpt.issuer.on_request = lambda *_: None
    assert cli("login").exit_code == 0 and cli("run", "hi").stdout == "ok\n"


def test_a_reply_without_a_new_refresh_token_or_scope_keeps_the_old(chatgpt, sign_in, store):
    sign_in()
    before = store.read()
    store.write(replace(before, tokens=replace(before.tokens, access="stale", expires_at=0)))
    chatgpt.script("ok").issuer.on_request = lambda *_: Fault.http(200, {"access_token": before.tokens.access})
    assert Agent().run_sync("hi").output == "ok" and store.read().tokens.refresh == before.tokens.refresh


def test_tokens_go_only_to_their_own_issuer_and_never_in_the_clear(chatgpt, sign_in, cli, monkeypatch):
    sign_in(expired=True)
    monkeypatch.setenv("FABRICA_CHATGPT_ISSUER", f"{chatgpt.origin}/another")
    assert "You are signed in at" in cli("run", "hi").stderr and "You are signed in at" in cli("login").stderr
    for variable in ("FABRICA_CHATGPT_BASE_URL", "FABRICA_CHATGPT_ISSUER"):
        monkeypatch.setenv(variable, "http://plain.invalid")
        assert f"HTTPS or to loopback. Correct {variable}" in cli("doctor").stdout
    assert chatgpt.connections == 0


@pytest.mark.parametrize("status", [200, 403, 407])
def test_a_gateways_page_is_not_blamed_on_the_sign_in(chatgpt, sign_in, store, status):
    sign_in(expired=True)
    chatgpt.issuer.on_request = lambda *_: Fault.http(status, "<html>Blocked</html>")
    assert "proxy or gateway" in Agent().run_sync("hi").error and store.read().tokens


def test_a_process_with_no_descriptor_left_names_the_limit(sign_in, store):
    sign_in()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(FabricaError, match="ulimit -n"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            store.read()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
