import io
import re
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from fabrica import InputError
from fabrica.batch.tables import workbook
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Template
from tests.support.batches import write_formatted, write_workbook

TABLE = [["id", "prompt"], [1, "one"], [2, "two\nlines"]]
EXPECTED = [("1", "one"), ("2", "two\nlines")]


def read(name="in.xlsx", prompt=None, **options):
    return [(row.id, row.prompt) for row in Rows(name, Template(prompt), **options)]


def open_document(cells):
    """The bytes of a sheet, from the XML of each row's cells."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in cells)
    body = f'<office:spreadsheet><table:table table:name="Data">{rows}</table:table></office:spreadsheet>'
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        content = f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>"
        archive.writestr("content.xml", content)
    return data.getvalue()


def test_values_read_as_a_person_sees_them():
    shown = [
        (7.0, "7"),
        (0, "0"),
        (-2.5, "-2.5"),
        (0.1 + 0.2, "0.3"),
        (0.00001, "0.00001"),
        (4006381333931, "4006381333931"),
        ("007", "007"),
        (False, "FALSE"),
        (date(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4, 17, 5, 9), "2026-03-04 17:05:09"),
        (time(9, 30), "09:30:00"),
        (timedelta(hours=26, minutes=5), "26:05:00"),
    ]
    write_workbook("in.xlsx", Data=[["prompt"], *([value] for value, _ in shown)])
    assert [prompt for _, prompt in read()] == [text for _, text in shown]


def test_a_cell_is_read_through_its_own_format():
    cells = [(0.15, "0%"), (None, "0%"), (0.15, "General"), (501, "00000"), ("501", "00000"), (True, "0.00")]
    write_formatted("in.xlsx", [*cells, (date(2026, 3, 4), "mm-dd-yy")], column=28)
    assert [prompt for _, prompt in read()] == ["15%", "0.15", "00501", "501", "TRUE", "2026-03-04"]


def test_formats_stay_with_their_cells_on_a_later_sheet_with_gaps():
    book = openpyxl.Workbook()
    book.active["B5"].number_format = "0.00"
    sheet = book.create_sheet("R&D")
    for cell, value in {"B3": "a", "D3": "b", "B5": 1, "D5": 2, "B9": 3, "D9": 4}.items():
        sheet[cell] = value
    sheet["A1"].number_format = sheet["D5"].number_format = sheet["B9"].number_format = "000"
    book.save("in.xlsx")
    assert read(prompt="{a} {b}") == [(None, "1 002"), (None, "003 4")]


def test_formats_in_a_workbook_whose_cells_have_no_addresses():
    write_formatted("usual.xlsx", [(1, "General"), (0.15, "0%")])
    with zipfile.ZipFile("usual.xlsx") as usual, zipfile.ZipFile("in.xlsx", "w") as terse:
        for name in usual.namelist():
            terse.writestr(name.replace("styles", "Styles"), re.sub(rb' r="\w+"', b"", usual.read(name)))
    assert read() == [(None, "1"), (None, "15%")]


def test_a_title_a_margin_empty_rows_and_a_note_beside_the_table(caplog):
    rows = [[], [None, "Questions"], [], [None, " ID ", "Prompt"], [None, 1, " one ", None, "note"], [None, " "]]
    write_workbook("in.xlsx", Data=[*rows, [None, 2, "two\nlines"]])
    assert read() == EXPECTED
    assert "Row 4 is taken as the header" in caplog.text
    write_workbook("in.xlsx", Data=[*rows, [None, 2]])
    with pytest.raises(InputError, match=r"in\.xlsx, row 7: `prompt` is empty"):
        read()


def test_choosing_the_sheet(caplog):
    write_workbook("in.xlsx", Empty=[], Old=[["prompt"], ["old"]], Notes=[["Read me"]], Data=TABLE)
    book = openpyxl.load_workbook("in.xlsx")
    book["Old"].sheet_state = "hidden"
    book.save("in.xlsx")
    assert read() == EXPECTED
    assert "Only the sheet Data is read" in caplog.text
    assert read(sheet="old") == [(None, "old")]
    with pytest.raises(InputError, match=r"no sheet 'Dta'.*Empty, Old, Notes, Data"):
        read(sheet="Dta")
    with pytest.raises(InputError, match=r"no column `text` \(found: id, prompt\)"):
        read(prompt="{id} {text}")


def test_an_open_document_sheet_on_standard_input(monkeypatch):
    cells = [
        '<table:table-cell office:value-type="string"><text:p>prompt</text:p></table:table-cell>',
        '<table:table-cell office:value-type="float" office:value="7"/>',
        '<table:table-cell office:value-type="float" office:value="8.0"><text:p>8.0</text:p></table:table-cell>',
        '<table:table-cell office:value-type="percentage" office:value="0.15"><text:p>15%</text:p></table:table-cell>',
        '<table:table-cell office:value-type="date" office:date-value="2026-03-04"/>',
    ]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(open_document(cells))))
    assert read("-") == [(None, "7"), (None, "8"), (None, "15%"), (None, "2026-03-04")]


def test_a_workbook_past_the_limits_is_refused_unread(monkeypatch):
    write_workbook("in.xlsx", Data=TABLE)
    with zipfile.ZipFile("in.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.xml", b" " * 3 * 2**20)
    monkeypatch.delattr(workbook, "subprocess")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 2 * 2**20)
    with pytest.raises(InputError, match="unpacks to 3 MiB, over the limit of 2 MiB"):
        read()
    monkeypatch.setattr(workbook, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="is over the limit"):
        read()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
@pytest.mark.parametrize(("cell", "message"), [("XFD1048576", "too large"), ("Z1048576", "256 MiB of memory")])
def test_a_value_in_a_far_cell_is_a_message_and_no_crash(monkeypatch, cell, message):
    monkeypatch.setattr(workbook, "MAX_MEMORY_BYTES", 256 * 2**20)
    book = openpyxl.Workbook()
    book.active["A1"] = "prompt"
    book.active[cell] = "stray"
    book.save("in.xlsx")
    with pytest.raises(InputError, match=f"{message}.*stray cell"):
        read()


def test_a_damaged_workbook_is_named():
    write_workbook("whole.xlsx", Data=TABLE)
    Path("in.xlsx").write_bytes(Path("whole.xlsx").read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged"):
        read()


def write_merged(rows, *ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save("in.xlsx")


def prompts(prompt, name="in.xlsx"):
    return [text for _, text in read(name, prompt)]


def test_a_merged_cell_belongs_to_each_row_and_column_that_it_covers():
    rows = [["Sales"], ["Region", "A", "B"], ["North", 1, 2], [None, "n/a"], [None, 3, 4], ["South", 5, 6]]
    write_merged([[None, *row] for row in rows], "B1:D1", "B3:B4", "C4:D4", "B6:B7", "C6:C7", "D6:D7")
    assert prompts("{region} {a} {b}") == ["North 1 2", "North n/a n/a", " 3 4", "South 5 6"]


def test_a_heading_across_the_table_and_a_tall_note_beside_it_change_no_row():
    write_merged([["a", "b", None, "Note"], [1, 2], ["Later"], [3, 4]], "D1:D4", "A3:B3")
    assert prompts("{a}/{b}") == ["1/2", "Later/", "3/4"]


@pytest.mark.parametrize(
    ("prompt", "expected"), [("{id}: {text}", "7: High"), ("{id}", "7"), ("{topic}", "Price"), ("{date}", "May")]
)
def test_a_header_of_two_rows(prompt, expected, caplog):
    rows = [["ID", "Feedback", None, "Date"], [None, "Topic", "Text"], [7, "Price", "High", "May"]]
    write_merged(rows, "A1:A2", "B1:C1", "D1:D2")
    [row] = Rows("in.xlsx", Template(prompt))
    assert (row.id, row.prompt, [name for name, _ in row.cells]) == ("7", expected, ["ID", "Topic", "Text", "Date"])
    assert not caplog.text


def test_a_header_of_three_rows_whose_names_repeat():
    head = [["ID", "2026"], [None, "Q1", None, "Q2"], [None, "Score", "Text", "Score", "Text"]]
    write_merged([*head, [7, 1, "a", 2, "b"]], "A1:A3", "B1:E1", "B2:C2", "D2:E2")
    assert prompts("{id} {q1 score} {q2 text}") == ["7 1 b"]
    assert prompts("{id}") == ["7"]


@pytest.mark.parametrize("writer", ["openpyxl", "xlsxwriter"])
def test_a_formula_with_no_saved_value_is_refused_if_the_prompt_needs_it(writer):
    rows = [["a", "b"], [1, "=A2*2"], ["=A2+1"]]
    if writer == "openpyxl":
        write_workbook("in.xlsx", Data=rows)
    else:
        with xlsxwriter.Workbook("in.xlsx") as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    with pytest.raises(InputError, match=r"row 2: cell B2 \(`b`\) is a formula with no saved value. Recalculate"):
        read(prompt="{a} {b}", skip_empty=True)
    unneeded = iter(Rows("in.xlsx", Template("{a}")))
    assert next(unneeded).cells == [("a", "1"), ("b", "=A2*2")]
    with pytest.raises(InputError, match="cell A3"):
        next(unneeded)


def test_a_formula_gives_its_saved_value_even_if_that_is_zero_or_empty():
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.calc_on_load = False  # as in a workbook that Excel has saved
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_formula(1, 0, "=1-1", value=0)
        sheet.write_formula(1, 1, '=""', value=" ")
    assert prompts("<{a}{b}>") == ["<0>"]


def test_merged_cells_and_formulas_of_an_open_document_sheet():
    def cell(text, extra=""):
        return f'<table:table-cell office:value-type="string" {extra}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        cell("a") + cell("b") + cell("c"),
        cell("North", 'table:number-rows-spanned="2"') + cell("1"),
        "<table:covered-table-cell/>" + cell("2") + '<table:table-cell table:formula="of:=1+1"/>',
    ]
    Path("in.ods").write_bytes(open_document(rows))
    assert prompts("{a} {b}", "in.ods") == ["North 1", "North 2"]
    with pytest.raises(InputError, match="cell C3"):
        prompts("{a} {c}", "in.ods")
