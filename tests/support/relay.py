"""A server in front of the loopback backend, which can break a WebSocket at any frame."""

import asyncio
import itertools
import json
import random
from contextlib import asynccontextmanager, suppress

from aiohttp import ClientSession, WSMsgType, web

from fabrica import Agent
from fabrica.models import CodexModel
from fabrica.testing import Reply

FAULTS = ["drop", "stale", "stale, in words", "time limit", 1009, 1011, "cancel"]
TERMINAL = ("response.completed", "response.failed", "response.incomplete", "error")
ERRORS = {
    "stale": {"code": "previous_response_not_found", "message": "Not found."},
    "stale, in words": {"message": "Invalid `previous_response_id`."},
    "time limit": {"code": "websocket_connection_limit_reached", "message": "60 minutes."},
    "unknown": {"message": "Unsupported parameter: type"},
}


class Relay:
    """`faults` maps a frame's number, in either direction and over all connections, to what happens in its place.

    That is "drop", a close code, a key of `ERRORS`, or a function to call before falling silent.
    """

    def __init__(self, origin, session, faults):
        self.faults = faults
        self.frames = []  # the type of each
        self.sockets = []
        self.pongs = asyncio.Queue()
        self.handshake = None  # a function that gives the response instead
        self._origin = origin
        self._session = session

    async def handle(self, request):
        headers = {k: v for k, v in request.headers.items() if not k.lower().startswith(("sec-", "content-", "host"))}
        url = self._origin + request.path_qs
        if "upgrade" not in request.headers:
            async with self._session.request(request.method, url, headers=headers, data=await request.read()) as reply:
                return web.Response(status=reply.status, body=await reply.read())
        if self.handshake:
            return await self.handshake(request)
        client = web.WebSocketResponse(autoping=False, timeout=0.01)
        await client.prepare(request)
        self.sockets.append(client)
        async with self._session.ws_connect(url, headers=headers) as server:
            with suppress(ConnectionError):
                await self._pass_frames(client, server, request.transport)
        return client

    async def _pass_frames(self, client, server, transport):
        async for message in client:
            if message.type is WSMsgType.PONG:
                self.pongs.put_nowait(message.data)
                continue
            frame = message.data
            for sink in itertools.chain([server], itertools.repeat(client)):
                fault = self.faults.get(len(self.frames))
                self.frames.append(json.loads(frame)["type"])
                if fault:
                    await self._break(fault, client, transport)
                    break
                await sink.send_str(frame)
                if self.frames[-1] in TERMINAL:
                    break
                frame = await server.receive_str()

    async def _break(self, fault, client, transport):
        if fault == "drop":
            transport.close()
        elif fault in ERRORS:
            await client.send_json({"type": "error", "status": 400, "error": ERRORS[fault]})
        elif callable(fault):
            fault()
        else:
            await client.close(code=fault)


@asynccontextmanager
async def serving(handle):
    """The origin of a loopback server that gives every request to `handle`."""
    application = web.Application(client_max_size=2**26)
    application.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(application, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def relayed(backend, faults=None):
    async with ClientSession() as session:
        relay = Relay(backend.origin, session, faults or {})
        async with serving(relay.handle) as origin:
            relay.codex_url = f"{origin}/backend-api"
            yield relay


def two_steps(request):
    done = len(request.tool_outputs)
    return Reply(calls=[("note", {"step": done})], reasoning="Next.") if done < 2 else "Both are done."


async def run_with_faults(backend, faults, transport="auto"):
    """The history without its random ids, the calls that ran, and the number of frames."""
    ran = []

    async def note(step: int) -> str:
        ran.append(step)
        return f"Noted {step}."

    def cancel():
        running.cancel()

    async with relayed(backend, {at: cancel if each == "cancel" else each for at, each in faults.items()}) as relay:
        model = CodexModel(base_url=relay.codex_url, transport=transport)
        agent = Agent(model=model, tools=[note], session=f"faults-{random.getrandbits(64)}", timeout=30)
        running = asyncio.create_task(agent.run("Go."))
        while await asyncio.wait([running]) and running.cancelled():
            running = asyncio.create_task(agent.run())
    fields = ("text", "summary", "arguments", "result_text")
    kept = [item for item in running.result().history if getattr(item, "phase", None) != "commentary"]  # of a cancel
    history = [(type(item), *(getattr(item, name, None) for name in fields)) for item in kept]
    return history, ran, len(relay.frames)


async def check_several_faults(backend, runs):
    """With four seeded faults in each run, the history is that of a clean one, and no tool runs twice."""
    backend.script(then=two_steps)
    clean, _, _ = await run_with_faults(backend, {}, "http")
    rng = random.Random(30)
    for _ in range(runs):
        faults = {at: rng.choice(FAULTS) for at in rng.sample(range(45), 4)}
        assert (await run_with_faults(backend, faults))[:2] == (clean, [0, 1]), faults
