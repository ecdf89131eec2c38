import json
import random
from contextlib import suppress
from pathlib import Path

import pytest

from fabrica import InputError
from fabrica.cli.schemas import read_schema
from fabrica.core.schema import StrictSchema
from fabrica.testing import Reply

MOOD = {"type": "string", "enum": ["positive", "negative"]}
TEXT = {"type": "string"}
WHOLE = {"type": "integer"}


@pytest.mark.parametrize(
    "text",
    [
        "mood: positive|negative, score int",
        "mood:positive|negative,score:int,",
        " mood str: 'positive' | \"negative\" ,  score: Integer ",
        "mood positive|negative, score int",
        "mood: positive|negative,\r\n\r\nscore int\r\n",
    ],
)
def test_a_short_schema_as_people_type_it(text):
    assert read_schema(text) == {
        "type": "object",
        "properties": {"mood": MOOD, "score": WHOLE},
        "required": ["mood", "score"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("x", TEXT),
        ("x float: in euros, net", {"type": "number", "description": "in euros, net"}),
        ("x: list", {"type": "array", "items": TEXT}),
        ("x int[]", {"type": "array", "items": WHOLE}),
        ("x list[str]: positive|negative", {"type": "array", "items": MOOD}),
        ("x: -1|0|1", {"type": "integer", "enum": [-1, 0, 1]}),
        ("x: 01|02", {"type": "string", "enum": ["01", "02"]}),
        ("x str: 1|2", {"type": "string", "enum": ["1", "2"]}),
    ],
)
def test_each_kind_of_field(field, expected):
    schema = read_schema(f"{field}\nnote? bool")
    assert (schema["properties"]["x"], schema["required"]) == (expected, ["x"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("score intt", "unknown type"),
        ("a, a int", "repeats"),
        ("mood: good, bad", "`bad` may be a field or a choice"),
        ("mood: good||bad", "empty"),
        ("x bool: yes|no", "all text or all whole numbers"),
        (", ,", "no field"),
        ("my schema.json", "Cannot read my schema.json"),
        ("schemas/mood", "Cannot read"),
        ('{"type": ', "not valid JSON"),
    ],
)
def test_a_bad_schema_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        read_schema(text)


def test_any_text_is_a_usable_schema_or_is_refused():
    rng = random.Random(1)
    parts = ["a", "b", " ", ",", ":", "|", "?", "\n", "int", "list", "[", "]", "1"]
    accepted = []
    for _ in range(2000):
        with suppress(InputError):
            accepted.append(read_schema("".join(rng.choices(parts, k=rng.randrange(1, 9)))))
    assert len(accepted) > 100
    assert all(StrictSchema(schema).schema["properties"] for schema in accepted)


def test_instructions_from_a_file_and_a_short_schema(backend, cli):
    Path("rules.md").write_text("Be kind.\r\nBe brief.\r\n", encoding="utf-16")
    backend.script(Reply.json({"mood": "positive", "score": 4}))
    flags = ["--instructions-file", "rules.md", "--output-schema", "mood: positive|negative, score int"]
    assert json.loads(cli("run", "Fine!", *flags).stdout) == {"mood": "positive", "score": 4}
    body = backend.requests[0].json
    assert backend.requests[0].instructions == "Be kind.\nBe brief."
    assert body["text"]["format"]["schema"]["properties"] == {"mood": MOOD, "score": WHOLE}
    assert cli("run", "Fine!", "--instructions", "Be rude.", *flags).exit_code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--file", "a.py", "b.py", "explain"],
        ["run", "explain", "--file", "a.py", "b.py"],
        ["code", "--image", "a.py", "b.py", "explain"],
        ["chat", "--tools", "read", "--add-dir", "docs/", "tests/"],
    ],
)
def test_the_names_that_a_shell_pattern_gave_never_become_the_prompt(backend, cli, arguments):
    for name in ("a.py", "b.py"):
        Path(name).write_text("pass")
    for name in ("docs", "tests"):
        Path(name).mkdir()
    result = cli(*arguments)
    assert (result.exit_code, backend.requests) == (2, [])
    assert "Repeat the flag" in result.stderr
    backend.script("one", "two")
    assert cli("run", "--file", "a.py", "write", "tests").stdout == "one\n"
    assert cli("run", "--file", "a.py", "is it like b.py").stdout == "two\n"
