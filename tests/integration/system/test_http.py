"""The transport, against real sockets: framing, reuse, TLS and proxies."""

import asyncio
import base64
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from traceback import TracebackException

import pytest
import trustme

from fabrica import Agent, FabricaError, TextMessage
from fabrica.models import CodexModel, ModelRequest, ResponsesModel
from fabrica.system import http
from fabrica.system.routes import authorities_pem, parse_url, proxy_for, tls_context
from fabrica.testing import Fault, LoopbackBackend, Reply
from tests.support import program

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"


@asynccontextmanager
async def serving(handle):
    async def guarded(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    server = await asyncio.start_server(guarded, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


async def get(address, headers=None, resend=True):
    async with await http.request("POST", f"http://{address}/", headers or {}, idle_timeout=20, resend=resend) as reply:
        return await reply.read_all(10**8)


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nuntil the end", b"until the end"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK, b"hi"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 5000000\r\n\r\n" + bytes(5_000_000), bytes(5_000_000)),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhi", None),
        (b"SSH-2.0-OpenSSH\r\n", None),
    ],
    ids=["close-delimited", "informational", "large", "short", "not-http"],
)
async def test_framing(answer, body):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        await writer.drain()

    async with serving(handle) as address:
        if body is None:
            with pytest.raises(FabricaError, match="was cut"):
                await get(address)
        else:
            assert await get(address) == body


async def test_a_connection_that_died_while_idle_is_replaced_silently():
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(OK)
        await reader.read(1)

    async with serving(handle) as address:
        assert [await get(address), await get(address)] == [b"hi", b"hi"]
        with pytest.raises(FabricaError, match="was cut"):  # such as the request that spends a refresh token
            await get(address, resend=False)
        with pytest.raises(FabricaError, match="line break"):
            await get(address, {"authorization": "Bearer a\r\nx-evil: 1"})


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with LoopbackBackend(tls=context) as backend:
        yield backend.script(then="secure")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_only_when_named(secure, tmp_path, monkeypatch, variable):
    agent = Agent(model=ResponsesModel("m", base_url=secure.openai_url))
    assert (await agent.run("hi")).status == "tls_error"
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert (await agent.run("hi")).output == "secure"


async def test_https_to_a_plain_server_says_so_at_once():
    async def handle(reader, writer):
        await reader.read(4096)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with serving(handle) as address:
        result = await Agent(model=ResponsesModel("m", base_url=f"https://{address}/v1")).run("hi")
    assert result.status == "tls_error" and "http://" in result.error


@pytest.mark.parametrize("streams", [True, False])
async def test_no_variable_in_a_traceback_shows_the_key(backend, streams):
    model = ResponsesModel("m", base_url=f"{backend.codex_url}/codex", api_key="sk-opensesame")
    request = ModelRequest("", (TextMessage("hi"),))
    with pytest.raises(FabricaError, match="401") as raised:
        await (model.complete(request) if streams else model.available_models())
    report = TracebackException.from_exception(raised.value, capture_locals=True)
    assert "opensesame" not in "".join(report.format())


async def relay(reader, writer, origin, first=b""):
    upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", int(origin.rpartition(":")[2]))
    upstream_writer.write(first)

    async def copy(source, sink):
        try:
            while data := await source.read(65536):
                sink.write(data)
        finally:
            sink.close()

    await asyncio.gather(copy(reader, upstream_writer), copy(upstream_reader, writer))


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_https_goes_through_an_http_proxy(secure, tmp_path, monkeypatch, home, transport):
    heads = []

    async def proxy(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await relay(reader, writer, secure.origin)

    secure.login(home / ".codex")
    async with serving(proxy) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        model = CodexModel(base_url="https://model.test/backend-api", transport=transport)
        agent = Agent(model=model, session="talk")
        assert [(await agent.run("hi")).output for _ in range(2)] == ["secure"] * 2
    [head] = heads
    assert [bool(request.frame) for request in secure.requests] == [transport == "websocket"] * 2
    assert (
        head.startswith(b"CONNECT model.test:443 ") and base64.b64encode(b"me:p@ss") in head and b"Bearer" not in head
    )


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_plain_http_goes_through_a_proxy(backend, monkeypatch, scheme, transport):
    asked = []

    async def proxy(reader, writer):
        if scheme == "http":
            asked.append(await reader.readline())
            return await relay(reader, writer, backend.origin, asked[0])
        await reader.read(100)
        writer.write(b"\x05\x00")
        asked.append(await reader.read(100))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return await relay(reader, writer, backend.origin)

    backend.script("proxied")
    async with serving(proxy) as address:
        monkeypatch.setenv("all_proxy", f"{scheme}://{address}")
        model = ResponsesModel("m", base_url="http://model.test/v1", transport=transport)
        assert (await Agent(model=model).run("hi")).output == "proxied"
    assert b"model.test" in asked[0] and bool(backend.requests[0].frame) == (transport == "websocket")


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost:1", "[::1]", "127.0.0.2"], ["outside.test"]),
        (".inside.test, other.test", ["inside.test", "a.inside.test", "OTHER.test"], ["notinside.test"]),
        ("*.inside.test:8443", ["a.inside.test:8443"], ["a.inside.test"]),
        ("10.0.0.0/8,192.168.1.7", ["10.2.3.4:8000", "192.168.1.7"], ["11.0.0.1", "192.168.1.70", "ten.test"]),
        ("fd00::/8 [2001:db8::1]", ["[fd00::5]", "[2001:db8::1]:8"], ["[2001:db8::2]", "10.0.0.1"]),
        ("inside.test,*", ["outside.test"], []),
    ],
)
def test_no_proxy_and_loopback_go_direct(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert [host for host in direct + proxied if proxy_for(parse_url(f"https://{host}/"))] == proxied


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [
        (500, "success", ""),
        (429, "success", ""),
        (407, "network_blocked", "password"),
        (403, "network_blocked", "allow"),
    ],
)
async def test_a_proxy_that_refuses_a_tunnel_once(secure, tmp_path, monkeypatch, quick_retries, answer, status, said):
    answers = [200, answer]

    async def proxy(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 %d So\r\ncontent-length: 0\r\n\r\n" % answers.pop())
        await relay(reader, writer, secure.origin)

    async with serving(proxy) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:canary@{address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        result = await Agent(model=ResponsesModel("m", base_url="https://model.test/v1")).run("hi")
    assert result.status == status and said in str(result.error) and "canary" not in str(result.error)


async def test_an_authority_from_plain_openssl_is_trusted_and_the_host_is_still_checked(tmp_path, monkeypatch):
    new = f"{program('openssl')} req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = "subjectAltName=IP:127.0.0.1"
    for command in (
        f"{new} -subj /CN=Company -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=leaf -keyout key.pem -out leaf.pem -CA ca.pem -CAkey ca.key -addext {names}",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "leaf.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with LoopbackBackend(tls=context).script(then="ok") as backend:
        urls = [backend.openai_url, backend.openai_url.replace("127.0.0.1", "localhost")]
        right, wrong = [await Agent(model=ResponsesModel("m", base_url=url)).run("hi") for url in urls]
    assert (right.output, wrong.status) == ("ok", "tls_error") and "mismatch" in wrong.error


async def test_truststore_serves_where_openssl_has_no_store_of_the_systems(secure, tmp_path, monkeypatch):
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with monkeypatch.context() as patch:
        __import__("truststore")  # for the real platform
        patch.setattr(sys, "platform", "darwin")
        assert type(tls_context()).__module__.startswith("truststore")
    assert (await Agent(model=ResponsesModel("m", base_url=secure.openai_url)).run("hi")).output == "secure"
    assert (tmp_path / "ca.pem").read_bytes() in authorities_pem()


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [
        (200, "invalid_response", "sign in first"),
        (400, "request_rejected", "Check the base URL"),
        (407, "network_blocked", "password"),
        (413, "request_rejected", "send less"),
        (502, "server_error", "try again later"),
    ],
)
async def test_a_web_page_is_blamed_on_a_gateway(backend, quick_retries, status, code, said):
    backend.script(then=Fault.http(status, "\n<html><title>Squid</title></html>"))
    result = await Agent().run("hi")
    assert result.status == code and said in result.error and "proxy or gateway" in result.error


async def test_what_arrived_before_a_cut_is_read():
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhi")

    async with serving(handle) as address, await http.request("GET", f"http://{address}", {}, idle_timeout=9) as reply:
        await asyncio.sleep(0.05)
        assert await reply.read() == b"hi"
        with pytest.raises(FabricaError, match="was cut"):
            await reply.read()


def run_program(source):
    command = [sys.executable, "-c", f"import asyncio, gc, os, resource\nfrom fabrica import Agent\n{source}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    return done.stdout + done.stderr


def test_more_runs_than_descriptors_wait_and_a_process_with_none_names_the_limit(backend):
    backend.script(then=Reply("ok", delay=0.1))
    output = run_program("""
from fabrica.models import CodexModel
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def main():
    agent = Agent(model=CodexModel(max_retries=0))
    print({result.status for result in await asyncio.gather(*(agent.run("hi") for _ in range(100)))})
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 64))
    print((await agent.run("hi")).error)
asyncio.run(main())
""")
    assert output.startswith("{'success'}\nThis process has reached its limit of 3 open files. Raise it with `ulimit")


def test_threads_loops_and_forks_each_work_and_nothing_is_reported_unclosed(backend):
    backend.script(then="ok")
    output = run_program("""
from concurrent.futures import ThreadPoolExecutor
agent = Agent()
for _ in range(2):
    loop = asyncio.new_event_loop()
    assert loop.run_until_complete(agent.run("hi")).succeeded
    loop.close()
with ThreadPoolExecutor(32) as threads:
    ways = [lambda: agent.run_sync("hi"), lambda: asyncio.run(agent.run("hi"))] * 16
    assert all(threads.map(lambda way: way().succeeded, ways))
gc.collect()
if os.fork():
    os.wait()
print(agent.run_sync("hi").output)
""")
    assert [line for line in output.splitlines() if "fork()" not in line] == ["ok", "ok"]
