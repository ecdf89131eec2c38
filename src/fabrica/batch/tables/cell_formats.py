"""What Calamine does not tell of a workbook, such as how it shows its numbers. It is read from the XML, by rows."""

import posixpath
import re
import sys
import zipfile
from collections.abc import Iterator
from itertools import repeat
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, iterparse, parse

from fabrica.batch.tables.number_format import is_supported

# A workbook may name these by number alone. Excel spells out those with a currency; libraries mean the dollar.
_BUILT_IN = {
    "1": "0",
    "2": "0.00",
    "3": "#,##0",
    "4": "#,##0.00",
    "5": "$#,##0_);($#,##0)",
    "6": "$#,##0_);[Red]($#,##0)",
    "7": "$#,##0.00_);($#,##0.00)",
    "8": "$#,##0.00_);[Red]($#,##0.00)",
    "9": "0%",
    "10": "0.00%",
    "37": "#,##0_);(#,##0)",
    "38": "#,##0_);[Red](#,##0)",
    "39": "#,##0.00_);(#,##0.00)",
    "40": "#,##0.00_);[Red](#,##0.00)",
    "41": "* #,##0_);* (#,##0);* -_)",
    "42": "$* #,##0_);$* (#,##0);$* -_)",
    "43": "* #,##0.00_);* (#,##0.00);* -??_)",
    "44": "$* #,##0.00_);$* (#,##0.00);$* -??_)",
}
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")
_XLSXWRITER = {"calcId": "124519", "fullCalcOnLoad": "1"}  # which saves 0 as the value of every formula


class Layout(NamedTuple):
    formulas: dict[int, dict[int, str]]  # those with no saved value, by row number and column
    merges: list[tuple[tuple[int, int], tuple[int, int]]]  # of OpenDocument only, in Calamine's form


def layout_of(archive: zipfile.ZipFile, sheet: str) -> Layout:
    if "content.xml" in archive.namelist():
        return _ods_layout(archive, sheet)
    return Layout(_xlsx_formulas(archive, sheet), [])


def xlsx_codes(archive: zipfile.ZipFile, sheet: str) -> Iterator[dict[int, str]]:
    """For each row from the first, its cells' format codes by column. Nothing, for another kind of workbook."""
    codes = _codes_by_style(archive)
    if not codes:
        return
    done = 0
    for number, row in _xlsx_rows(archive, sheet):
        yield from repeat({}, number - done - 1)
        yield {column: code for column, cell in _xlsx_cells(row) if (code := codes.get(cell.get("s", "0")))}
        done = number


def xls_codes(data: bytes, sheet: str) -> Iterator[dict[int, str]]:
    """The same for the old binary format."""
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=sys.stderr
        )
        rows = book.sheet_by_name(sheet).get_rows()
    except Exception:  # it is stricter than Calamine, whose values stand without their formats
        return
    known = {key: _BUILT_IN.get(str(key), "") for key in book.format_map}
    known |= {each.format_key: each.format_str for each in book.format_list}
    codes = [known.get(style.format_key, "") for style in book.xf_list]
    for row in rows:
        numbers = ((column, cell) for column, cell in enumerate(row) if cell.ctype == xlrd.XL_CELL_NUMBER)
        yield {column: codes[cell.xf_index] for column, cell in numbers if is_supported(codes[cell.xf_index])}


def ods_texts(archive: zipfile.ZipFile, sheet: str) -> Iterator[dict[int, str]]:
    """For each row from the first, the text that was saved with its numbers, by column."""
    if "content.xml" in archive.namelist():
        for numbers, row in _ods_rows(archive, sheet):
            yield from repeat(_row_texts(row), len(numbers))


def _xlsx_formulas(archive: zipfile.ZipFile, sheet: str) -> dict[int, dict[int, str]]:
    if not _may_have_formulas(archive, sheet):
        return {}
    settings = parse(_open(archive, "xl/workbook.xml")).find("{*}calcPr")
    unsaved = ("", "0") if settings is not None and settings.attrib == _XLSXWRITER else ("",)
    formulas: dict[int, dict[int, str]] = {}
    for number, row in _xlsx_rows(archive, sheet):
        for column, cell in _xlsx_cells(row):
            formula = cell.findtext("{*}f")
            value = cell.findtext("{*}v")
            is_text = value is not None and cell.get("t") == "str"  # a formula may well give an empty one
            if formula is not None and (value or "") in unsaved and not is_text and cell.find("{*}is") is None:
                formulas.setdefault(number, {})[column] = f"={formula}"
    return formulas


def _may_have_formulas(archive: zipfile.ZipFile, sheet: str) -> bool:
    """Searching the bytes is far quicker than parsing them."""
    try:
        file = _open(archive, _sheet_path(archive, sheet))
    except KeyError:  # the binary .xlsb
        return False
    window = b""
    while chunk := file.read(2**20):
        window = window[-2:] + chunk
        if _FORMULA_TAG.search(window):
            return True
    return False


def _ods_layout(archive: zipfile.ZipFile, sheet: str) -> Layout:
    layout = Layout({}, [])
    for numbers, row in _ods_rows(archive, sheet):
        for columns, cell in _ods_cells(row):
            formula = cell.get(f"{_TABLE}formula")
            if formula and not cell.get(f"{_OFFICE}value-type") and not len(cell):
                for number in numbers:
                    layout.formulas.setdefault(number, {}).update(dict.fromkeys(columns, formula.removeprefix("of:")))
            height = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
            width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
            if height * width > 1 and len(cell):
                layout.merges.extend(
                    ((number - 1, columns[0]), (number + height - 2, columns[0] + width - 1)) for number in numbers
                )
    return layout


def _xlsx_rows(archive: zipfile.ZipFile, sheet: str) -> Iterator[tuple[int, Element]]:
    number = 0
    for _, row in iterparse(_open(archive, _sheet_path(archive, sheet))):
        if row.tag.rpartition("}")[2] == "row":
            number = int(row.get("r", number + 1))
            yield number, row
            row.clear()


def _xlsx_cells(row: Element) -> Iterator[tuple[int, Element]]:
    column = -1
    for cell in row:
        column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
        yield column, cell


def _ods_rows(archive: zipfile.ZipFile, sheet: str) -> Iterator[tuple[range, Element]]:
    """Each row with its numbers, since one element stands for all its repeats."""
    table = None
    numbers = range(1)
    for event, element in iterparse(archive.open("content.xml"), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            table = element.get(f"{_TABLE}name")
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            if table == sheet:
                numbers = range(numbers.stop, numbers.stop + int(element.get(f"{_TABLE}number-rows-repeated", 1)))
                yield numbers, element
            element.clear()


def _ods_cells(row: Element) -> Iterator[tuple[range, Element]]:
    columns = range(0)
    for cell in row:
        columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
        yield columns, cell


def _codes_by_style(archive: zipfile.ZipFile) -> dict[str, str]:
    try:
        styles = parse(_open(archive, "xl/styles.xml"))
    except KeyError:
        return {}
    own = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    known = _BUILT_IN | own
    codes = (known.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(style): code for style, code in enumerate(codes) if is_supported(code)}


def _sheet_path(archive: zipfile.ZipFile, name: str) -> str:
    sheets = parse(_open(archive, "xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
    [id] = [value for key, value in attributes.items() if key.endswith("}id")]
    links = parse(_open(archive, "xl/_rels/workbook.xml.rels")).getroot()
    target = {link.get("Id"): link.attrib["Target"] for link in links}[id]
    return posixpath.join("xl", target).lstrip("/")


def _open(archive: zipfile.ZipFile, path: str) -> IO[bytes]:
    """Programs differ in the case of these names, and in their slashes."""
    names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    return archive.open(names[path.lower()])


def _column(reference: str) -> int:
    """0 for A1, and 26 for AA1."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _row_texts(row: Element) -> dict[int, str]:
    found: dict[int, str] = {}
    for columns, cell in _ods_cells(row):
        value = cell.get(f"{_OFFICE}value")
        paragraph = cell.find(f"{_TEXT}p")
        if value and paragraph is not None:
            for space in paragraph.iter(f"{_TEXT}s"):
                space.text = " "
            text = "".join(paragraph.itertext()).strip()  # formats pad a number to align it
            if text != value:  # a library repeats the value there, as 7.0
                found |= dict.fromkeys(columns, text)
    return found
