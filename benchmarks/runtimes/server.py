"""Scripted Responses-API SSE server. Loopback only, stdlib only, keep-alive, chunked.

The script is in the base URL, so that any client can select it:

    POST /steps=5,deltas=3,delay_ms=50,reasoning=0/v1/responses

While a request holds fewer than `steps` function_call_output items the answer is one call of
add(a, b); after that it is a text of `deltas` deltas. With reasoning=1 each call follows a reasoning
item of 1.5 KB. Every SSE event is one HTTP chunk, and they go out in one burst.

GET /stats returns and resets the counters. The port is printed on stdout.
"""

import asyncio
import functools
import json
import re
from collections import Counter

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
        "model": "gpt-6.1-sol",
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
def chunks(turn, deltas, reasoning):
    """The HTTP chunks of one answer: a tool call when deltas is None, else a text."""
    item, middle = call_events(turn) if deltas is None else text_events(turn, deltas)
    started = {"response": response(turn, "in_progress", [])}
    items = [{"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": "x" * 1500}] * reasoning
    events = [("created", started), ("in_progress", started)]
    events += [
        (f"output_item.{kind}", {"output_index": 0, "item": each}) for each in items for kind in ("added", "done")
    ]
    events += [
        (kind, {**fields, "output_index": len(items)})
        for kind, fields in [*middle, ("output_item.done", {"item": item})]
    ]
    events.append(("completed", {"response": response(turn, "completed", [*items, item])}))
    out = []
    for number, (kind, fields) in enumerate(events):
        data = json.dumps({"type": f"response.{kind}", "sequence_number": number, **fields}, separators=(",", ":"))
        event = f"event: response.{kind}\ndata: {data}\n\n".encode()
        out.append(b"%x\r\n%s\r\n" % (len(event), event))
    return [*out, b"0\r\n\r\n"]


async def answer(writer, path, body):
    script = {k: float(v) for k, v in re.findall(r"(\w+)=([\d.]+)", path)}
    turn = body.count(b'"function_call_output"')
    stats["requests"] += 1
    stats["off_protocol"] += not (STORE_FALSE.search(body) and STREAM_TRUE.search(body))
    calling = turn < script.get("steps", 0)
    parts = chunks(turn, None if calling else int(script.get("deltas", 3)), calling and bool(script.get("reasoning")))
    if not calling:
        stats["last_request_bytes"] = len(body)
    if delay := script.get("delay_ms"):
        await asyncio.sleep(delay / 1000)
    writer.write(b"".join((SSE_HEAD, *parts)))


async def serve(reader, writer):
    counted = False
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            method, path, _ = head.split(" ", 2)
            length = re.search(r"(?im)^content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1])) if length else b""
            if method == "POST" and path.endswith("/responses"):
                stats["connections"] += not counted
                counted = True
                await answer(writer, path, body)
            elif path == "/stats":
                data = json.dumps(stats).encode()
                stats.clear()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(data), data))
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
