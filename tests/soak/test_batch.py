import asyncio
import csv
import json
import random
import subprocess
import sys
import time
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest

from fabrica import Agent, InputError
from fabrica.batch import Temporal, run_batch, run_batch_sync, serve_batches
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Template
from fabrica.system.extras import has_extra
from fabrica.testing import ScriptedModel
from tests.support import missing, program, require_loopback_only
from tests.support.batches import (
    Echo,
    assert_one_right_result_per_id,
    peak_memory_and_cpu,
    prompt_of,
    survive_three_kills,
    temporal_server,
    write_formatted,
    write_prompts,
    write_reviews,
    write_workbook,
)

pytestmark = pytest.mark.timeout(1800)


def test_ten_thousand_rows_with_faults_and_three_kills(backend, cli):
    echo = survive_three_kills(backend, 10_000, 64, cli)
    print(f"{echo.faults} faults, {echo.answers - 10_000} rows answered twice")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_rows(backend):
    Echo(backend)
    peaks = []
    for count in (10_000, 100_000):
        peaks.append(peak_memory_and_cpu("batch", write_prompts("in", count), "-o", f"{count}.jsonl", "-j", 64)[0])
        assert_one_right_result_per_id(count, f"{count}.jsonl")
    print(peaks)
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_workbook_of_a_hundred_thousand_rows_runs_in_under_300_mb(backend):
    Echo(backend)
    megabytes, _ = peak_memory_and_cpu("batch", write_reviews("in.xlsx", 100_000), "-o", "out.xlsx", "-j", 64)
    print(f"{megabytes:.0f} MB")
    assert megabytes < 300
    answers = [row.prompt for row in Rows("out.xlsx", Template("{answer} {price}"))]
    assert answers == [f"answer to question {n} ${n / 4:,.2f}" for n in range(100_000)]


def test_a_workbook_that_unpacks_to_gigabytes_is_refused_at_once():
    write_workbook("in.xlsx", Data=[["prompt"], ["a"]])
    with zipfile.ZipFile("in.xlsx", "a", zipfile.ZIP_DEFLATED) as archive, archive.open("xl/big.xml", "w") as member:
        for _ in range(1100):
            member.write(b" " * 2**20)
    started = time.monotonic()
    with pytest.raises(InputError, match="unpacks to 1,100 MiB"):
        list(Rows("in.xlsx", Template()))
    assert time.monotonic() - started < 1


def libreoffice(source, suffix):
    """The file as LibreOffice saves it after opening it. For CSV: commas, quotes, UTF-8."""
    target = "csv:Text - txt - csv (StarCalc):44,34,76" if suffix == "csv" else suffix
    reading = ["--infilter=CSV:44,34,76,1,,0,false,true"] if source.endswith(".csv") else []  # finds dates
    command = [program("soffice"), "--headless", *reading, "--convert-to", target, "--outdir", "saved", source]
    subprocess.run(command, check=True, capture_output=True)
    return f"saved/{Path(source).stem}.{suffix}"


def test_workbooks_give_the_same_rows_as_their_csv():
    def rows(name):
        return [(row.id, row.prompt) for row in Rows(name, Template("{text}|{count}|{price}|{day}|{moment}|{ok}"))]

    table = [
        ["Reviews"],
        [],
        ["id", "text", "count", "price", "day", "moment", "ok"],
        [1, 'Zoë  said "no", 最高', 7.0, 1234.5, date(2026, 3, 4), datetime(2026, 3, 4, 17, 5, 9), True],
        [],
        [2, "two\nlines", 0, -0.25, date(1999, 12, 31), None, False],
    ]
    write_workbook("book.xlsx", Data=table)
    text = libreoffice("book.xlsx", "csv")
    assert rows(text)[0] == ("1", 'Zoë  said "no", 最高|7|1234.5|2026-03-04|2026-03-04 17:05:09|TRUE')
    assert rows("book.xlsx") == rows(libreoffice("book.xlsx", "xlsx")) == rows(text)
    for suffix in ("xlsx", "ods", "xls"):
        assert rows(libreoffice(text, suffix)) == rows(text), suffix


def test_formatted_numbers_read_as_libreoffice_shows_them():
    def prompts(name):
        return [row.prompt for row in Rows(name, Template())]

    codes = ["0", "0.00", "0%", "0.0%", "00000", "00000-0000", "#,##0", '"$"#,##0.00', '0.0" kg"', '0.0,,"M"']
    codes += [
        "#,##0.00\\ [$€-407]",
        "#,##0.00_);[Red](#,##0.00)",
        '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_);_(@_)',
    ]
    chance = random.Random(1)
    numbers = [0, 0.5, 2.675, 501, 501, -1234.5, 999.995, 4006381333931]
    numbers += [round(chance.uniform(1, 10 ** chance.randrange(1, 10)), chance.randrange(5)) for _ in range(100)]
    write_formatted("book.xlsx", [(number, code) for code in codes for number in numbers], column=3)
    expected = prompts(libreoffice("book.xlsx", "csv"))
    assert {"00501", "50%", "$(1,235)"} <= set(expected)
    for name in ("book.xlsx", libreoffice("book.xlsx", "xlsx"), libreoffice("book.xlsx", "ods")):
        assert prompts(name) == expected, name


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv"])
def test_libreoffice_finds_no_formula_in_the_output(output):
    def formulas(name):
        sheet = openpyxl.load_workbook(libreoffice(name, "xlsx")).active
        assert sheet.max_row == len(texts) + 1
        return [cell.value for row in sheet for cell in row if cell.data_type == "f"]

    texts = ["=1+1", "+1+1", "-1+1", "@SUM(1,1)", '=HYPERLINK("https://example.com")', "\t=1+1", "a;=1+1", "{=1+1}"]
    run_batch_sync(Agent(model=ScriptedModel(then=prompt_of)), [{"prompt": text, "=1+2": 1} for text in texts], output)
    assert formulas(output) == []
    with open("plain.csv", "w", newline="") as file:
        csv.writer(file).writerows([["prompt"], *([text] for text in texts)])
    assert "=1+1" in formulas("plain.csv")  # so a formula would be seen


def test_any_bytes_give_rows_or_a_message():
    pieces = [
        b"prompt",
        b"id",
        b"a",
        b" ",
        b",",
        b";",
        b"\t",
        b'"',
        b"\n",
        b"\r",
        b"{",
        b"}",
        b"[",
        b"]",
        b":",
        b"1e999",
    ]
    pieces += [b"\xff\xfe", b"\xef\xbb\xbf", b"\xe9", b"\0", b"\x1a", b"\\ud800", b"null", b"NaN", b"id,prompt\n"]
    starts = [b"", b"prompt\n", b"id,prompt\n", b'{"prompt":', b'{"prompt":"a","id":']
    chance, deadline, accepted = random.Random(), time.monotonic() + 120, 0
    while time.monotonic() < deadline:
        data = chance.choice(starts) + b"".join(chance.choices(pieces, k=chance.randrange(14)))
        Path("in").write_bytes(data)
        try:
            for row in Rows("in", Template(chance.choice([None, "{prompt}", "{a} {id}"]))):
                assert row.prompt.strip().encode(), data
                json.dumps(row.id, allow_nan=False, ensure_ascii=False).encode()
                accepted += 1
        except InputError as error:
            assert str(error).startswith("in"), data
        except Exception as error:
            raise AssertionError(data) from error
    assert accepted > 100


async def test_results_that_would_overflow_one_history():
    if not has_extra("temporal"):
        missing("needs the temporal extra")
    require_loopback_only()
    with temporal_server(program("temporal")) as address:
        agent = Agent(model=ScriptedModel(then="x" * 990_000, context_window=10**7))
        serving = asyncio.create_task(serve_batches(agent, Temporal(address)))
        try:
            report = await run_batch(Temporal(address), ["p" * 50_000] * 70, "out.jsonl", concurrency=1)
        finally:
            serving.cancel()
            await asyncio.wait([serving])
    assert report.succeeded == 70
