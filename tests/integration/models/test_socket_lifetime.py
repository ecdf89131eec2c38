"""A WebSocket across what happens in a long conversation, and in a program with threads or child processes."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from fabrica import Agent
from fabrica.models import ChatGPTModel, CodexModel
from fabrica.testing import Fault, LoopbackChatGPT, Reply

FORKING = """
import os, sys, fabrica
first = fabrica.Agent().run_sync("one")
second = fabrica.Agent().run_sync("two", history=first.history)
if os.fork() == 0:
    sys.exit(fabrica.Agent().run_sync("child", history=second.history).output != "ok")
assert os.wait()[1] == 0
print(fabrica.Agent().run_sync("parent", history=second.history).output)
"""


def chained(backend):
    return [bool(each.frame and "previous_response_id" in json.loads(each.frame)) for each in backend.requests]


def echo(word: str) -> str:
    return word


def test_a_forked_child_leaves_its_parents_socket_alone(backend):
    backend.script(then="ok")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")
    assert (chained(backend), backend.connections) == ([False, False, False, True], 2)


def test_threads_get_their_own_answers(backend):
    def reply(request):
        prompt = request.json["input"][0]["content"][0]["text"]
        return request.tool_outputs[-1] if request.tool_outputs else Reply.call("echo", word=prompt)

    backend.script(then=reply)
    agent = Agent(tools=[echo])
    words = [f"word {number}" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert [result.output for result in pool.map(agent.run_sync, words)] == words
    assert sorted(chained(backend)) == [False] * 16 + [True] * 16


async def test_another_model_gets_the_whole_history(backend):
    backend.script(then=Reply("ok", reasoning="Hm."))
    for name in ("gpt-6.2-sol", "gpt-6.2-sol", "gpt-6-luna", "gpt-6-luna"):
        assert (await Agent(model=CodexModel(name), session="talk").run("hi")).succeeded
    assert (chained(backend), backend.connections) == ([False, True, False, True], 1)


async def test_a_scripted_stale_chain_is_sent_whole_on_a_new_socket(backend):
    stale = Fault.http(400, {"error": {"code": "previous_response_not_found"}})
    backend.script(Reply.call("echo", word="hi"), stale, "done")
    assert (await Agent(tools=[echo]).run("hi")).output == "done"
    assert (chained(backend), backend.connections) == ([False, True, False], 2) and backend.requests[2].frame


async def test_a_token_that_is_refused_in_the_middle_of_a_chain_is_renewed(home, monkeypatch):
    with LoopbackChatGPT() as backend:
        backend.issuer.lifetime = 359  # so short that the issuer will renew it
        for name, value in backend.sign_in(home).items():
            monkeypatch.setenv(name, value)
        backend.script(Reply.call("echo", word="hi"), Fault.http(401, {"error": {"code": "token_expired"}}), "done")
        assert (await Agent(model=ChatGPTModel(), tools=[echo]).run("hi")).output == "done"
        first, refused, renewed = (request.headers["authorization"] for request in backend.requests)
        assert first == refused != renewed and chained(backend) == [False, True, False]
