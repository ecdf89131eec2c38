"""Mutated streams: a reader gives a response or a `ModelError`, and the same one however the bytes are chunked."""

import json
import os
import random
import time

from fabrica import ModelError
from fabrica.core.ports import ModelRequest
from fabrica.models import ChatModel, ResponsesModel
from fabrica.models.failures import http_failure
from fabrica.testing import Fault, Reply
from fabrica.testing.streams import chat_stream, responses_stream
from tests.support import chunked

SECONDS = float(os.environ.get("FUZZ_SECONDS", 180))
VENDOR = Reply("With a vendor's fields", [("f", {})])
VENDOR_DELTA = {
    "content": [{"type": "text", "text": "a"}, {"type": "thinking", "thinking": [{"type": "text", "text": "b"}]}],
    "reasoning_content": "c",
    "reasoning_details": [{"type": "reasoning.text", "text": "d", "index": 0}] * 2,
    "extra_content": {"google": {"thought_signature": "e"}},
}
STEPS = [
    Reply("Hi 東京", [("f", {"a": 1})], "Hm", "So"),
    Reply("a b"),
    Reply("a", searches=["q"], citations=[("https://a.test", "A")], end_turn=False, other_items=[{"type": "new"}]),
    Fault.incomplete("Half"),
    VENDOR,
    Fault.failed("slow_down", "try again in 2s", after="x"),
]
VALUES = [
    None,
    True,
    -1,
    1e999,
    10**30,
    "",
    "x",
    "\ud800",
    [],
    [None],
    [{}],
    {},
    {"type": "message"},
    "error",
    "commentary",
]
BYTES = [
    b"\r",
    b"\n",
    b"\n\n",
    b"data:",
    b"event: error\n",
    b"\xff",
    b"\xef\xbb\xbf",
    b"[DONE]",
    b'"',
    b"[" * 5000,
    b":",
]


def mutated_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated_json(value[key], rng)
        return value
    return json.loads(json.dumps(rng.choice(VALUES)))


def mutated(events, rng):
    for at in rng.sample(range(len(events)), rng.randrange(3)):
        head, _, data = events[at].partition(b"data: ")
        if data.startswith(b"{"):
            events[at] = head + b"data: " + json.dumps(mutated_json(json.loads(data), rng)).encode() + b"\n\n"
    stream = bytearray(b"".join(events))
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(stream))
        stream[at : at + rng.randrange(9)] = rng.choice(BYTES)
    return bytes(stream)


def outcome(model, chunks):
    reader, text = model.dialect.reader("m"), ""
    try:
        for chunk in [*chunks, b""]:
            for delta in () if reader.response else reader.feed(chunk):
                text += getattr(delta, "text", "")
    except ModelError as error:
        return text, error.code
    json.loads(model.dialect.body(ModelRequest("", reader.response.items), "m").encode())  # it can be sent back
    return text, reader.response.text, reader.response.usage, len(reader.response.items)


def test_streams_and_error_bodies():
    seed, deadline = 0, time.process_time() + SECONDS
    while time.process_time() < deadline:
        rng = random.Random(seed := seed + 1)
        kind, render = rng.choice([(ResponsesModel, responses_stream), (ChatModel, chat_stream)])
        events = render(step := rng.choice(STEPS), "m", 9)
        if step is VENDOR and kind is ChatModel:
            events[:0] = [f"data: {json.dumps({'choices': [{'delta': VENDOR_DELTA}]})}\n\n".encode()] * 2
        stream, model = mutated(events, rng), kind("m", base_url="http://127.0.0.1:1")
        assert outcome(model, [stream]) == outcome(model, chunked(stream, rng, rng.choice([9, 300]))), seed
        error = {"error": {"type": "usage_limit_reached", "code": None, "message": "m", "param": "p", "resets_at": 1}}
        body = json.dumps(mutated_json(error, rng)).encode()
        assert str(http_failure(rng.choice([400, 403, 429, 500]), {"retry-after": str(rng.choice(VALUES))}, body)), seed
    print(f"{seed:,} cases")
