import json

import pytest

from fabrica import FabricaError, TextMessage
from fabrica.batch.report import Outcome
from fabrica.batch.temporal.payloads import Submission, decode_result, decode_row, encode_result
from fabrica.core.history import history_to_json
from fabrica.core.usage import Quota, QuotaWindow, Usage

OUTCOME = Outcome("success", '{"n": 1}', {"n": 1}, usage_by_model={"m": Usage(5, 4, 3, 2, 1)})
QUOTA = Quota((QuotaWindow(12.5, 300, 1e9),), "plus")
RESULT = {
    "status": "success",
    "output_text": '{"n": 1}',
    "output": {"n": 1},
    "error": None,
    "usage_by_model": {
        "m": {"input_tokens": 5, "output_tokens": 4, "cached_tokens": 3, "reasoning_tokens": 2, "requests": 1}
    },
    "stop": False,
    "quota": {
        "windows": [{"used_percent": 12.5, "window_minutes": 300, "resets_at": 1e9, "name": None}],
        "plan": "plus",
        "credits": None,
    },
}


def test_a_result_has_its_stored_keys():
    assert encode_result(OUTCOME, QUOTA) == {**RESULT, "seconds": 0}
    assert decode_result(RESULT) == (OUTCOME, QUOTA)


def test_a_row_of_messages_cannot_name_a_file_of_the_workers():
    text = history_to_json([TextMessage("hi")])
    assert decode_row({"model": "m"}, text) == ({"model": "m"}, text)
    assert decode_row({"model": "m", "version": 2}, text) == ({"model": "m"}, [TextMessage("hi")])
    local = {**json.loads(text), "items": [{"type": "image", "image": "private.png", "text": None, "role": "user"}]}
    with pytest.raises(FabricaError, match="names a local file"):
        decode_row({"version": 2}, json.dumps(local))
    with pytest.raises(FabricaError, match="format 3, from a newer Fabrica"):
        decode_row({"version": 3}, text)


def test_unknown_keys_are_ignored_and_a_newer_version_is_refused():
    later = json.loads(json.dumps(RESULT), object_hook=lambda data: data if "m" in data else {**data, "new": 1})
    assert decode_result({**later, "output": {"n": 1}}) == (OUTCOME, QUOTA)
    with pytest.raises(FabricaError, match="format 2, from a newer Fabrica"):
        decode_result({"version": 2})
    stored = {"address": "a:1", "namespace": "n", "id": "x", "legs": [2], "read": [1]}
    assert Submission.decode({**stored, "new": 1}).encode() == stored
