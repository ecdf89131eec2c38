import asyncio
import base64
import json
import time

import pytest

from fabrica import Agent
from fabrica.models import CodexModel, catalog
from fabrica.models.providers import load_model
from fabrica.models.quota import quota_from_headers
from fabrica.system.settings import load_settings
from fabrica.testing import Fault, Reply
from tests.support import collect, wait_until
from tests.support.clock import through_silences

pytestmark = pytest.mark.usefixtures("quick_retries")


def error(status, **details):
    return Fault.http(status, {"error": details})


async def test_the_request_is_what_the_backend_wants(backend):
    backend.script(Reply("a\u2028b", commentary="Thinking."))
    events = await collect(Agent(reasoning_effort="high").run_stream("hi"))
    [request] = backend.requests
    assert (
        "".join(event.text for event in events if event.event_type == "text_delta") == events[-1].response == "a\u2028b"
    )
    assert (request.headers["originator"], request.headers["chatgpt-account-id"]) == ("fabrica", backend.account.id)
    assert request.headers["user-agent"].startswith("fabrica/") and "version" not in request.headers
    assert (request.json["reasoning"]["effort"], request.json["include"]) == ("high", ["reasoning.encrypted_content"])


OVERLOADED = [
    {"type": "error", "error": {"code": "server_is_overloaded", "message": "Busy"}},
    {"type": "response.failed", "response": {}},
]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fault.rate_limit(), "rate_limited"),
        (Fault.http(500, "<html>"), "server_error"),
        (Fault.http(503), "server_error"),
        (Fault.failed("rate_limit_exceeded", after="Half an"), "rate_limited"),
        (Fault.failed("slow_down"), "rate_limited"),
        (Fault.failed("server_error"), "server_error"),
        (Fault(events=OVERLOADED), "server_error"),
        (Fault(events=OVERLOADED[:1]), "server_error"),
        (Fault(text="Half an"), "broken_stream"),
        (Fault.http(200, "data: {not json\n\n"), "broken_stream"),
        (Fault.cut("Half an"), "network_error"),
    ],
)
async def test_a_passing_fault_is_retried_a_bounded_number_of_times(backend, fault, code):
    backend.script(fault, "The answer", then=fault)
    events = await collect(Agent().run_stream("hi"))
    [retry] = [event for event in events if event.event_type == "retry"]
    after = "".join(event.text for event in events[events.index(retry) :] if event.event_type == "text_delta")
    assert (retry.error_code, after, events[-1].response) == (code, "The answer", "The answer")
    assert backend.requests[0].body == backend.requests[1].body
    result = await Agent().run("hi")
    assert (result.status, result.output_text, len(backend.requests)) == (code, "", 2 + 6)


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (Fault.http(400, {"detail": "Unsupported parameter: x"}), "request_rejected", "Unsupported parameter"),
        (Fault.http(401, {"detail": "Workspace is not authorized in this region"}), "region_refused", "region"),
        (
            Fault.http(403, "<html>Just a moment</html>", {"cf-mitigated": "challenge"}),
            "network_blocked",
            "not the cause",
        ),
        (Fault.http(307, "", {"location": "/v1/responses"}), "invalid_response", "redirect"),
        (lambda request: Fault.usage_limit(7200), "quota_exhausted", "(in 2 h 0 min)"),
        (error(429, type="usage_not_included"), "usage_not_included", "does not include Codex"),
        (Fault.http(429, {"detail": {"code": "insufficient_quota"}}), "insufficient_quota", "plan"),
        (Fault.rate_limit(900), "rate_limited", "pause of 900 s"),
        (Fault.failed("invalid_prompt", "No \x1b[31mway"), "refused", "No way"),
        (Fault.failed("cyber_policy"), "refused", "cyber_policy"),
        (Fault.failed("context_length_exceeded"), "context_length_exceeded", "Shorten"),
    ],
)
async def test_a_lasting_fault_is_not_retried(backend, fault, code, said):
    backend.script(then=fault)
    result = await Agent().run("hi")
    assert (result.status, result.output_text, len(backend.requests)) == (code, "", 1)
    assert said in result.error and "<html" not in result.error


@pytest.mark.parametrize("fault", [Fault.rate_limit(7), Fault.failed("slow_down", "Please try again in 7s.")])
async def test_the_server_sets_the_pause(backend, fault):
    backend.script(fault)
    events = Agent().run_stream("hi")
    assert 7 <= (await anext(events)).delay < 7.3
    await events.aclose()


async def test_a_silent_stream_times_out_and_is_tried_once_more(backend):
    backend.script(then=Fault.silence("Hel"))
    result = await through_silences(Agent(model=CodexModel(idle_timeout=200)).run_stream("hi"), 200)
    assert (result.status, len(backend.requests)) == ("idle_timeout", 2)


async def test_tools_wait_for_the_response_to_complete(backend):
    ran = []

    def act() -> None:
        ran.append(True)

    call = {"type": "function_call", "call_id": "c", "name": "act", "arguments": "{}"}
    backend.script(Fault(events=[{"type": "response.output_item.done", "item": call}], then="cut"), "ok")
    assert ((await Agent(tools=[act]).run("hi")).output, ran) == ("ok", [])


async def test_items_come_from_the_final_output_if_none_were_streamed(backend):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Late"}]}
    backend.script(
        Fault(
            events=[{"type": "keepalive"}, {"type": "response.completed", "response": {"output": [message]}}],
            then="hang",
        )
    )
    events = await collect(Agent().run_stream("hi"))
    assert (events[0].text, events[-1].response) == ("Late", "Late")


async def test_cancelling_closes_the_connection(backend):
    backend.script(Fault.silence("Hel"))
    run = asyncio.create_task(Agent().run("hi"))
    await asyncio.to_thread(wait_until, lambda: backend.requests)
    run.cancel()
    await asyncio.to_thread(wait_until, lambda: backend.open_connections == 0)


async def test_refused_reasoning_is_dropped_for_good(backend):
    backend.script(
        Reply(calls=[("x", {})], reasoning=""), error(400, code="invalid_encrypted_content"), Reply.call("x"), "ok"
    )
    assert (await Agent().run("hi")).output == "ok"
    assert [b"sealed" in request.body for request in backend.requests] == [False, True, False, False]


async def test_a_refused_default_is_replaced_once_and_remembered(backend, caplog):
    backend.account.models = ["best", "worse"]
    backend.script(then="ok")
    agent = Agent()
    assert [result.output for result in await asyncio.gather(*(agent.run("hi") for _ in range(5)))] == ["ok"] * 5
    backend.requests.clear()
    assert (await Agent().run("hi")).usage_by_model.keys() == {"best"}
    assert (len(backend.requests), caplog.text.count("default model is now best")) == (1, 1)


async def test_a_named_model_is_never_replaced(backend):
    backend.account.models = ["best", "worse"]
    result = await Agent(model="gpt-6.1-sol").run("hi")
    assert (result.status, len(backend.requests)) == ("model_unavailable", 1)
    assert result.error.endswith("--model: best, worse.")


async def test_the_login_is_read_afresh_and_never_written(backend, home):
    agent, file = Agent(), home / ".codex/auth.json"

    def rotate(request):
        backend.login(home / ".codex")
        return Fault.http(401, {"detail": "expired"})

    backend.script("one", rotate, "two")
    before = file.read_bytes()
    assert ((await agent.run("hi")).output, file.read_bytes()) == ("one", before)
    assert ((await agent.run("hi")).output, backend.account.refreshes) == ("two", [])


async def test_a_bound_workspace_sends_its_region(backend, home):
    claims = {"https://api.openai.com/auth": {"chatgpt_compute_residency": "eu", "chatgpt_account_id": "from-claim"}}
    token = f"a.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c"
    backend.account.access_tokens.add(token)
    (home / ".codex/auth.json").write_text(json.dumps({"tokens": {"access_token": token}}))
    backend.script("ok")
    await Agent().run("hi")
    headers = backend.requests[0].headers
    assert (headers["x-openai-internal-codex-residency"], headers["chatgpt-account-id"]) == ("eu", "from-claim")


async def test_a_file_that_codex_would_not_refresh_is_not_refreshed(backend, tmp_path):
    backend.login(tmp_path, expired=True)
    result = await Agent(model=CodexModel(auth_file=tmp_path / "auth.json")).run("hi")
    assert "Codex refreshes only" in result.error and backend.account.refreshes == []


async def test_the_login_never_travels_in_the_clear(backend, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", backend.origin)
    result = await Agent(model=CodexModel(base_url="http://model.test/backend-api")).run("hi")
    assert (result.status, backend.connections) == ("configuration_error", 0)


def test_quota_headers_as_the_backend_spells_them():
    headers = {
        "primary-used-percent": "40.5",
        "primary-window-minutes": "10080",
        "primary-reset-at": "",
        "secondary-used-percent": "0",
        "secondary-window-minutes": "0",
        "spark-primary-used-percent": "7",
        "spark-primary-window-minutes": "300",
        "odd-primary-used-percent": "",
    }
    quota = quota_from_headers({f"x-codex-{name}": value for name, value in headers.items()})
    assert [(window.label, window.used_percent) for window in quota.windows] == [("weekly", 40.5), ("spark 5-hour", 7)]


async def test_no_request_is_sent_once_the_reserve_is_reached(backend):
    backend.script(*[Reply(calls=[("x", {})], used_percent=used) for used in (50, 79.9, 80)], "never")
    result = await Agent(quota_reserve=20).run("hi")
    assert (result.status, len(backend.requests)) == ("quota_reserve", 3)
    assert "5-hour window is 80% used" in result.error
    assert ((await Agent(quota_reserve=20).run("hi")).status, len(backend.requests)) == ("quota_reserve", 3)


async def test_the_reserve_binds_retries_and_children(backend):
    def fail_when_full(request):
        backend.account.used_percent = 90
        return Fault.http(500)

    backend.script(Reply.call("agent", task="t"), fail_when_full, then="never")
    result = await Agent(tools=[Agent().as_tool()], quota_reserve=20).run("hi")
    assert (result.status, len(backend.requests)) == ("quota_reserve", 2)


@pytest.mark.parametrize("exhausted", [False, True])
async def test_waiting_for_quota_goes_on_after_the_reset(backend, monkeypatch, exhausted):
    monkeypatch.setattr("fabrica.models.quota_guard._MIN_WAIT_SECONDS", 0.01)
    resets_at = time.time() + 1
    if exhausted:
        backend.script(Fault.usage_limit(1))
    else:
        backend.account.used_percent, backend.account.resets_at = 95, resets_at
    backend.script(lambda request: str(time.time() >= resets_at))
    assert (await Agent(quota_reserve=20, wait_for_quota=True).run("hi")).output == "True"


async def test_an_old_quota_report_is_not_trusted(backend, monkeypatch):
    agent, statuses = Agent(quota_reserve=20), []
    backend.script(then="ok")
    for backend.account.used_percent in (50, 95, 0):
        statuses.append((await agent.run("hi")).status)
        monkeypatch.setattr("fabrica.models.quota_guard._FRESH_SECONDS", 0)
    assert (statuses, len(backend.requests)) == (["success", "quota_reserve", "success"], 2)


def test_a_model_knows_its_name_once_it_is_loaded(backend, monkeypatch):
    catalog.remember_default("from-another-backend", "http://127.0.0.1:1")
    assert load_model(CodexModel()).name == catalog.DEFAULT_MODEL
    monkeypatch.setenv("FABRICA_MODEL", "gpt-6.2-sol")
    assert load_model(CodexModel()).name == "gpt-6.2-sol"


@pytest.mark.parametrize("given_settings", [False, True])
async def test_attributes_set_before_the_first_run_are_kept(backend, monkeypatch, given_settings):
    monkeypatch.setenv("FABRICA_MAX_RETRIES", "1")
    monkeypatch.setenv("FABRICA_CODEX_BASE_URL", "http://127.0.0.1:1")
    model = CodexModel(settings=load_settings() if given_settings else None)
    wanted = {"name": "gpt-6-luna", "reasoning_effort": "high", "context_window": 9000, "base_url": backend.codex_url}
    wanted |= {"idle_timeout": 77, "max_retries": 5}  # the latter is also the default
    for name, value in wanted.items():
        setattr(model, name, value)
    backend.script("ok")
    assert (await Agent(model=model).run("hi")).usage_by_model.keys() == {"gpt-6-luna"}
    assert {name: getattr(model, name) for name in wanted} == wanted
