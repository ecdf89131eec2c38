"""The transport, against real sockets: framing, reuse, TLS and proxies."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
import trustme

from fabrica import Agent, FabricaError
from fabrica.models import CodexModel, ResponsesModel
from fabrica.system import http
from fabrica.system.routes import parse_url, proxy_for
from fabrica.testing import LoopbackBackend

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


async def get(address, headers=None):
    reply = await http.request("GET", f"http://{address}/", headers or {}, idle_timeout=20)
    try:
        return await reply.read_all(10**8)
    finally:
        reply.release()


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


async def test_https_goes_through_an_http_proxy(secure, tmp_path, monkeypatch, home):
    heads = []

    async def proxy(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await relay(reader, writer, secure.origin)

    secure.login(home / ".codex")
    async with serving(proxy) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        agent = Agent(model=CodexModel(base_url="https://model.test/backend-api"))
        assert [(await agent.run("hi")).output for _ in range(2)] == ["secure"] * 2
    [head] = heads
    assert (
        head.startswith(b"CONNECT model.test:443 ") and base64.b64encode(b"me:p@ss") in head and b"Bearer" not in head
    )


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_plain_http_goes_through_a_proxy(backend, monkeypatch, scheme):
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
        assert (await Agent(model=ResponsesModel("m", base_url="http://model.test/v1")).run("hi")).output == "proxied"
    assert b"model.test" in asked[0]


def test_no_proxy_and_loopback_go_direct(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    hosts = ["outside.test", "a.inside.test", "localhost:1", "[::1]"]
    assert [(proxy := proxy_for(parse_url(f"https://{host}/"))) and proxy.port for host in hosts] == [
        3128,
        None,
        None,
        None,
    ]
