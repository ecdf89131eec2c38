import csv
import io
import json
import math
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from fabrica import InputError
from fabrica.batch import rows as rows_module
from fabrica.batch.rows import Rows
from fabrica.batch.template import InputsTemplate, Template

TABLE = 'id,prompt\na,"Hello, Zoë"\nb,"two\nlines; ""quoted"""\n'
LINES = '{"id": "a", "prompt": "Hello, Zoë"}\n{"id": "b", "prompt": "two\\nlines; \\"quoted\\""}\n'
EXPECTED = [("a", "Hello, Zoë"), ("b", 'two\nlines; "quoted"')]


def read(data, name="in.csv", prompt=None):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [(row.id, row.prompt) for row in Rows(name, Template(prompt))]


@pytest.mark.parametrize(("name", "text"), [("in.csv", TABLE), ("in.jsonl", LINES), ("in", TABLE), ("in.txt", LINES)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(name, text, encoding, newline):
    assert read(f"\n{text}\n \n".replace("\n", newline).encode(encoding), name) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        'id;prompt\na;Hello, Zoë\nb;"two\nlines; ""quoted"""',
        'sep=;\nid;prompt\na;Hello, Zoë\nb;"two\nlines; ""quoted"""',
        'id\tprompt\na\tHello, Zoë\nb\t"two\nlines; ""quoted"""',
        'id|prompt|\na|Hello, Zoë|\n||\nb|"two\nlines; ""quoted"""|',
        "Questions, March\n,\n" + TABLE,
        "Prompt\n" + TABLE,
        TABLE.replace("id,prompt", " ID , Prompt "),
        TABLE.replace("\nb", "\n,\n\n\ufeffid,prompt\nb"),
        TABLE.replace("a,", " a , ") + "\x1a",
    ],
)
def test_tables_as_people_save_them(text):
    assert read(text) == EXPECTED


def test_one_column_needs_no_quotes():
    assert read('prompt\nHello, you; there\n"a\nb"\n') == [(None, "Hello, you; there"), (None, "a\nb")]


def test_placeholders():
    table = "First Name,price ($),note\n{note},3,\n"
    prompt = '{first_name} pays {price ($)}{note}; {{literal}} {"a": {"b": 1}}'
    assert read(table, prompt=prompt) == [(None, '{note} pays 3; {literal} {"a": {"b": 1}}')]
    assert read('{"id": 7.0, "a": [1, "é"], "b": null}', "in.jsonl", "{a}{b}") == [(7, '[1, "é"]')]
    assert read('{"a": "x", "A": "y"}', "in.jsonl", "{A}{a}") == [(None, "yx")]
    assert read('{"prompt": "cut \\ud83d"}\n"bare"', "in.jsonl") == [(None, "cut \ufffd"), (None, "bare")]


def test_inputs_of_a_fabric_agent():
    def inputs(text, names):
        return json.loads(InputsTemplate(text, names).row(1, {"prompt": "p", "Topic": "t"}.items()).prompt)

    assert inputs(None, []) == {"input": "p"}
    assert inputs(None, ["topic"]) == {"topic": "t"}
    assert inputs("<{topic}>", ["input", "topic"]) == {"input": "<t>", "topic": "t"}
    with pytest.raises(InputError, match=r"no column `tone`.*fabric agent"):
        inputs(None, ["tone"])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("in.csv", "Title\nid,text\n1,a", r"line 2: there is no column `prompt` \(found: id, text\)"),
        ("in.csv", 'id,prompt\n1,"a\nb"\n2,x,y\n', "line 4: the row has 3 cells"),
        ("in.csv", "prompt,id\nbroken\nline,1\n", "line 2: the row has 1 cell "),
        ("in.csv", "id,prompt,\n1,a,b\n", "line 2: cell 3 is under no header"),
        ("in.csv", 'id,prompt\n1,"open\n2,b\n', "line 2: a quoted cell does not end"),
        ("in.csv", "id,prompt\n1,a\n2, \n", "line 3: `prompt` is empty"),
        ("in.csv", "prompt,prompt\na,b\n", "more than one column"),
        ("in.csv", "prompt\na\ncafé\n".encode("cp1252"), "line 3: this is not UTF-8"),
        ("in.csv", TABLE.encode("utf-16-le"), "line 1: there is a NUL"),
        ("in.csv", TABLE.encode("utf-16") + b"\0", "not valid utf-16"),
        ("in.xlsx", b"PK\3\4rest", "is a spreadsheet"),
        ("in.jsonl", '"a"\n\n{"prompt": }', "line 3: this is not JSON"),
        ("in.json", '[{"prompt": "a"}]', "line 1: this is not a JSON object.*jq"),
        ("in.jsonl", '{"prompt": "a", "prompt": "b"}', "more than one column"),
        ("in.jsonl", '{"prompt": ["a"]}', "must be text"),
        ("in.jsonl", '{"prompt": "a", "id": true}', "`id` must be"),
        ("in.jsonl", "[" * 200_000, "line 1: "),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named(name, data, message):
    with pytest.raises(InputError, match=message):
        read(data, name)


def test_limits(monkeypatch):
    assert len(read(f'prompt\n"{"x" * 200_000}"')[0][1]) == 200_000  # past the csv module's own limit
    monkeypatch.setattr(rows_module, "MAX_ROW_CHARS", 50)
    with pytest.raises(InputError, match="line 2: the line is over 50"):
        read("prompt\n" + "x" * 60)


def test_a_data_frames_empty_cell_is_empty():
    (row,) = Rows([{"id": math.nan, "a": "x", "b": math.nan}], Template("{a}{b}"))
    assert (row.id, row.prompt) == (None, "x")


@pytest.mark.parametrize("stdin", [None, SimpleNamespace(isatty=lambda: True)])
def test_standard_input_with_nothing_piped(monkeypatch, stdin):
    monkeypatch.setattr("sys.stdin", stdin)
    with pytest.raises(InputError, match="Nothing is piped"):
        list(Rows("-", Template()))


def test_python_rows():
    rows = Rows(["a", {"id": 5, "prompt": "b"}], Template())
    assert [(row.id, row.prompt) for row in rows] == [(None, "a"), (5, "b")]
    with pytest.raises(InputError, match="row 2: a row is a prompt or a dict"):
        list(Rows(["a", 3], Template()))
    with pytest.raises(InputError, match="list of prompts"):
        Rows({"prompt": "a"}, Template())
    with pytest.raises(InputError, match=r"no {column} placeholder"):
        Template("Translate {{text}}")


def test_whatever_the_csv_module_writes_reads_back():
    chance = random.Random(1)
    for _ in range(200):
        texts = ["x" + "".join(chance.choices('a ,;\t|"\n{}é', k=chance.randrange(12))) + "y" for _ in range(4)]
        table = io.StringIO()
        writer = csv.writer(table, delimiter=chance.choice(",;\t|"), quoting=chance.choice([0, 1]))
        writer.writerows([("prompt", "id"), *((text, n) for n, text in enumerate(texts))])
        assert read(table.getvalue()) == [(str(n), text) for n, text in enumerate(texts)]
