from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

from fabrica import Agent, InputError
from fabrica.batch import run_batch, run_batch_sync
from fabrica.batch.tables import frames
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support.batches import prompt_of


def echo():
    return Agent(model=ScriptedModel(then=prompt_of))


def outputs(report):
    return [row.output for row in report.rows()]


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, pa.Table.to_pandas])
def test_a_float32_reads_as_it_was_typed(convert):
    frame = convert(pa.table({"x": pa.array([0.1, None, 16777216], pa.float32())}))
    report = run_batch_sync(echo(), frame, prompt="<{x}>", skip_empty=True)
    assert outputs(report) == ["<0.1>", None, "<16777216.0>"]


@pytest.mark.parametrize(
    "index", [pd.Index([9, 2, 9], name="key"), pd.MultiIndex.from_tuples([("b", 1), ("a", 2), ("a", 1)])]
)
def test_a_pandas_frame_comes_back_with_its_index_and_its_types(index):
    columns = {"text": ["a", "b", None], "status": pd.Categorical(["x", "y", "x"]), 0: [1.5, 2, 3]}
    frame = pd.DataFrame(columns, index=index)
    before = frame.copy()
    report = run_batch_sync(echo(), frame, prompt="<{text}>", skip_empty=True)
    pd.testing.assert_frame_equal(frame, before)
    frame.iloc[0, 0] = "changed later"
    result = report.to_frame()
    pd.testing.assert_frame_equal(result.iloc[:, :3], before, check_column_type=False)
    assert list(result.columns[3:]) == ["answer", "status_2", "error"]
    assert result["answer"].fillna("none").tolist() == ["<a>", "<b>", "none"]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("make", "kind"),
    [(pl.DataFrame, pl.DataFrame), (pl.LazyFrame, pl.DataFrame), (pa.table, pa.Table), (pd.DataFrame, pd.DataFrame)],
)
async def test_each_field_is_a_column_of_one_type(make, kind):
    answers = [
        {"n": 1, "xs": [1], "ok": True, "any": 1, "who": {"a": 1}},
        {"n": 2.5, "xs": [0.5], "ok": False, "any": "two", "who": {"a": 2}},
    ]
    types = {
        "n": {"type": "number"},
        "xs": {"type": "array", "items": {"type": "number"}},
        "ok": {"type": "boolean"},
        "any": {"type": ["integer", "string"]},
        "who": {"type": "object", "properties": {"a": {"type": "integer"}}},
    }
    model = ScriptedModel(*map(Reply.json, answers), Fault.http(400, {"detail": "No."}))
    agent = Agent(model=model, output_type={"type": "object", "properties": types, "required": list(types)})
    report = await run_batch(agent, make({"prompt": ["a", "b", "c"]}), concurrency=1)
    assert type(report.to_frame()) is kind
    assert report.to_frame("polars").drop("error").rows() == [
        ("a", 1.0, [1.0], True, "1", '{"a": 1}', "success"),
        ("b", 2.5, [0.5], False, "two", '{"a": 2}', "success"),
        ("c", None, None, None, None, None, "request_rejected"),
    ]


async def test_the_values_of_pandas_and_numpy_read_as_their_text():
    texts = [
        *((empty, "") for empty in (pd.NaT, pd.NA, np.nan, np.float32("nan"), np.datetime64("NaT", "s"))),
        (Decimal("1.50"), "1.50"),
        (np.int64(7), "7"),
        (np.float32(0.1), "0.1"),
        (np.bool_(True), "true"),
        (np.array([1, 2]), "[1, 2]"),
        (np.datetime64("2026-03-04"), "2026-03-04"),
        (pd.Timestamp("2026-03-04 17:05"), "2026-03-04 17:05:00"),
    ]
    rows = [{"id": np.int64(number), "a": "<", "b": value} for number, (value, _) in enumerate(texts)]
    report = await run_batch(echo(), rows, prompt="{a}{b}>")
    assert outputs(report) == [f"<{text}>" for _, text in texts]
    assert report.to_frame()["b"].tolist() == [text for _, text in texts]


async def test_rows_that_were_not_kept_are_named_by_their_ids():
    frame = (await run_batch(echo(), ["a", "b"], "out.jsonl")).to_frame("polars")
    assert frame.rows() == [(1, "a", "success", None), (2, "b", "success", None)]
    assert frame.schema["error"] == pl.String


def test_parquet_goes_in_and_out_with_its_types(backend, cli):
    frame = pl.DataFrame({"price": [Decimal("1.50"), None], "day": [date(2026, 3, 4)] * 2, "tags": [["a"], []]})
    frame.write_parquet("in.parquet")
    backend.script(then=prompt_of)
    assert cli("batch", "in.parquet", "-p", "{price} {day} {tags}", "-o", "out.parquet").exit_code == 0
    result = pl.read_parquet("out.parquet")
    assert result.select(frame.columns).equals(frame)
    assert result["answer"].to_list() == ['1.50 2026-03-04 ["a"]', " 2026-03-04 []"]


async def test_parquet_from_pandas_and_from_text():
    await run_batch(echo(), pd.DataFrame({"prompt": ["a", "b"]}, index=[7, 3]), "a.parquet")
    assert pd.read_parquet("a.parquet")["answer"].to_dict() == {7: "a", 3: "b"}
    Path("in.csv").write_text("prompt,x,x\na,007,\n")
    await run_batch(echo(), "in.csv", "b.parquet")
    assert pq.read_table("b.parquet").to_pylist() == [
        {"prompt": "a", "x": "007", "x_2": "", "answer": "a", "status": "success", "error": None}
    ]


async def test_a_workbook_from_polars_keeps_its_values_in_csv():
    pl.DataFrame({"order": [10234], "total": [1234.56789]}).write_excel("in.xlsx")
    await run_batch(echo(), "in.xlsx", "out.csv", prompt="{order}")
    assert pl.read_csv("out.csv").row(0)[:2] == (10234, 1234.56789)


async def test_what_cannot_be_read_or_saved_is_refused_before_any_row_runs(monkeypatch):
    agent = Agent(model=ScriptedModel())
    with pytest.raises(InputError, match="unique"):
        await run_batch(agent, pd.DataFrame([["a", "b"]], columns=["prompt", "prompt"]))
    with pytest.raises(InputError, match="Parquet cannot hold"):
        await run_batch(agent, pd.DataFrame({"prompt": ["a", "b"], "mixed": [1, "x"]}), "out.parquet")
    pq.write_table(pa.table({"prompt": ["a"] * 100}), "in.parquet")
    Path("cut.parquet").write_bytes(Path("in.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match="is a damaged"):
        await run_batch(agent, "cut.parquet")
    monkeypatch.setattr(frames, "MAX_PARQUET_CELLS", 99)
    with pytest.raises(InputError, match="unpacks to over"):
        await run_batch(agent, "in.parquet")


async def test_the_old_excel_format_shows_its_numbers_and_merges_too():
    book = xlwt.Workbook()
    book.add_sheet("Empty")
    sheet = book.add_sheet("Data")
    sheet.write(1, 1, "region")
    sheet.write(1, 2, "value")
    sheet.write_merge(2, 4, 1, 1, "North")
    for row, (value, code) in enumerate([(0.15, "0%"), (501, "00000"), (2.5, "General")], 2):
        sheet.write(row, 2, value, xlwt.easyxf(num_format_str=code))
    book.save("in.xls")
    report = await run_batch(echo(), "in.xls", prompt="{region} {value}")
    assert outputs(report) == ["North 15%", "North 00501", "North 2.5"]
