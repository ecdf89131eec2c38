"""A Llama with random weights, its forward pass in numpy, and a loopback hub to fetch it from."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

WIDTH, HEADS, KEY_HEADS, HEAD, VOCABULARY = 64, 4, 2, 16, 288
ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "num_hidden_layers": 1,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "rope_scaling": {"rope_type": "llama3", **ROPE},
    "vocab_size": VOCABULARY,
}
LAYER = "model.layers.0"
SHAPES = {
    "model.embed_tokens": (VOCABULARY, WIDTH),
    "lm_head": (VOCABULARY, WIDTH),
    "model.norm": (WIDTH,),
    **{f"{LAYER}.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")},
    **{f"{LAYER}.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qo"},
    **{f"{LAYER}.self_attn.{name}_proj": (KEY_HEADS * HEAD, WIDTH) for name in "kv"},
    **{f"{LAYER}.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
}
_chance = np.random.default_rng(1)
WEIGHTS = {name: _chance.normal(len(shape) == 1, 0.2, shape).astype("<f4") for name, shape in SHAPES.items()}


def repository(weights=WEIGHTS, **config):
    """Its files, with the weights in two shards: one F32, one BF16."""
    plain = [byte for byte in range(256) if 33 <= byte <= 126 or (byte >= 161 and byte != 173)]
    letters = [*map(chr, plain), *map(chr, range(256, 512 - len(plain))), "ab"]
    tokenizer = {
        "model": {"type": "BPE", "vocab": {text: at for at, text in enumerate(letters)}, "merges": [["a", "b"]]},
        "pre_tokenizer": {"type": "ByteLevel"},
        "added_tokens": [{"id": 257, "content": "<end>", "special": True}],
    }
    template = "{% for message in messages %}{{ message.role }}: {{ message.content }}<end>{% endfor %}assistant: "
    documents = {
        "config.json": CONFIG | config,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"eos_token": "<end>", "bos_token": "<end>", "chat_template": template},
    }
    named = list(weights.items())
    return {name: json.dumps(document).encode() for name, document in documents.items()} | {
        "model-00001-of-00002.safetensors": _safetensors(named[:6], "F32"),
        "model-00002-of-00002.safetensors": _safetensors(named[6:], "BF16"),
    }


def _safetensors(named, kind):
    index, data = {}, b""
    for name, values in named:
        stored = (values if kind == "F32" else (values.view("<u4") >> 16).astype("<u2")).tobytes()
        offsets = [len(data), len(data) + len(stored)]
        index[f"{name}.weight"], data = {"dtype": kind, "shape": values.shape, "data_offsets": offsets}, data + stored
    head = json.dumps(index).encode()
    return len(head).to_bytes(8, "little") + head + data


def parrot():
    """Weights that say `!` for ever."""
    weights = {name: np.ones(shape, "<f4") * (len(shape) == 1) for name, shape in SHAPES.items()}
    weights["model.embed_tokens"] += 1
    weights["lm_head"][0] = 1
    return weights


def log_probabilities(tokens):
    """Of the next token, in Hugging Face's layout."""

    def norm(values, name):
        return values / np.sqrt((values**2).mean(-1, keepdims=True) + 1e-5) * WEIGHTS[name]

    def project(values, name):
        return values @ WEIGHTS[f"{LAYER}.{name}_proj"].T

    def rotate(values):
        speeds = CONFIG["rope_theta"] ** -(np.arange(0, HEAD, 2) / HEAD)
        speeds *= np.interp(32 * speeds / (2 * np.pi), [1, 4], [1 / 8, 1])
        angles = np.arange(len(tokens))[:, None, None] * speeds
        low, high = np.split(values, 2, -1)
        return np.concatenate(
            [low * np.cos(angles) - high * np.sin(angles), high * np.cos(angles) + low * np.sin(angles)], -1
        )

    state = WEIGHTS["model.embed_tokens"][tokens]
    normed = norm(state, f"{LAYER}.input_layernorm")
    query, key, value = (project(normed, f"self_attn.{name}").reshape(len(tokens), -1, HEAD) for name in "qkv")
    key, value = (each.repeat(HEADS // KEY_HEADS, 1) for each in (rotate(key), value))
    attention = np.exp(np.einsum("hd,thd->th", rotate(query)[-1], key) / HEAD**0.5)
    last = state[-1] + project(np.einsum("th,thd->hd", attention / attention.sum(0), value).ravel(), "self_attn.o")
    normed = norm(last, f"{LAYER}.post_attention_layernorm")
    gate = project(normed, "mlp.gate")
    last += project(gate / (1 + np.exp(-gate)) * project(normed, "mlp.up"), "mlp.down")
    logits = WEIGHTS["lm_head"] @ norm(last, "model.norm")
    return logits - np.log(np.exp(logits).sum())


class Hub(ThreadingHTTPServer):
    """Serves `files` as the repository tiny/llama. While `flowing` is clear, weights stop halfway."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.downloads, self.flowing = repository(), [], threading.Event()
        self.flowing.set()

    def handle_error(self, *_):
        pass  # a client that a test killed


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files, name = self.server.files, self.path.partition("/resolve/")[2].partition("/")[2]
        if self.path.startswith("/api/models/tiny/llama"):
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            about = {"id": "tiny/llama", "sha": "1" * 40, "siblings": siblings, "gguf": {"context_length": 8192}}
            body = json.dumps(about).encode()
        elif name in files:
            body = files[name]
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.send_header("etag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("x-repo-commit", "1" * 40)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) // 2])
        if name.endswith((".safetensors", ".gguf")):
            self.server.downloads.append(name)
            self.server.flowing.wait()
        self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
