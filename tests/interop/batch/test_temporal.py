"""A real Temporal server, real workers, and the loopback backend."""

import asyncio
import json
import signal
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from fabrica import Agent, Rate, Usage
from fabrica.batch import Temporal, run_batch, serve_batches
from fabrica.testing import Fault, LoopbackChatGPT, Reply, ScriptedModel
from tests.released.samples import with_released
from tests.support import code_blocks, fabrica, program, require_loopback_only, wait_until
from tests.support.batches import (
    PNG,
    Echo,
    assert_one_right_result_per_id,
    prompt_of,
    results,
    start,
    temporal_server,
    write_fabric_agent,
    write_prompts,
)


@pytest.fixture(scope="module")
def address():
    require_loopback_only()
    with temporal_server(program("temporal")) as address:
        yield address


@pytest.fixture
def temporal(address, request):
    return Temporal(address, task_queue=request.node.name)


@pytest.fixture
def flags(temporal):
    return ("--temporal", temporal.address, "--task-queue", temporal.task_queue)


@pytest.fixture
def batch(flags):
    return ("batch", "in.jsonl", "-o", "out.jsonl", *flags)


@pytest.fixture
def worker(flags, backend):
    with ExitStack() as workers:

        def begin(*options):
            process = workers.enter_context(start("worker", *flags, *options))
            workers.callback(process.kill)
            assert "Serving" in (line := process.stderr.readline()), line + process.stderr.read()
            return process

        yield begin


def histories(temporal, expected):
    """Every history on the task queue, once all have closed."""

    async def fetch():
        client = await temporal.connect()
        found = [each async for each in client.list_workflows(f"TaskQueue = '{temporal.task_queue}'")]
        if len(found) < expected or not all(each.close_time for each in found):
            return await asyncio.sleep(0.2)
        return [(await client.get_workflow_handle(each.id).fetch_history()).events for each in found]

    return wait_until(lambda: asyncio.run(fetch()))


def test_a_killed_workers_rows_go_on_elsewhere_and_no_credential_travels(
    backend, worker, batch, temporal, monkeypatch, home
):
    monkeypatch.setenv("FABRICA_API_KEY", "sk-canary")
    echo = Echo(backend)
    token = json.loads((home / ".codex/auth.json").read_text())["tokens"]["access_token"]
    backend.script(Fault.http(400, {"detail": f"Bad token {token} of {backend.account.id}"}))
    doomed, _ = worker("-j", "3"), worker("-j", "4")
    write_prompts("in.jsonl", 90)
    with start(*batch, "-j", "6") as client:
        wait_until(lambda: echo.answers >= 30)
        held, killed = [], threading.Event()
        backend.script(*[lambda request: (held.append(request), killed.wait(60), echo(request))[-1]] * 6)
        wait_until(lambda: len(held) == 6)  # every lane is in a request, and the other worker has room for only four
        doomed.kill()
        doomed.wait()
        killed.set()
        assert "89 succeeded, 1 failed" in client.communicate(timeout=100)[1]
    with start(*batch) as client:
        assert client.wait(60) == 0
    assert_one_right_result_per_id(90)
    assert 2 <= echo.answers - 90 <= 3  # only the killed worker's rows ran twice

    legs = histories(temporal, 7)
    events = [event for leg in legs for event in leg]
    assert any(event.activity_task_started_event_attributes.attempt == 2 for event in events)
    stored = b"".join(event.SerializeToString() for event in events)
    assert b"answer to question 89" in stored  # so a token would be seen too
    assert b"Bad token [redacted]" in stored
    assert b"canary" not in stored
    assert token.split(".")[1].encode() not in stored
    assert len(events) < 8 * 90


def test_detach_attach_and_a_changed_input(cli, backend, worker, batch, temporal):
    echo = Echo(backend)
    write_prompts("in.jsonl", 36)
    assert json.loads(cli(*batch, "-j", "1", "--detach", "--json").stdout)["status"] == "detached"
    assert "still on Temporal" in cli(*batch[:4]).stderr
    assert "still on Temporal" in cli(*batch, "--restart").stderr
    assert "with the old one" in cli(*batch, "--instructions", "New.", "--keep-finished").stderr
    assert json.loads(cli(*batch, "--detach", "--json").stdout)["status"] == "detached"
    assert "another server" in cli(*batch, "--namespace", "other").stderr
    worker()
    wait_until(lambda: echo.answers == 36)  # past the end of the first leg, with no client
    write_prompts("in.jsonl", 38)
    ran = cli(*batch)
    assert (ran.exit_code, "input has changed" in ran.stderr, echo.answers) == (0, True, 38)
    assert_one_right_result_per_id(38)
    assert max(map(len, histories(temporal, 4))) < 6 * 36  # no history holds the whole lane


def test_detaching_again_resumes_a_batch_that_has_stopped(cli, backend, worker, batch, temporal):
    backend.script("one", Fault.usage_limit(), then="later")
    worker()
    write_prompts("in.jsonl", 3)
    for legs, (status, succeeded) in enumerate([("detached", 0), ("detached", 1), ("success", 3)]):
        if legs:
            histories(temporal, legs)
        report = json.loads(cli(*batch, "-j", "1", "--detach", "--json").stdout)
        assert (report["status"], report["succeeded"]) == (status, succeeded)
    assert [line["output"] for line in results()] == ["one", "later", "later"]


def test_ctrl_c_detaches_and_cancel_keeps_what_is_finished(cli, backend, worker, batch, temporal):
    backend.script("one", "two", then=Fault.silence())
    serving = worker()
    write_prompts("in.jsonl", 40)
    with start(*batch, "-j", "1") as client:
        wait_until(lambda: len(backend.requests) == 3)
        client.send_signal(signal.SIGINT)
        assert "to attach" in client.communicate(timeout=30)[1]
    assert client.returncode == 130
    ran = cli(*batch, "--cancel")
    assert (ran.exit_code, "2 succeeded" in ran.stderr, "38 pending" in ran.stderr) == (0, True, True)
    assert len(histories(temporal, 2)) == 2
    serving.terminate()
    assert serving.wait(20) == 0  # well within the grace: the cancelled row has been dropped
    backend.script(then="local")
    assert cli(*batch[:4]).exit_code == 0
    assert [line["output"] for line in results()] == ["one", "two", *["local"] * 38]


def test_a_worker_told_twice_to_stop_hands_its_row_over(backend, worker, batch):
    backend.script(Fault.silence(), "second try")
    first = worker()
    write_prompts("in.jsonl", 1)
    with start(*batch) as client:
        wait_until(lambda: backend.requests)
        worker()
        first.send_signal(signal.SIGINT)
        assert "Stopping" in first.stderr.readline()
        first.send_signal(signal.SIGINT)
        assert (first.wait(20), first.stderr.read()) == (130, "Interrupted.\n")
        assert client.wait(60) == 0
    assert results()[0]["output"] == "second try"


def test_tools_and_quota_are_the_workers(cli, backend, worker, batch, temporal):
    Path("corpus").mkdir()
    Path("corpus/a.txt").write_text("stays on the worker")
    worker("--tools", "read", "--workspace", "corpus")
    write_prompts("in.jsonl", 70)
    ran = cli(*batch, "--tools", "shell", "-j", "2")
    assert (ran.exit_code, "not started with --tools shell" in ran.stderr, backend.requests) == (1, True, [])

    backend.script(Reply.call("read_file", path="a.txt"), "read", then=Fault.usage_limit())
    ran = cli(*batch, "--tools", "read", "--instructions", "Be brief.", "-m", "gpt-6-luna", "-j", "1", "--json")
    report = json.loads(ran.stdout)
    assert (report["status"], report["succeeded"], report["pending"]) == ("quota_exhausted", 1, 69)
    assert report["quota"]["windows"][0]["used_percent"] == 12
    _, second, _ = backend.requests
    assert (second.json["model"], b"Be brief." in second.body) == ("gpt-6-luna", True)
    assert "stays on the worker" in str(second.tool_outputs)
    assert not any(b"stays on" in event.SerializeToString() for leg in histories(temporal, 7) for event in leg)


def test_attachments_travel_as_content_and_sources_come_back(cli, backend, worker, flags):
    Path("scans").mkdir()
    Path("scans/a.png").write_bytes(PNG)
    Path("in.csv").write_text("prompt,scan\nWhat?,a.png\nWhy?,\nLater,\n")
    backend.script(then=Reply("Seen.", citations=[("https://example.com/a", "A")]))
    worker("--tools", "web")
    options = ("--attach", "scan", "--workspace", "scans", "--tools", "web", "--verbosity", "high", "--limit", "2")
    assert cli("batch", "in.csv", "-o", "out.csv", "-j", "1", *options, *flags).exit_code == 0
    first, second = backend.requests
    assert ["data:image/png" in str(request.json) for request in (first, second)] == [True, False]
    assert (prompt_of(second), second.json["text"]["verbosity"]) == ("Why?", "high")
    assert first.json["prompt_cache_key"] == second.json["prompt_cache_key"]
    assert '"What?","a.png","Seen.","https://example.com/a","success"' in Path("out.csv").read_text()


def test_revoking_the_consent_stops_a_running_worker_at_its_next_row(cli, worker, batch, home, monkeypatch):
    def answer_and_revoke(request):
        assert fabrica("login", "--revoke-background").returncode == 0
        return "last"

    with LoopbackChatGPT() as chatgpt:
        for name, value in chatgpt.sign_in(home, background=True).items():
            monkeypatch.setenv(name, value)
        chatgpt.script(answer_and_revoke)
        worker()
        write_prompts("in.jsonl", 3)
        report = json.loads(cli(*batch, "-j", "1", "--json").stdout)
    assert (report["status"], report["succeeded"], report["pending"]) == ("consent_required", 1, 2)


def test_a_fabric_agent(cli, backend, worker, flags):
    write_fabric_agent()
    Path("in.csv").write_text("topic,tone\nowls,dry\n")
    backend.script(then=prompt_of)
    worker("--fabric-agent", "writer")
    assert cli("batch", "in.csv", "-o", "out.jsonl", "--fabric-agent", "writer", *flags).exit_code == 0
    assert "Draft owls" in results()[0]["output"]


@pytest.mark.parametrize("gap", [0, 0.2])
async def test_a_worker_cancelled_twice_leaves_nothing_running(temporal, gap):
    model = ScriptedModel(Fault.silence())
    serving = asyncio.create_task(serve_batches(Agent(model=model), temporal))
    client = asyncio.create_task(run_batch(temporal, ["a"], "out.jsonl"))
    while not model.requests:
        await asyncio.sleep(0.01)
    client.cancel()
    serving.cancel()
    if gap:
        await asyncio.sleep(gap)
    serving.cancel()
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()}, timeout=20)  # less than the grace
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_rows_at_the_size_limits(temporal):
    model = ScriptedModel("y" * 1_100_000, then=lambda request: prompt_of(request)[0] * 990_000, context_window=10**7)
    serving = asyncio.create_task(serve_batches(Agent(model=model), temporal))
    try:
        with pytest.raises(ValueError, match="row 2: the prompt is 2,000,066 bytes"):
            await run_batch(temporal, ["a", "x" * 2_000_000], "out.jsonl")
        assert not model.requests
        rows = ["a", *["b" * 1_700_000] * 2, "c"]
        report = await run_batch(temporal, rows, "out.jsonl", concurrency=1)
    finally:
        serving.cancel()
        await asyncio.wait([serving])
    assert (report.succeeded, results()[0]["status"]) == (3, "result_too_large")


@asynccontextmanager
async def serving(agent, temporal):
    task = asyncio.create_task(serve_batches(agent, temporal))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def costing_model(requests_a_row):
    """Each request costs one credit."""

    def step(request):
        calls = [("work", {})] if len(request.items) < 2 * requests_a_row - 1 else []
        return Reply(None if calls else "ok", calls, usage=Usage(1, 0))

    return ScriptedModel(then=step, rate=Rate(input=1_000_000, cached=0, output=0))


def work() -> str:
    return "done"


@pytest.mark.parametrize(("requests_a_row", "answers"), [(1, 22), (5, 4)])
async def test_a_cap_covers_the_job_and_buys_whole_rows(temporal, requests_a_row, answers):
    model = costing_model(requests_a_row)
    run = partial(run_batch, temporal, [f"row {n}" for n in range(25)], "out.jsonl", concurrency=8)
    async with serving(Agent(model=model, tools=[work]), temporal):
        for _ in range(2):
            report = await run(max_credits=22)
            assert (report.status, report.succeeded, report.failed) == ("max_credits", answers, 0)
            assert report.total_credits == len(model.requests) == 22
        assert (await run(max_credits=1000)).status == "success"


async def test_a_cap_is_refused_for_a_model_with_no_rate(temporal):
    model = ScriptedModel(then="ok")
    async with serving(Agent(model=model), temporal):
        assert (await run_batch(temporal, ["a", "b"], "out.jsonl", max_credits=5)).status == "no_rate"
    assert not model.requests


def test_a_cap_holds_from_leg_to_leg_with_no_client(cli, backend, worker, batch, temporal):
    backend.script(then=Reply("ok", usage=Usage(10_000, 0)))
    each = Agent().run_sync("What does a row cost?").usage.credits
    backend.requests.clear()
    write_prompts("in.jsonl", 70)
    capped = (*batch, "-j", "1", "--json", "--max-credits", 35.5 * each)
    assert json.loads(cli(*capped, "--detach").stdout)["status"] == "detached"
    worker()
    histories(temporal, 3)
    assert len(backend.requests) == 35
    report = json.loads(cli(*capped).stdout)
    assert (report["status"], report["succeeded"], len(backend.requests)) == ("max_credits", 36, 36)


async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def relay(reader, writer, address):
    upstream = await asyncio.open_connection(*address.split(":"))
    await asyncio.gather(pipe(reader, upstream[1]), pipe(upstream[0], writer), return_exceptions=True)


async def test_the_proxy_of_the_environment(address, monkeypatch):
    asked = []

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(reader, writer, address)

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    await Temporal(address).connect()
    assert not asked
    await Temporal("temporal.test:7233").connect()
    assert asked[0].startswith(b"CONNECT temporal.test:7233")
    proxy.close()


async def test_mutual_tls_and_namespaces(address):
    import trustme

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.cert_pem.write_to_path("ca.pem")
    identity = authority.issue_cert("client.test")
    identity.cert_chain_pems[0].write_to_path("cert.pem")
    identity.private_key_pem.write_to_path("key.pem")

    # The development server has no TLS of its own.
    proxy = await asyncio.start_server(partial(relay, address=address), "127.0.0.1", 0, ssl=context)
    secured = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    write_prompts("in.jsonl", 1)

    async def send(*options):
        with start("batch", "in.jsonl", "-o", "out.jsonl", "--temporal", secured, "--detach", *options) as process:
            return (await asyncio.to_thread(process.communicate, timeout=40))[1]

    trust = (
        "--tls-ca",
        "ca.pem",
        "--tls-server-name",
        "temporal.test",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    )
    assert "Cannot use Temporal" in await send("--tls")
    assert "no namespace 'absent'" in await send(*trust, "--namespace", "absent")
    assert "is on Temporal" in await send(*trust, "--namespace", "other")
    proxy.close()


@pytest.mark.parametrize("page", with_released("docs/background/scale.md"))
def test_the_python_example(address, backend, page):
    backend.script(then="fine")
    write_prompts("prompts.jsonl", 3)
    serving, sending = (each.replace("localhost:7233", address) for each in code_blocks(page))
    with subprocess.Popen([sys.executable, "-c", serving]) as process:
        try:
            exec(sending, {})
        finally:
            process.kill()
    assert [line["output"] for line in results("results.jsonl")] == ["fine"] * 3


def test_a_sample_equal_prompts_and_credits(backend, worker, batch, cli):
    echo = Echo(backend)
    Path("in.jsonl").write_text("".join(f'"question {n % 5}"\n' for n in range(20)))
    worker()
    assert json.loads(cli(*batch, "--sample", 2, "--reuse-equal", "--json").stdout)["projection"]["credits"] > 0
    report = json.loads(cli(*batch, "--reuse-equal", "--json").stdout)
    assert (report["succeeded"], echo.answers) == (20, 5)
    assert report["total_credits"] == pytest.approx(sum(usage.credits for usage in backend.usages))
    assert [line["output"] for line in results()] == [f"answer to question {n % 5}" for n in range(20)]
    assert {line["model"] for line in results()} == {"gpt-6.2-sol"}
