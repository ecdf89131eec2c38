"""Scripted Responses server, by POST and on a WebSocket. Loopback only. Usage: server.py ACCOUNT_ID

The script is in the base URL, so that any client can select it:

    POST /steps=5,deltas=3,delay_ms=50/v1/responses

While a request holds fewer than `steps` tool results the answer is one call of
add(a, b); after that it is a text of `deltas` deltas. With codex=1 the call is the Codex CLI's way to read
a file. Every SSE event is one HTTP chunk, and they go out in one burst. On a WebSocket, a request may name the
latest response in place of the history.

GET /stats returns and resets the counters. The port is printed on stdout.
"""

import asyncio
import functools
import json
import re
import sys
from collections import Counter

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Ping, TextMessage
from wsproto.extensions import PerMessageDeflate

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

WORD = "tok "
STORE_FALSE = re.compile(rb'"store":\s*false')
STREAM_TRUE = re.compile(rb'"stream":\s*true')
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
stats = Counter()


def response(turn, status, output):
    usage = {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 15,
    }
    return {
        "id": f"resp_{turn}",
        "object": "response",
        "created_at": 1_760_000_000,
        "status": status,
        "model": "gpt-6.2-sol",
        "output": output,
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "store": False,
        "metadata": {},
        "text": {"format": {"type": "text"}},
        "usage": usage if status == "completed" else None,
    }


def call_events(turn):
    arguments = json.dumps({"a": turn, "b": 1})
    item = {
        "type": "function_call",
        "id": f"fc_{turn}",
        "call_id": f"call_{turn}",
        "name": "add",
        "arguments": arguments,
        "status": "completed",
    }
    at = {"item_id": item["id"], "output_index": 0}
    return item, [
        ("output_item.added", {"output_index": 0, "item": {**item, "arguments": "", "status": "in_progress"}}),
        ("function_call_arguments.delta", {**at, "delta": arguments[:6]}),
        ("function_call_arguments.delta", {**at, "delta": arguments[6:]}),
        ("function_call_arguments.done", {**at, "name": "add", "arguments": arguments}),
    ]


def codex_call_events(turn):
    script = f"text((await tools.exec_command({json.dumps({'cmd': f'cat {turn}.py', 'login': False})})).output)"
    item = {"type": "custom_tool_call", "id": f"ctc_{turn}", "call_id": f"call_{turn}", "name": "exec", "input": script}
    return item, [("output_item.added", {"item": {**item, "input": ""}})]


def text_events(turn, deltas):
    part = {"type": "output_text", "text": WORD * deltas, "annotations": [], "logprobs": []}
    item = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed", "content": [part]}
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return item, [
        ("output_item.added", {"output_index": 0, "item": {**item, "content": [], "status": "in_progress"}}),
        ("content_part.added", {**at, "part": {**part, "text": ""}}),
        *[("output_text.delta", {**at, "delta": WORD, "logprobs": []})] * deltas,
        ("output_text.done", {**at, "text": part["text"], "logprobs": []}),
        ("content_part.done", {**at, "part": part}),
    ]


@functools.lru_cache(maxsize=2048)
def answer_events(turn, deltas, for_codex):
    """The item of one answer, and each event's type and JSON: a tool call when deltas is None, else a text."""
    call = codex_call_events if for_codex else call_events
    item, middle = call(turn) if deltas is None else text_events(turn, deltas)
    started = {"response": response(turn, "in_progress", [])}
    events = [("created", started), ("in_progress", started)]
    events += [
        (kind, {**fields, "output_index": 0}) for kind, fields in [*middle, ("output_item.done", {"item": item})]
    ]
    events.append(("completed", {"response": response(turn, "completed", [item])}))
    return item, [(f"response.{kind}", event_json(kind, at, fields)) for at, (kind, fields) in enumerate(events)]


def event_json(kind, number, fields):
    return compact({"type": f"response.{kind}", "sequence_number": number, **fields})


def compact(value):
    return json.dumps(value, separators=(",", ":"))


@functools.lru_cache(maxsize=2048)
def chunks(*answer):
    events = [f"event: {kind}\ndata: {data}\n\n".encode() for kind, data in answer_events(*answer)[1]]
    return b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""])


async def next_answer(path, turn, history_bytes):
    """Count a request that holds `turn` results, and wait as scripted. Returns the arguments of `answer_events`."""
    script = {k: float(v) for k, v in re.findall(r"(\w+)=([\d.]+)", path)}
    stats["requests"] += 1
    calling = turn < script.get("steps", 0)
    if not calling:
        stats["history_bytes"] = history_bytes
    if delay := script.get("delay_ms"):
        await asyncio.sleep(delay / 1000)
    return turn, None if calling else int(script.get("deltas", 3)), "codex" in script


async def answer(writer, path, body):
    stats["sent_bytes"] += len(body)
    if not body.startswith(b"{"):
        body = zstd.decompress(body)
    stats["json_bytes"] += len(body)
    stats["off_protocol"] += not (STORE_FALSE.search(body) and STREAM_TRUE.search(body))
    writer.write(SSE_HEAD + chunks(*await next_answer(path, body.count(b'_call_output"'), len(body))))


async def socket_frames(reader, writer, protocol):
    pieces = []
    while data := await reader.read(2**16):
        stats["sent_bytes"] += len(data)
        protocol.receive_data(data)
        for event in protocol.events():
            if isinstance(event, Ping | CloseConnection):
                writer.write(protocol.send(event.response()))
            elif isinstance(event, TextMessage):
                pieces.append(event.data)
                if event.message_finished:
                    yield "".join(pieces)
                    pieces.clear()


async def serve_socket(reader, writer, path, head):
    protocol = WSConnection(ConnectionType.SERVER)
    protocol.receive_data(head.encode("latin-1"))
    writer.write(protocol.send(AcceptConnection(extensions=[PerMessageDeflate()])))
    latest, turn, history_bytes = None, 0, 0
    async for frame in socket_frames(reader, writer, protocol):
        request = json.loads(frame)
        stats["json_bytes"] += len(frame.encode())
        stats["off_protocol"] += request["store"] or request.get("previous_response_id") not in (None, latest)
        if not request.get("previous_response_id"):
            turn, history_bytes = 0, 0
        turn += frame.count('_call_output"')
        history_bytes += len(compact(request["input"]))
        if request.get("generate") is False:  # the Codex CLI's warm-up
            empty = {"response": response(turn, "completed", [])}
            events = [event_json("created", 0, empty), event_json("completed", 1, empty)]
        else:
            stats["socket_requests"] += 1
            item, typed_events = answer_events(*await next_answer(path, turn, history_bytes))
            events = [data for _, data in typed_events]
            history_bytes += len(compact(item))
        latest = f"resp_{turn}"
        writer.write(b"".join(protocol.send(TextMessage(event)) for event in events))


def send_json(writer, value):
    data = json.dumps(value).encode()
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(data), data))


def accounts(account_id):
    routing = dict.fromkeys(("workspace_backend_origin", "account_routing_override"), "NO_CONSTRAINT")
    account = {"id": account_id, "plan_type": "plus", "structure": "personal", **routing}
    return {"accounts": [account], "default_account_id": account_id, "account_ordering": [account_id]}


async def serve(reader, writer):
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            method, path, _ = head.split(" ", 2)
            length = re.search(r"(?im)^content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1])) if length else b""
            if method == "POST" and path.endswith("/responses"):
                await answer(writer, path, body)
            elif path == "/stats":
                send_json(writer, stats)
                stats.clear()
            elif path.endswith("/wham/accounts/check"):
                send_json(writer, accounts(sys.argv[1]))
            elif path.endswith("/responses"):
                return await serve_socket(reader, writer, path, head)
            else:
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            await writer.drain()
    except (asyncio.IncompleteReadError, OSError):
        pass
    finally:
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
