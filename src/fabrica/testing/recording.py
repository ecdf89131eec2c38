"""The codec of a recording: requests and their responses, as JSON that reads well in a diff.

A request that continues an earlier exchange names it in `after`, and holds only what is new or different.
"""

import difflib
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fabrica.core.codec import check_version, decode_foreign_item, decode_usage, encode_item, encode_usage
from fabrica.core.errors import InputError
from fabrica.core.messages import Item, OutputItem
from fabrica.core.ports import Model, ModelRequest, ModelResponse
from fabrica.core.records import to_json
from fabrica.core.text import clip
from fabrica.system.files import read_text, write_atomic

VERSION = 1
_FORMAT = "fabrica-recording"
_MAX_BYTES = 256 * 2**20
_MAX_DIFFERENCE_CHARS = 4000
Json = dict[str, Any]


@dataclass
class Recording:
    model: str = "recorded"
    context_window: int = Model.context_window  # it decides when a run compacts, and so which requests are made
    exchanges: dict[str, tuple[Json, ModelResponse]] = field(default_factory=dict)  # by the request's key

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        text = read_text(path, max_bytes=_MAX_BYTES)
        try:
            document = json.loads(text)
            if document["format"] != _FORMAT:
                raise ValueError("its `format` is another")
            check_version(document["version"], VERSION, f"The recording {path}")
            recording = cls(document["model"], document["context_window"])
            requests: list[Json] = []
            for exchange in document["exchanges"]:
                requests.append(_expanded(exchange["request"], requests))
                recording.exchanges[_key(requests[-1])] = (requests[-1], _decode_response(exchange["response"]))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a recording ({error!r}). Delete it, and record again.") from None
        return recording

    def write(self, path: Path) -> None:
        earlier: list[Json] = []
        exchanges = []
        for request, response in self.exchanges.values():
            exchanges.append({"request": _shortened(request, earlier), "response": _encode_response(response)})
            earlier.append(request)
        head = {"format": _FORMAT, "version": VERSION, "model": self.model, "context_window": self.context_window}
        text = to_json({**head, "exchanges": exchanges}, indent=2) + "\n"
        write_atomic(path, text.encode("utf-8", "backslashreplace"))

    def find(self, request: ModelRequest) -> ModelResponse | None:
        exchange = self.exchanges.get(_key(_encode_request(request)))
        return exchange[1] if exchange else None

    def add(self, request: ModelRequest, response: ModelResponse) -> None:
        encoded = _encode_request(request)
        self.exchanges[_key(encoded)] = (encoded, response)

    def difference(self, request: ModelRequest) -> str:
        """From the recorded request that is most like it."""
        if not self.exchanges:
            return "Nothing is recorded there yet."
        asked = _lines(_encode_request(request))
        candidates = [_lines(recorded) for recorded, _ in self.exchanges.values()]
        nearest = max(candidates, key=lambda lines: difflib.SequenceMatcher(None, lines, asked).quick_ratio())
        difference = difflib.unified_diff(nearest, asked, "recorded", "asked", lineterm="")
        return clip("\n".join(difference), _MAX_DIFFERENCE_CHARS)


def _encode_request(request: ModelRequest) -> Json:
    """All that shapes the answer, and nothing that differs from run to run."""
    tools = [
        {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.argument_schema,
            "grammar": tool.grammar,
        }
        for tool in request.tools
    ]
    search = request.web_search
    encoded = {
        "instructions": request.instructions.split("\n"),
        "tools": [_without_blanks(tool) for tool in tools],
        "tool_choice": request.tool_choice,
        "web_search": search and {"live": search.live, "allowed_domains": search.allowed_domains},
        "output_schema": request.output_schema,
        "effort": request.effort,
        "settings": request.settings,
        "items": _request_items(request.items),
    }
    plain: Json = json.loads(to_json(encoded))
    return plain


def _request_items(items: Iterable[Item]) -> list[Json]:
    """Calls are numbered, because graph mode makes up their ids. An image or a file stands as its digest."""
    numbers: dict[str, int] = {}
    encoded = []
    for kind, data in map(encode_item, items):
        for key in ("id", "model", "encrypted_content", "raw_arguments", "received"):
            data.pop(key, None)
        if "call_id" in data:
            data["call_id"] = numbers.setdefault(data["call_id"], len(numbers) + 1)
        encoded.append({"type": kind, **_with_digests(_without_blanks(data))})
    return encoded


def _with_digests(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_digests(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_digests(each) for each in value]
    if isinstance(value, str) and value.startswith("data:") and ";base64," in value[:100]:
        return f"{value.partition(';')[0]};sha256,{hashlib.sha256(value.encode(errors='replace')).hexdigest()}"
    return value


def _without_blanks(data: Json) -> Json:
    return {key: value for key, value in data.items() if value}


def _shortened(request: Json, earlier: list[Json]) -> Json:
    items = request["items"]
    bases = [at for at, other in enumerate(earlier) if items[: len(other["items"])] == other["items"]]
    if not bases:
        return request
    after = max(bases, key=lambda at: len(earlier[at]["items"]))
    changed = {key: value for key, value in request.items() if value != earlier[after][key]}
    return {"after": after, **changed, "items": items[len(earlier[after]["items"]) :]}


def _expanded(stored: Json, earlier: list[Json]) -> Json:
    base = earlier[stored["after"]] if "after" in stored else _encode_request(ModelRequest("", ()))
    request = {key: stored.get(key, value) for key, value in base.items()}
    return {**request, "items": base["items"] + stored["items"]}


def _encode_response(response: ModelResponse) -> Json:
    items = [{"type": kind, **data} for kind, data in map(encode_item, response.items)]
    return {
        "model": response.model,
        "items": items,
        "end_turn": response.end_turn,
        "usage": encode_usage(response.usage),
    }


def _decode_response(data: Json) -> ModelResponse:
    items = tuple(item for item in map(decode_foreign_item, data["items"]) if isinstance(item, OutputItem))
    return ModelResponse(items, data["model"], decode_usage(data["usage"]), data["end_turn"])


def _key(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def _lines(request: Json) -> list[str]:
    return to_json(request, indent=2).split("\n")
