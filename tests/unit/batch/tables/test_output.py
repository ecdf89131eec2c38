import asyncio
import csv
import errno
import shutil
import stat
import threading
from datetime import date
from pathlib import Path

import openpyxl
import pytest

from fabrica import Agent, FabricaError, InputError
from fabrica.batch import run_batch
from fabrica.batch.tables import spreadsheet
from fabrica.batch.tables.output import Output
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import prompt_of, results, write_formatted

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1+1", "\t=1+1", "-1+cmd|' /C calc'!A0", "＝1+1"]


def table(name):
    if name.endswith(".xlsx"):
        return [list(row) for row in openpyxl.load_workbook(name).active.values]
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if name.endswith(".tsv") else ","))


def echo():
    return Agent(model=ScriptedModel(then=prompt_of))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.xlsx"])
async def test_the_inputs_columns_then_the_answer_the_status_and_the_error(name):
    Path("in.csv").write_text('Title\nText,status,x,x\n"Zoë,\nhi",new,a,b\nbad,old,,\n,old,,\n')
    agent = Agent(model=ScriptedModel("fine", Fault.http(400, {"detail": "No."})))
    await run_batch(agent, "in.csv", name, prompt="{text}", concurrency=1, skip_empty=True)
    assert [[cell or "" for cell in row] for row in table(name)] == [
        ["Text", "status", "x", "x", "answer", "status_2", "error"],
        ["Zoë,\nhi", "new", "a", "b", "fine", "success", ""],
        ["bad", "old", "", "", "", "request_rejected", "The model request failed (HTTP 400): No."],
        ["", "old", "", "", "", "skipped", ""],
    ]


async def test_each_field_of_a_schema_has_a_column_and_keeps_its_type():
    types = {
        "n": {"type": "number"},
        "status": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": types, "required": list(types)}
    agent = Agent(model=ScriptedModel(then=Reply.json({"tags": ["é"], "n": -1.5, "status": True})), output_type=schema)
    rows = [{"prompt": "a", "zip": "007", "count": 7}, {"on": date(2026, 3, 4), "prompt": "b", "count": "1.5"}]
    await run_batch(agent, rows, "out.xlsx")
    assert table("out.xlsx") == [
        ["prompt", "zip", "count", "on", "n", "status_2", "tags", "status", "error"],
        ["a", "007", 7, None, -1.5, True, '["é"]', "success", None],
        ["b", None, 1.5, "2026-03-04", -1.5, True, '["é"]', "success", None],
    ]


@pytest.mark.parametrize("odd", ["12.50", "00501", "1,200", "$3", "15%"])
async def test_a_column_is_never_numbers_in_part(odd):
    """Its sum would leave out the one that has to stay text."""
    await run_batch(echo(), [{"prompt": "a", "x": "7", "y": "7"}, {"prompt": "b", "x": odd, "y": "n/a"}], "out.xlsx")
    assert [row[1:3] for row in table("out.xlsx")[1:]] == [["7", 7], [odd, "n/a"]]


async def test_a_formatted_number_comes_back_with_its_format_and_all_its_digits():
    cells = [(0.1549, "0%"), (501, "00000"), (-1234.5, "#,##0.00_);(#,##0.00)")]
    write_formatted("in.xlsx", cells)
    await run_batch(echo(), "in.xlsx", "out.xlsx")
    _, *column = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [(cell.value, cell.number_format) for cell in column] == cells
    await run_batch(echo(), "in.xlsx", "out.csv")
    assert [row[:2] for row in table("out.csv")[1:]] == [["0.1549", "15%"], ["00501"] * 2, ["-1234.5", "(1,234.50)"]]


async def test_no_cell_is_a_formula():
    texts = [*FORMULAS, "{=1+1}", "<r><f>1+1</f></r>", "https://example.com"]
    rows = [{"prompt": text, "=header": "-12.5"} for text in texts]
    await run_batch(echo(), rows, "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)
    assert [(row[0], row[2]) for row in table("out.xlsx")[1:]] == [(text, text) for text in texts]
    await run_batch(echo(), rows[: len(FORMULAS)], "out.csv")
    header, *written = table("out.csv")
    assert header[1] == "'=header"
    assert [row[:3] for row in written] == [[f"'{text}", "-12.5", f"'{text}"] for text in FORMULAS]


async def test_a_cell_too_long_for_excel_is_cut_with_a_warning_and_kept_in_the_checkpoint(caplog):
    agent = Agent(model=ScriptedModel("😀" * 20_000))
    await run_batch(agent, ["a"], "out.xlsx")
    assert table("out.xlsx")[1][1] == "😀" * 16_380 + " [cut]"
    assert "Cells cut" in caplog.text
    shutil.copy("out.xlsx.checkpoint", "out.jsonl.checkpoint")
    assert (await run_batch(agent, ["a"], "out.jsonl")).reused == 1
    assert results()[0]["output"] == "😀" * 20_000


async def test_more_rows_than_excel_holds_are_refused_before_any_runs(monkeypatch):
    monkeypatch.setattr(spreadsheet, "MAX_XLSX_SHAPE", (2, 10))
    with pytest.raises(InputError, match="row 3: this output holds at most 2 rows"):
        await run_batch(Agent(model=ScriptedModel()), list("abc"), "out.xlsx")
    assert not list(Path().iterdir())


async def test_the_checkpoint_is_as_private_as_the_output():
    def modes(_report=None):
        seen.update({path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()})

    seen = {}
    await run_batch(echo(), ["a"], "out.csv")
    modes()
    assert seen["out.csv.checkpoint"] == 0o600
    Path("out.csv.checkpoint").chmod(0o644)  # as the first release made it
    Path("out.csv").chmod(0o600)
    await run_batch(echo(), ["a", "b"], "out.csv", on_progress=modes)
    assert seen == {"out.csv": 0o600, "out.csv.checkpoint": 0o600, "out.csv.checkpoint-wal": 0o600}


async def test_a_file_with_no_formats_repeats_each_number_in_full():
    book = openpyxl.Workbook()
    book.active.append(["id", "prompt", "phone"])
    book.active.append([10234, 1234.56789, 5550100])
    for cell, code in zip(book.active[2], ["#,##0;[Red]-#,##0", "#,##0.000", "000-0000"], strict=True):
        cell.number_format = code
    book.save("in.xlsx")
    await run_batch(echo(), "in.xlsx", "out.csv")
    assert table("out.csv")[1][:3] == ["10234", "1234.56789", "555-0100"]
    await run_batch(echo(), "in.xlsx", "out.jsonl")
    assert results()[0]["id"] == "10234"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.xlsx"])
async def test_an_output_reads_back_as_the_next_input(name):
    texts = ["-5 stars", "'-5 stars", "=1+1", "'tis", "-5", "- one\n- two"]
    await run_batch(echo(), [{"+/- note": text, "status": "new"} for text in texts], name, prompt="{+/- note}")
    report = await run_batch(echo(), name, prompt="{+/- note}|{answer}")
    assert [row.output for row in report.rows()] == [f"{text}|{text}" for text in texts]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
async def test_an_edited_output_is_kept_and_named(suffix, caplog):
    output = Path(f"out{suffix}")
    await run_batch(echo(), list("abcd"), output, limit=1)
    await run_batch(echo(), list("abcd"), output, limit=2)
    assert not list(Path().glob("*edited*"))
    output.chmod(0o600)
    for copy, options in [(f"out.edited{suffix}", {}), (f"out.edited-2{suffix}", {"restart": True})]:
        output.write_text(f"corrected, for {copy}")
        await run_batch(echo(), list("abcd"), output, **options)
        assert f"kept as {copy}" in caplog.text
    kept = {path.name: (path.read_text(), stat.S_IMODE(path.stat().st_mode)) for path in Path().glob("*edited*")}
    assert kept == {name: (f"corrected, for {name}", 0o600) for name in (f"out.edited{suffix}", copy)}
    assert b"corrected" not in output.read_bytes()


async def test_an_edit_during_the_run_is_kept():
    def edit(request):
        Path("out.csv").write_text("mine")
        return "done"

    await run_batch(Agent(model=ScriptedModel(then=edit)), ["a"], "out.csv")
    assert (Path("out.edited.csv").read_text(), table("out.csv")[1][1]) == ("mine", "done")


async def test_a_failure_to_replace_the_output_is_not_taken_for_an_edit(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    await run_batch(echo(), ["a", "b", "c"], "out.csv", limit=1)
    with monkeypatch.context() as patch, pytest.raises(FabricaError, match="No space"):
        patch.setattr("os.replace", fail)
        await run_batch(echo(), ["a", "b", "c"], "out.csv", limit=2)
    await run_batch(echo(), ["a", "b", "c"], "out.csv")
    assert not list(Path().glob("*edited*"))


async def test_rows_go_on_while_a_workbook_is_written(monkeypatch):
    """The first export cannot end until the last row is asked, and the first row waits for it to begin."""
    exporting = threading.Event()
    last_asked = threading.Event()
    chunks = spreadsheet.xlsx_chunks

    def slow_chunks(*arguments):
        for chunk in chunks(*arguments):
            exporting.set()
            assert last_asked.wait(30)
            yield chunk

    async def check(answer):
        await asyncio.to_thread(exporting.wait, 30)
        if answer == "c":
            last_asked.set()

    monkeypatch.setattr(spreadsheet, "xlsx_chunks", slow_chunks)
    monkeypatch.setattr("fabrica.batch.batch._EXPORT_SECONDS", 0.01)
    await run_batch(Agent(model=ScriptedModel(then=prompt_of), check=check), list("abc"), "out.xlsx", concurrency=1)
    assert [row[1] for row in table("out.xlsx")] == ["answer", "a", "b", "c"]
    assert sorted(path.name for path in Path().iterdir()) == ["out.xlsx", "out.xlsx.checkpoint"]


def test_any_table_can_be_written_and_an_edit_of_it_is_kept():
    output = Output("side.csv", None)
    output.write_table(["a"], [[1]])
    output.write_table(["a"], [[2]])
    Path("side.csv").write_text("mine")
    output.write_table(["a"], [["=3"]])
    assert [path.read_text() for path in Path().glob("*edited*")] == ["mine"]
    assert table("side.csv") == [["a"], ["'=3"]]
