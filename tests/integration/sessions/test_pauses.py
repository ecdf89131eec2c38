import copy
import itertools
import json
import pickle
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from fabrica import (
    PAUSE,
    Agent,
    AssistantMessage,
    FabricaError,
    InputError,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
    history_from_json,
    history_to_json,
)
from fabrica.models import Model, ModelResponse
from fabrica.sessions.store import Store
from fabrica.testing import Reply, ScriptedModel
from tests.support import FABRICA
from tests.support.terminal import Terminal

REFUND = ("refund", {"amount": 5})


def refund(amount: int) -> str:
    with open("effects", "a") as file:
        file.write(f"refund {amount}\n")
    return "refunded"


def notify() -> str:
    with open("effects", "a") as file:
        file.write("notify\n")
    return "sent"


def effects():
    return Path("effects").read_text().splitlines() if Path("effects").exists() else []


def shop(*steps, **options):
    options.setdefault("approve", lambda call: PAUSE if call.tool_name == "refund" else True)
    return Agent(model=ScriptedModel(*steps, then="done"), tools=[refund, notify], **options)


@pytest.mark.parametrize(
    ("decision", "told", "done"),
    [(True, "refunded", ["refund 5"]), (False, "denied this call.", []), ("Too much.", "Too much.", [])],
)
async def test_a_paused_run_goes_on_from_its_json(decision, told, done):
    paused = await shop(Reply(calls=[REFUND])).run("go")
    assert (paused.status, paused.succeeded, effects()) == ("paused", False, [])
    (call,) = paused.pending
    history = history_from_json(history_to_json(paused.history))
    result = await shop().run(history=history, approvals={call.call_id: decision})
    assert (result.output, result.pending, effects()) == ("done", (), done) and told in result.tool_results[
        0
    ].result_text


@pytest.mark.parametrize("concurrent", [False, True])
async def test_calls_before_a_pause_run_and_those_after_it_wait(concurrent):
    calls = [("notify", {}), REFUND, ("notify", {}), ("refund", {"amount": 6})]
    options = {"session": "s", "concurrent_tools": concurrent}
    first, second = (await shop(Reply(calls=calls), **options).run("go")).pending
    assert effects() == ["notify"]
    again = await shop(**options).run(approvals={second.call_id: True})
    assert (again.pending, effects()) == ((first,), ["notify"])
    assert (await shop(**options).run(approvals={first.call_id: True})).succeeded
    assert sorted(effects()) == ["notify", "notify", "refund 5", "refund 6"]


@pytest.mark.parametrize("options", [{}, {"approve": None}])
async def test_with_no_decision_it_stays_paused(options):
    history = (await shop(Reply(calls=[REFUND])).run("go")).history
    await shop(Reply(calls=[REFUND]), session="s").run("go")
    results = [await shop(**options).run(history=list(history)), await shop(session="s", **options).run()]
    assert ([result.status for result in results], effects()) == (["paused", "paused"], [])


async def test_a_new_prompt_drops_the_call_unless_it_comes_with_a_decision():
    paused = await shop(Reply(calls=[REFUND])).run("go")
    dropped = await shop().run("Never mind", history=paused.history)
    assert "did not run" in dropped.tool_results[0].result_text and effects() == []
    both = await shop().run("Thanks", history=paused.history, approvals={paused.pending[0].call_id: True})
    assert [type(item).__name__ for item in both.history[2:4]] == ["ToolCallResult", "TextMessage"]
    assert effects() == ["refund 5"]


@pytest.mark.parametrize("how", ["dropped", "denied"])
async def test_approving_a_call_that_will_never_run_is_no_success(how):
    (call,) = (await shop(Reply(calls=[REFUND]), session="s").run("go")).pending
    await shop(session="s").run(
        **({"prompt": "Never mind"} if how == "dropped" else {"approvals": {call.call_id: False}})
    )
    late = await shop(session="s").run(approvals={call.call_id: True})
    assert (late.status, effects()) == ("unknown_call", []) and "will not run" in late.error


async def test_wrong_approvals_are_refused():
    history = (await shop(Reply(calls=[REFUND])).run("go")).history
    failed = await shop().run(history=history, approvals={"nonsense": True})
    assert failed.status == "unknown_call" and failed.history.bookmark.pending
    with pytest.raises(InputError, match="True, False, or a reason"):
        await shop().run(history=history, approvals={"x": 1})


class SameIds(Model):
    name = "same-ids"

    async def stream(self, request):
        yield ModelResponse((ToolCallRequest("call_0", "refund", {"amount": len(request.items)}),), self.name)


async def test_a_repeated_approval_does_not_fit_a_later_call_with_the_same_id():
    agent = Agent(model=SameIds(), tools=[refund], approve=lambda _: PAUSE, session="s")
    await agent.run("go")
    statuses = [(await agent.run(approvals={"call_0": True})).status for _ in range(2)]
    assert (statuses, effects()) == (["paused", "paused"], ["refund 1"])


RESUMER = """
import sys, time
from fabrica import PAUSE, Agent
from fabrica.testing import ScriptedModel

def refund(amount: int) -> str:
    with open("effects", "a") as file:
        file.write("refund\\n")
    time.sleep(0.1)
    return "refunded"

agent = Agent(model=ScriptedModel("done"), tools=[refund], approve=lambda _: PAUSE, session="s")
print("ready", flush=True)
sys.stdin.read()
print(agent.run_sync(approvals={sys.argv[1]: True}).status)
"""


def test_an_approved_call_runs_once_when_several_processes_resume_it():
    (call,) = shop(Reply(calls=[REFUND]), session="s").run_sync("go").pending
    command = [sys.executable, "-c", RESUMER, call.call_id]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        process.stdin.close()
    statuses = set()
    for process in processes:
        with process:
            statuses.add(process.stdout.read().strip())
    assert effects() == ["refund"] and statuses - {"session_busy"} == {"success"}


def test_resume_asks_about_pending_calls_and_the_program_carries_them_out(cli):
    shop(Reply(calls=[REFUND, ("refund", {"amount": 900})]), session="s").run_sync("go")
    assert json.loads(cli("sessions", "resume", "s", "--json").stdout)["status"] == "paused"
    with Terminal([*FABRICA, "sessions", "resume", "s"]) as terminal:
        for shown, typed in [("5", "y"), ("900", "Too much.")]:
            terminal.wait_for(f'"amount": {shown}\n}}\ny: yes · n, or type why not\nCall refund? [y/N]')
            terminal.type(f"{typed}\n")
        terminal.wait_for("[exit 0]")
    result = shop(session="s").run_sync()
    assert effects() == ["refund 5"] and "Too much." in result.tool_results[1].result_text


async def test_an_old_approval_does_not_fit_a_new_call_once_a_compaction_has_removed_the_old_one():
    class Forgetful(SameIds):
        async def stream(self, request):
            asks = request.tools and getattr(request.items[-1], "text", "") == "refund"
            item = ToolCallRequest("call_0", "refund", {"amount": 1}) if asks else AssistantMessage("ok " * 99)
            yield ModelResponse((item,), self.name)

    agent = Agent(model=Forgetful(), tools=[refund], approve=lambda _: PAUSE, session="s")
    await agent.run("refund")
    await agent.run(approvals={"call_0": True})
    for words in ("chat", "more"):
        await agent.run(words)
    assert not any(isinstance(item, ToolCallRequest) for item in (await agent.compact()).history)
    await agent.run("refund")
    assert ((await agent.run(approvals={"call_0": True})).status, effects()) == ("paused", ["refund 1"])


async def test_a_prompt_that_comes_with_only_some_decisions_is_not_lost():
    paused = await shop(Reply(calls=[("refund", {"amount": 900}), REFUND])).run("go")
    result = await shop().run("Only the small one", history=paused.history, approvals={paused.pending[1].call_id: True})
    assert [each.status for each in result.tool_results] == ["interrupted", "success"]
    assert (result.output, result.history[-2], effects()) == ("done", TextMessage("Only the small one"), ["refund 5"])


async def test_nobody_is_asked_about_a_call_that_could_not_run():
    calls = [REFUND, ("refund", "{broken"), ("nonsense", {})]
    assert len((await shop(Reply(calls=calls), approve=lambda _: PAUSE).run("go")).pending) == 1


@pytest.mark.parametrize("duplicate", [list, copy.deepcopy, lambda history: pickle.loads(pickle.dumps(history))])
async def test_a_copy_of_a_history_has_its_pauses_and_no_decision_from_a_later_run(duplicate):
    paused = await shop(Reply(calls=[REFUND, ("refund", {"amount": 900})])).run("go")
    small, large = paused.pending
    await shop().run(history=paused.history, approvals={large.call_id: True})
    again = await shop(approve=None).run(history=duplicate(paused.history), approvals={small.call_id: True})
    assert (again.pending, effects()) == ((large,), ["refund 5"])
    assert pickle.loads(pickle.dumps(again)) == again


async def test_compacting_a_paused_conversation_parts_no_call_from_its_result():
    steps = [Reply(calls=[("notify", {}), ("notify", {})]), Reply(calls=[REFUND])]
    for size in range(1, 150, 5):  # the cut moves through the step before the pause
        paused = await shop(*steps).run("go", history=[TextMessage("hi"), AssistantMessage("word " * size)])
        history = (await shop().compact(history=paused.history)).history
        result = await shop().run(history=history, approvals={paused.pending[0].call_id: True})
        calls = [item.call_id for item in result.history if isinstance(item, ToolCallRequest)]
        assert ([each.call_id for each in result.tool_results], effects()[-1]) == (calls, "refund 5")


async def test_a_stop_at_any_write_of_a_handoff_and_a_pause_loses_neither_and_repeats_nothing(monkeypatch):
    """All three agents have the default name, so every handoff tool has the same name too."""

    def billing(request):
        has_refunded = any(isinstance(item, ToolCallResult) and item.tool_name == "refund" for item in request.items)
        return "done" if has_refunded else Reply(calls=[REFUND])

    def desk(session):
        third = Agent(model=ScriptedModel(then="wrong agent"))
        second = Agent(model=ScriptedModel(then=billing), tools=[refund, third.as_handoff()])
        first = ScriptedModel(then=Reply.call("transfer_to_agent"))
        approve = lambda call: PAUSE if call.tool_name == "refund" else True  # noqa: E731
        return Agent(model=first, tools=[second.as_handoff()], approve=approve, session=session)

    def write(*arguments):
        if next(writes) == stop:
            raise FabricaError("Nothing more is written.", code="killed")
        return real_write(*arguments)

    real_write = Store.write
    monkeypatch.setattr(Store, "write", write)
    for stop in itertools.count(1):
        writes = itertools.count()
        Path("effects").unlink(missing_ok=True)
        result = await desk(f"s{stop}").run("go")
        statuses = [result.status]
        while result.status in ("paused", "killed"):
            result = await desk(f"s{stop}").run(approvals={call.call_id: True for call in result.pending})
            statuses.append(result.status)
        assert (result.output, effects(), "paused" in statuses) == ("done", ["refund 5"], True), stop
        assert not result.history.bookmark.pending and not result.history.bookmark.decisions
        if "killed" not in statuses:
            break
    assert stop > 10


@pytest.mark.parametrize("concurrent", [False, True])
async def test_a_consumer_may_leave_at_any_event_of_an_approved_call_and_it_runs_at_most_once(concurrent):
    for stop in range(1, 9):
        Path("effects").unlink(missing_ok=True)
        options = {"session": f"s{stop}", "concurrent_tools": concurrent, "check": lambda _: None}
        (call,) = (await shop(Reply(calls=[REFUND, ("notify", {})]), **options).run("go")).pending
        async with aclosing(shop(**options).run_stream(approvals={call.call_id: True})) as events:
            for _ in range(stop):
                await anext(events, None)
        result = await shop(**options).run(approvals={call.call_id: True})
        assert result.output == "done" and len(result.tool_results) == 2
        assert effects().count("refund 5") == 1 or result.tool_results[0].status == "interrupted"
        assert len(effects()) == len(set(effects()))
