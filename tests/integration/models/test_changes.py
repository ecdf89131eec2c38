"""New tools and further instructions are said in a new message, so a continued conversation stays cached."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from fabrica import Agent, history_from_json, history_to_json
from fabrica.models import ChatModel, CodexModel, ResponsesModel
from fabrica.system import paths
from fabrica.testing import Fault, LoopbackChatGPT, Reply

LONG = "word " * 1600  # 2,000 tokens
ADD = Reply.call("add", a=3, b=9)


def add(a: int, b: int) -> int:
    return a + b


def now() -> str:
    return "noon"


def read() -> str:
    return LONG


@dataclass
class Total:
    total: int


@pytest.fixture(params=["codex", "chatgpt"])
def route(request, backend, tmp_path, monkeypatch):
    if request.param == "codex":
        yield backend
        return
    with LoopbackChatGPT() as chatgpt:
        for name, value in chatgpt.sign_in(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield chatgpt


def turn(instructions="", tools=(), prompt="Go on.", **options):
    result = Agent(instructions, tools=tools, session="kept", **options).run_sync(prompt)
    assert result.succeeded, result.error
    return result


def assert_all_cached(backend):
    assert backend.refusals == []
    assert [usage.cached_tokens for usage in backend.usages[1:]] == [each.input_tokens for each in backend.usages[:-1]]


def said(request):
    """The developer messages after the opening one."""
    return [
        item["content"][0]["text"] for item in request.items if item.get("role") == "developer" and "content" in item
    ]


def added(request):
    return [[tool["name"] for tool in item["tools"]] for item in request.items if item["type"] == "additional_tools"]


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize("first", [[], [now]], ids=["no tools", "a tool"])
def test_a_new_tool_is_added_where_it_came(route, first, transport, monkeypatch):
    monkeypatch.setenv("FABRICA_TRANSPORT", transport)
    route.script("Hello.", ADD, "12", "Yes.")
    turn(tools=first, prompt=LONG)
    turn(tools=[add, *first])
    turn(tools=[*first, add])
    assert_all_cached(route)
    assert added(route.requests[-1]) == [["add"]] and route.requests[-1].tool_outputs == ["12"]
    assert route.requests[1].items[-1]["role"] == "user"
    if transport == "websocket":  # the step after the call sends only its result
        assert [item["type"] for item in json.loads(route.requests[2].frame)["input"]] == ["function_call_output"]


def test_a_tool_that_is_gone_does_not_run_and_can_come_back(route):
    route.script("Hello.", ADD, "I cannot.", ADD, "12")
    turn(tools=[add, now], prompt=LONG)
    turn(tools=[now])
    turn(tools=[add, now])
    assert_all_cached(route)
    refused, ran = route.requests[-1].tool_outputs
    assert (refused.startswith("Error"), ran, added(route.requests[-1])) == (True, "12", [])
    assert said(route.requests[-1]) == [
        "These tools are gone, so do not call them: add.",
        "These tools are available again: add.",
    ]


def test_further_instructions_follow_in_a_new_message(route):
    route.script(then="Yes.")
    turn(prompt=LONG)
    for instructions in ("Be brief.", "Be brief.\n\nUse French.", "Be brief.\n\nUse French."):
        turn(instructions)
    assert_all_cached(route)
    sent = [item["content"][0]["text"] for item in route.requests[-1].items if item["role"] == "developer"]
    assert sent == ["Follow these instructions too:\n\nBe brief.", "Follow these instructions too:\n\nUse French."]


@pytest.mark.parametrize(
    "instructions", ["", "Be brief.", "Be brief.\nThe PIN is 4321.", "Be brief.\nThe PIN is 12345"]
)
def test_what_was_taken_out_of_the_instructions_is_neither_sent_nor_stored(backend, instructions):
    backend.script(then="Yes.")
    turn("Be brief.", prompt=LONG)
    turn("Be brief.\nThe PIN is 1234")
    for _ in range(2):
        turn(instructions)
        assert (backend.requests[-1].instructions, said(backend.requests[-1])) == (instructions, [])
    assert backend.usages[-1].cached_tokens == backend.usages[-2].input_tokens
    stored = b"".join(path.read_bytes() for path in paths.data_dir().glob("sessions.db*") if path.is_file())
    assert b"Go on." in stored and b"The PIN" not in stored


def test_flags_of_a_continued_session(backend, cli):
    skill = Path(".agents/skills/cents/SKILL.md")
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: cents\ndescription: Money.\n---\n# Cents\n\nKeep amounts in cents.\n")
    backend.script(then="Yes.")
    assert cli("run", "--session", "kept", LONG).exit_code == 0
    flags = []
    for flag in (("--tools", "read"), ("--instructions", "Be brief."), ("--skill", "cents")):
        flags += flag
        assert cli("run", "--session", "kept", *flags, "Go on.").exit_code == 0
    assert_all_cached(backend)
    assert "read_file" in added(backend.requests[-1])[0]
    assert "Be brief." in said(backend.requests[2])[-1] and "Keep amounts in cents." in said(backend.requests[3])[-1]


def test_a_tool_that_is_defined_anew_opens_the_conversation_again(route):
    def another_add(x: int) -> int:
        return x

    another_add.__name__ = "add"
    route.script("Hello.", ADD, "12", then="Yes.")
    turn(tools=[now], prompt=LONG)
    turn(tools=[now, add])
    turn(tools=[now, another_add])
    turn(tools=[now, another_add])
    assert (route.refusals, added(route.requests[-1])) == ([], [])
    assert route.usages[-1].cached_tokens == route.usages[-2].input_tokens


def test_an_agent_that_takes_over_sees_none_of_the_first_ones_tools(backend):
    backend.script(Reply.call("transfer_to_clerk"), "Done.")
    clerk = Agent("You add.", name="clerk", tools=[add])
    assert Agent(tools=[clerk.as_handoff()]).run_sync(LONG).agent == "clerk"
    assert (backend.requests[1].instructions, said(backend.requests[1])) == ("You add.", [])


def test_a_refusal_of_the_added_tools_costs_the_user_nothing(backend):
    refusal = Fault.http(400, {"error": {"code": "invalid_value", "message": "Invalid value.", "param": "input[3]"}})
    backend.rules.append(lambda request: refusal if added(request) else None)
    backend.script("Hello.", ADD, "12", "Yes.")
    turn(tools=[now], prompt=LONG)
    assert turn(tools=[now, add]).output_text == "12"
    refusals = len(backend.refusals)
    turn(tools=[now, add])
    assert len(backend.refusals) == refusals > 0


def test_a_history_with_an_added_tool_goes_on_from_its_json(backend):
    backend.script("Hello.", ADD, "12", "Yes.")
    history = Agent("A secret.", tools=[now]).run_sync(LONG).history
    agent = Agent("A secret.", tools=[now, add])
    saved = history_to_json(agent.run_sync("Go on.", history=history).history)
    assert "A secret." not in saved
    assert agent.run_sync("Go on.", history=history_from_json(saved)).succeeded and backend.refusals == []


@pytest.mark.parametrize("kind", [ResponsesModel, ChatModel])
def test_other_servers_get_only_the_present_tools_and_instructions(backend, kind):
    backend.script(then="Yes.")
    turn("Be brief.", [now], LONG)
    turn("Use French.", [now, add], model=kind("m", base_url=backend.openai_url))
    body = backend.requests[-1].body
    assert len(backend.requests[-1].json["tools"]) == 2 and b"Be brief." not in body and b"additional_tools" not in body


@pytest.mark.parametrize("seed", [0, 3])
def test_no_order_of_changes_models_and_compactions_is_refused(route, seed):
    draw = random.Random(seed)
    history = ()
    for _ in range(12):
        tools = draw.sample([now, read], draw.randint(0, 2))
        model = draw.choice(["gpt-6.2-sol", "gpt-6.2-sol", "gpt-6-luna"])
        agent = Agent(draw.choice(["One.", "One.", "One.", "One.\nTwo."]), tools=tools, model=model, compact_at=5000)
        calls = [(tool.__name__, {}) for tool in tools]

        def reply(request, calls=calls):
            is_asked = request.items[-1].get("role") == "user" and request.json.get("tool_choice") == "auto"
            return Reply(calls=calls, reasoning="") if calls and is_asked else "Done."

        route.script(then=reply)
        history = agent.run_sync("Go on.", history=history).history
    assert route.refusals == [] and any(map(added, route.requests))


def typed_run(backend, summarise):
    """Reads until it has been compacted, and returns the requests after the last read."""
    backend.script(*[Reply.call("read")] * 4, *summarise, Reply.json({"total": 4}))
    result = Agent(tools=[read], output_type=Total, compact_at=7000).run_sync("Count.")
    assert (result.output, backend.refusals) == (Total(4), [])
    assert "Four were read." in str(backend.requests[-1].items) and added(backend.requests[-1]) == []
    return result


def test_a_typed_runs_summary_is_cached_and_sees_whole_results(route):
    typed_run(route, [Reply.call("hand_in_summary", summary="Four were read.")])
    assert route.requests[4].tool_outputs == [LONG] * 3
    assert route.usages[4].cached_tokens == route.usages[3].input_tokens


def test_a_typed_run_whose_model_hands_in_no_summary_is_asked_without_the_schema(backend):
    result = typed_run(backend, [Reply.json({"total": 3}), "Four were read."])
    assert b"json_schema" not in backend.requests[5].body and result.usage.requests == 7


def test_a_summary_that_is_cut_off_is_paid_for(backend):
    backend.script(*[Reply.call("read")] * 4, Fault.incomplete("Four", output_tokens=5000))
    result = Agent(tools=[read], model=CodexModel(), compact_at=7000).run_sync("Count.")
    assert (result.status, result.output_text, result.usage.requests) == ("incomplete", "", 5)
