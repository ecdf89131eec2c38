import csv
import io
import json
import math
import random
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest

from fabrica import InputError
from fabrica.batch.tables import lines
from fabrica.batch.tables.cells import as_cell, guarded, unguarded
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import InputsTemplate, Template

TABLE = 'id,prompt\na,"Hello, Zoë"\nb,"two\nlines; ""quoted"""\n'
LINES = '{"id": "a", "prompt": "Hello, Zoë"}\n{"id": "b", "prompt": "two\\nlines; \\"quoted\\""}\n'
ARRAY = json.dumps([json.loads(line) for line in LINES.splitlines()], indent=1)
EXPECTED = [("a", "Hello, Zoë"), ("b", 'two\nlines; "quoted"')]


def read(data, name="in.csv", prompt=None, **options):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [(row.id, row.prompt) for row in Rows(name, Template(prompt), **options)]


@pytest.mark.parametrize(
    ("name", "text"), [("in.csv", TABLE), ("in.jsonl", LINES), ("in", TABLE), ("in.txt", LINES), ("in", ARRAY)]
)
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
        "[Draft] Questions\n" + TABLE,
        TABLE.replace("id,prompt", " ID , Prompt "),
        TABLE.replace("\nb", "\n,\n\n\ufeffid,prompt\nb"),
        TABLE.replace("a,", " a , ") + "\x1a",
    ],
)
def test_tables_as_people_save_them(text):
    assert read(text) == EXPECTED


def test_one_column_needs_no_quotes():
    assert read('prompt\nHello, you; there\n"a\nb"\n') == [(None, "Hello, you; there"), (None, "a\nb")]


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize(
    "rows",
    [
        ["id^prompt", '1^"Never again', "2^Fine", '3^27"', "4^Last"],
        ["prompt\tby", '"Never again\tann', "", 'It is 27"\tbob', "Last\tcy"],
        ["id^prompt^size^", '1^"Never again^^', '2^Fine^27"^', "4^Last^^"],
    ],
)
def test_two_stray_quotes_do_not_swallow_the_rows_between(separator, rows):
    with pytest.raises(InputError, match=r'line 2: a quote \("\) opens a cell here and closes it on line [34],'):
        read("\n".join(rows).replace("^", separator))


def test_a_cell_of_several_lines_is_not_taken_for_stray_quotes(caplog):
    assert read('by,prompt\nann,"Hello\nyou, there"\n') == [(None, "Hello\nyou, there")]
    assert read('id\tprompt\n1\t"""Never again"\n2\t27"\n') == [("1", '"Never again'), ("2", '27"')]
    assert not caplog.text
    assert read('id\tprompt\n1\t"def f():\n\treturn 1"\n') == [("1", "def f():\n\treturn 1")]
    assert read('by,prompt\nann,"Main St\nSalem,OR"\n') == [(None, "Main St\nSalem,OR")]
    assert read('prompt\n"Never again\n27"\n') == [(None, "Never again\n27")]  # nothing can tell, so it warns
    assert caplog.text.count("closes it on line 3, so those lines are one row") == 3


@pytest.mark.parametrize(
    "items",
    [
        [None, {"ID": 1, "Prompt": "a"}, {}, {"id": None, "prompt": ""}, {"prompt": "b", "id": "2"}],
        [["Questions"], [], ["id", "prompt"], [1, "a"], [None, ""], [2.0, " b "]],
    ],
)
def test_a_json_array_follows_the_rules_of_a_table(items):
    assert [(float(id), prompt) for id, prompt in read(json.dumps(items), "in.json")] == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "café €"), ("shift_jis", "表計算"), ("utf-16-le", "é")])
def test_a_legacy_encoding_is_read_when_it_is_named(encoding, text):
    assert read(f"prompt\r\n{text}\r\n".encode(encoding), encoding=encoding) == [(None, text)]
    assert read(f"prompt\n{text}".encode("utf-8-sig"), encoding=encoding) == [(None, text)]
    with pytest.raises(InputError, match="--encoding"):
        read(f"prompt\n{text}".encode(encoding))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "no text encoding 'klingon'"),
        ({"encoding": "base64"}, "no text encoding"),
        ({"encoding": "ascii"}, "line 2: this is not ascii text"),
        ({"sheet": "Data"}, "is not a workbook"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        read(TABLE, **options)


@pytest.mark.parametrize("text", [TABLE, LINES, ARRAY + "\n"])
def test_a_code_fence_is_dropped(text):
    assert read(f"```text\n{text}```\n\n", "in") == EXPECTED
    assert read('```\nprompt\n"a\n```\n\nb"\n```') == [(None, "a\n```\n\nb")]


@pytest.mark.parametrize("number", ["2", "15%", "-$1.50"])
def test_rows_of_units_and_totals_are_pointed_out(caplog, number):
    assert len(read("item,mass\nant,2\nTotal,unknown", prompt="{item} {mass}")) == 2
    assert not caplog.text
    assert len(read(f"item,mass\n,kg\nant,{number}\nTotal,2", prompt="{item} {mass}")) == 3
    assert [message[:33] for message in caplog.messages] == [
        "Line 2 looks like a row of units.",
        "Line 4 looks like a row of totals",
    ]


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
        ("in.csv", "prompt\na\ncafé\n".encode("cp1252"), "line 3: this is not UTF-8.*--encoding cp1252"),
        ("in.csv", TABLE.encode("utf-16-le"), "line 1: there is a NUL"),
        ("in.csv", TABLE.encode("utf-16") + b"\0", "not valid utf-16"),
        ("in.xlsx", b"PK\3\4rest", "is a spreadsheet"),
        ("in.jsonl", '"a"\n\n{"prompt": }', "line 3: this is not JSON"),
        ("in.jsonl", '"a"\n7', "line 2: this is not a JSON object"),
        ("in.json", '{\n "data": [{"prompt": "a"}]\n}', "line 1: an object is spread over several lines"),
        ("in.json", '[{"prompt": "a"},\n {"prompt" "b"}]', "line 2: this is not JSON"),
        ("in.json", '[{"prompt": "a"}, {"text": "b"}]', "item 2: there is no column `prompt`"),
        ("in.json", '[{"prompt": "a"}, 7]', "item 2: this is not a JSON object"),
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
    monkeypatch.setattr(lines, "MAX_ROW_CHARS", 50)
    with pytest.raises(InputError, match="line 2: the line is over 50"):
        read("prompt\n" + "x" * 60)
    assert len(read(json.dumps(["x"] * 60))) == 60
    monkeypatch.setattr(lines, "MAX_ARRAY_CHARS", 100)
    with pytest.raises(InputError, match="the array is over 100"):
        read(json.dumps(["x"] * 60, indent=0))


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


ODD = '# of seats,Q1: Why?,(optional) note,"Size 5""",text\n4,Price,none,big,hi\n'


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{# of seats}", "4"),
        ('{# OF SEATS} {Q1: Why?} {(optional) note} {Size 5"} { text }', "4 Price none big hi"),
        ("{{# of seats}} is {# of seats}", "{# of seats} is 4"),
        (
            '{text} {"text": 1} {text: str} {{ jinja }} {} {-} {"text"}',
            'hi {"text": 1} {text: str} {{ jinja }} {} {-} {"text"}',
        ),
    ],
)
def test_any_column_can_be_named_in_braces(prompt, expected):
    assert read(f"Survey\n{ODD}", prompt=prompt) == [(None, expected)]


@pytest.mark.parametrize("prompt", ["{text} {# of seat}", "{text} {Q1: Why}", "{# of cars}"])
def test_a_misspelt_unusual_column_is_refused(prompt):
    with pytest.raises(InputError, match=r"no column .*found: # of seats"):
        read(ODD, prompt=prompt)


@pytest.mark.parametrize("order", [1, -1])
def test_an_unusual_column_is_in_every_row_or_in_none(order):
    with pytest.raises(InputError, match=r"row 2: .*`#`"):
        list(Rows([{"a": 1, "#": 2}, {"a": 1}][::order], Template("{a} {#}")))


def test_a_header_of_two_rows_as_a_spreadsheet_exports_it(caplog):
    assert read("ID,Feedback,\n,Topic,Text\n7,Price,High\n", prompt="{id}: {text}") == [("7", "7: High")]
    assert read("ID,Feedback,\n,Topic,Text\n7,Price,High\n", prompt="{text}") == [("7", "High")]
    assert read("Q1,,Q2,\nScore,Text,Score,Text\n1,a,2,b\n", prompt="{q1 text}{q2 score}") == [(None, "a2")]
    assert not caplog.text
    assert read("Report,,Page 1\nid,prompt\n7,High\n") == [("7", "High")]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Decimal("1.50"), "1.50"),
        (Decimal("1E+3"), "1000"),
        (Decimal("NaN"), ""),
        (date(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4, 17, 5), "2026-03-04 17:05:00"),
        (Path("a/b"), "a/b"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Enum("Mood", {"GOOD": "good"}).GOOD, "good"),
        (["a", 1], '["a", 1]'),
    ],
)
def test_a_python_value_reads_as_its_text(value, text):
    [row] = Rows([{"a": "<", "b": value}], Template("{a}{b}>"))
    assert (row.prompt, as_cell(value)) == (f"<{text}>", text)


def test_only_a_table_of_results_has_guards_to_take_off():
    assert read("prompt,stars\n'@ann said so',5\n") == [(None, "'@ann said so'")]
    rng = random.Random(3)
    for _ in range(2000):
        text = "".join(rng.choices("'-=@+5 a\t", k=rng.randrange(6)))
        assert unguarded(guarded(text)) == text
