"""What keeps requests cheap: the catalogue's defaults, compression, and a connection that is opened early."""

import os

import pytest

from fabrica import Agent
from fabrica.models import CodexModel, ResponsesModel
from fabrica.system import paths
from fabrica.testing import Fault, LoopbackChatGPT

LONG = "def add(a, b): return a + b\n" * 1000


async def sent(backend, model=None, **options):
    backend.script("ok")
    assert (await Agent(model=model, **options).run("hi")).succeeded
    body = backend.requests[-1].json
    return body["model"], body["reasoning"].get("effort"), body.get("text", {}).get("verbosity")


async def test_the_catalogues_effort_and_verbosity_are_sent_unless_the_user_chose(backend, monkeypatch):
    assert await sent(backend) == ("gpt-6.2-sol", "low", "low")
    assert await sent(backend, "gpt-6-luna") == ("gpt-6-luna", "medium", "low")
    monkeypatch.setenv("FABRICA_VERBOSITY", "high")
    assert await sent(backend, reasoning_effort="max") == ("gpt-6.2-sol", "max", "high")


async def test_what_the_account_lists_is_what_is_sent(backend):
    listed = {model.name: model for model in await CodexModel().available_models()}
    assert (listed["gpt-6-luna"].default_effort, listed["gpt-6-luna"].relative_cost) == ("low", 0.05)
    assert await sent(backend, "gpt-6-luna") == ("gpt-6-luna", "low", "low")
    (paths.cache_dir() / "model-defaults.json").write_text('{"version": 1, "mod')
    backend.account.models.append("gpt-7")
    assert await sent(backend, "gpt-7") == ("gpt-7", "low", "low")


async def test_a_refused_default_gives_way_to_a_model_of_the_same_cost(backend):
    backend.account.models = ["gpt-6.3-astra", "gpt-6.2-astra", "gpt-6.1-terra", "gpt-6.1-sol"]
    assert await sent(backend) == ("gpt-6.1-sol", "low", "low")


@pytest.mark.parametrize(("meter", "status"), [("GPT-6-Luna", "success"), ("GPT-6.2-Sol", "quota_reserve")])
async def test_the_reserve_minds_only_the_meters_of_its_own_model(backend, monkeypatch, meter, status):
    window = {"primary_window": {"used_percent": 90, "limit_window_seconds": 18_000}}
    usage = backend.account.usage() | {"additional_rate_limits": [{"limit_name": meter, "rate_limit": window}]}
    headers = {"limit-name": meter, "primary-used-percent": "90", "primary-window-minutes": "300"}
    headers = backend.account.quota_headers() | {f"x-codex-fox-{name}": value for name, value in headers.items()}
    backend.script(then="ok")
    with monkeypatch.context() as patch:
        patch.setattr(backend.account, "usage", lambda: usage)
        assert (await Agent(quota_reserve=20).run("hi")).status == status
    monkeypatch.setattr(backend.account, "quota_headers", lambda: headers)
    agent = Agent(quota_reserve=20)
    assert [(await agent.run("hi")).status for _ in range(2)] == ["success", status]


@pytest.fixture
def encodings(backend):
    return lambda: [request.headers.get("content-encoding") for request in backend.requests]


async def test_only_long_bodies_on_a_subscription_are_compressed(backend, encodings):
    backend.script(then="ok")
    prompts = ["hi", LONG, LONG * 12]  # the last is compressed off the loop
    for prompt in prompts:
        await Agent().run(prompt)
    await Agent(model=ResponsesModel("m", base_url=backend.openai_url)).run(LONG)
    assert encodings() == [None, "zstd", "zstd", None]
    assert [request.json["input"][0]["content"][0]["text"] for request in backend.requests] == [*prompts, LONG]
    assert int(backend.requests[1].headers["content-length"]) < len(LONG) / 10


@pytest.mark.parametrize("refusal", [Fault.http(415), Fault.http(400, "bad json"), Fault.http(403, "<html>")])
async def test_a_refusal_of_compression_is_remembered(backend, encodings, refusal):
    backend.script(then=lambda request: refusal if "content-encoding" in request.headers else "ok")
    assert [(await Agent(model=CodexModel(max_retries=0)).run(LONG)).output for _ in range(2)] == ["ok", "ok"]
    assert encodings() == ["zstd", None, None]


async def test_a_refusal_for_another_reason_leaves_compression_on(backend, encodings):
    backend.script(Fault.http(400, "No"), Fault.http(400, "No"), "ok", Fault.http(400, "No"))
    assert [(await Agent().run(LONG)).succeeded for _ in range(3)] == [False, True, False]
    assert encodings() == ["zstd", None, "zstd", "zstd"]


async def test_a_server_that_crashes_on_compression_gets_plain_bodies(backend, encodings, quick_retries):
    backend.script(then=lambda request: Fault.http(500) if "content-encoding" in request.headers else "ok")
    assert [(await Agent().run(LONG)).output for _ in range(2)] == ["ok", "ok"]
    assert encodings() == ["zstd", "zstd", None, None]


@pytest.mark.parametrize("fault", [Fault.http(500), Fault.http(400, {"detail": "Unsupported parameter: verbosity"})])
async def test_a_failure_that_passes_leaves_compression_on(backend, encodings, quick_retries, fault):
    backend.script(fault, then="ok")
    assert [(await Agent().run(LONG)).output for _ in range(2)] == ["ok", "ok"]
    assert encodings() == ["zstd"] * 3


async def test_a_body_of_megabytes_arrives_whole(backend):
    prompt = os.urandom(2**20).hex()
    backend.script(lambda request: str(prompt.encode() in request.body))
    model = ResponsesModel("m", base_url=backend.openai_url, context_window=10**7)
    assert (await Agent(model=model).run(prompt)).output == "True"


async def test_sign_in_with_chatgpt_always_gets_a_huge_body_compressed(home, monkeypatch):
    monkeypatch.setattr("fabrica.models.compression._accepted", {})
    with LoopbackChatGPT() as backend:
        for name, value in backend.sign_in(home).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("FABRICA_CONTEXT_WINDOW", "9000000")
        backend.script(Fault.http(415), then="ok")  # after which smaller bodies go plain
        assert [(await Agent().run(prompt)).output for prompt in (LONG, "word " * 250_000)] == ["ok", "ok"]
        assert [request.headers.get("content-encoding") for request in backend.requests] == ["zstd", None, "zstd"]


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.created", "response": {"headers": {"OpenAI-Model": "gpt-6-luna"}}},
        {"type": "codex.response.metadata", "headers": {"x-openai-model": "gpt-6-luna"}},
    ],
)
async def test_a_reroute_that_an_event_tells_of_is_billed_as_such(backend, caplog, transport, event):
    output = [{"type": "message", "content": [{"text": "ok"}]}]
    usage = {"input_tokens": 1000, "output_tokens": 10}
    backend.script(
        Fault(events=[event, {"type": "response.completed", "response": {"output": output, "usage": usage}}])
    )
    model = CodexModel("gpt-6.2-sol", transport=transport)
    result = await Agent(model=model).run("hi")
    assert result.usage_by_model.keys() == {"gpt-6-luna"} and "gpt-6-luna answer instead" in caplog.text
    assert result.usage.credits == model.find_rate("gpt-6-luna").credits(result.usage)
