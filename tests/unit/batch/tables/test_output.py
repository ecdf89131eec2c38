import csv
import shutil
import stat
from datetime import date
from pathlib import Path

import openpyxl
import pytest

from fabrica import Agent, InputError
from fabrica.batch import run_batch
from fabrica.batch.tables import spreadsheet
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
    assert [row[:2] for row in table("out.csv")[1:]] == [["15%"] * 2, ["00501"] * 2, ["(1,234.50)"] * 2]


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
