"""What travels to Temporal and back, and what a checkpoint remembers of it.

The keys written here are a stored format, since a history outlives the release that wrote it. A reader ignores keys
that it does not know. A payload without a `version` has version 1.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from fabrica.batch.report import Outcome
from fabrica.core.codec import check_version, decode_usage, encode_usage
from fabrica.core.errors import InputError
from fabrica.core.history import history_from_json
from fabrica.core.messages import Citation, Message
from fabrica.core.usage import Quota, QuotaWindow

RESULT_VERSION = 1
MESSAGES_VERSION = 2  # of a job whose prompts are each a list of messages as JSON, since some have attachments
MAX_RESULT_BYTES = 1_000_000
CAP = "max_credits"  # a key of a job: the credits that a lane, and then a row, may spend


class Leg(TypedDict):
    job: dict[str, Any]  # what the batch asks of the agent; never a credential, a path or a command
    rows: list[tuple[str, str]]  # key and prompt
    next: str | None  # the workflow that follows in this lane


@dataclass
class Submission:
    """What the checkpoint remembers of the rows that are on the server."""

    address: str
    namespace: str
    id: str
    legs: list[int]  # how many each lane has
    read: list[int] = field(default_factory=list)  # how many of them are in the checkpoint; empty until all are sent

    @classmethod
    def decode(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["address"], data["namespace"], data["id"], data["legs"], data["read"])

    def encode(self) -> dict[str, Any]:
        server = {"address": self.address, "namespace": self.namespace}
        return {**server, "id": self.id, "legs": self.legs, "read": self.read}

    def leg_id(self, lane: int, number: int) -> str:
        return f"fabrica-{self.id}-{lane}-{number}"

    def unread(self, lane: int) -> range:
        return range(self.read[lane] if self.read else 0, self.legs[lane])


def payload_size(value: object) -> int:
    return len(json.dumps(value))


def decode_row(job: Mapping[str, Any], prompt: str) -> tuple[dict[str, Any], str | list[Message]]:
    """What the job asks of the agent, and the prompt. A message that names a file of the worker's is refused."""
    options = dict(job)
    version = options.pop("version", 1)
    check_version(version, MESSAGES_VERSION, "The batch")
    if version < MESSAGES_VERSION:
        return options, prompt
    items = history_from_json(prompt)
    messages = [item for item in items if isinstance(item, Message)]
    if len(messages) < len(items):
        raise InputError("A row holds something other than messages.")
    return options, messages


def encode_result(outcome: Outcome, quota: Quota | None) -> dict[str, Any]:
    usage = {model: encode_usage(spent) for model, spent in outcome.usage_by_model.items()}
    result: dict[str, Any] = {"status": outcome.status, "output_text": outcome.output_text, "error": outcome.error}
    result |= {"usage_by_model": usage, "stop": outcome.stops_the_batch, "quota": _encode_quota(quota)}
    result |= {"seconds": outcome.seconds, **outcome.encode_citations()}
    if outcome.output != outcome.output_text:
        result["output"] = outcome.output
    if (size := payload_size(result)) <= MAX_RESULT_BYTES:
        return result
    error = f"The result is {size:,} bytes, and on Temporal the limit is {MAX_RESULT_BYTES:,}. Run this row locally."
    return encode_result(Outcome("result_too_large", error=error, usage_by_model=outcome.usage_by_model), quota)


def decode_result(result: Mapping[str, Any]) -> tuple[Outcome, Quota | None]:
    check_version(result.get("version", 1), RESULT_VERSION, "A worker's result", code="temporal_error")
    usage = {model: decode_usage(counts) for model, counts in result["usage_by_model"].items()}
    output = result.get("output", result["output_text"])
    citations = tuple(Citation(each["url"], each["title"]) for each in result.get("citations", ()))
    seconds = result.get("seconds", 0.0)
    outcome = Outcome(result["status"], result["output_text"], output, result["error"], usage, citations, seconds)
    return outcome, _decode_quota(result["quota"])


def credits_in(result: Mapping[str, Any]) -> float:
    return float(sum(usage.get("credits", 0) for usage in result["usage_by_model"].values()))


def _encode_quota(quota: Quota | None) -> dict[str, Any] | None:
    if quota is None:
        return None
    windows = [
        {"used_percent": w.used_percent, "window_minutes": w.window_minutes, "resets_at": w.resets_at, "name": w.name}
        for w in quota.windows
    ]
    return {"windows": windows, "plan": quota.plan, "credits": quota.credits}


def _decode_quota(data: Mapping[str, Any] | None) -> Quota | None:
    if data is None:
        return None
    windows = [QuotaWindow(w["used_percent"], w["window_minutes"], w["resets_at"], w["name"]) for w in data["windows"]]
    return Quota(tuple(windows), data["plan"], data["credits"])
