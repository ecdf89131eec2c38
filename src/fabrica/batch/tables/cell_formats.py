"""How a workbook shows its numbers, which Calamine does not tell. It is read from the XML, a row at a time."""

import posixpath
import zipfile
from collections.abc import Iterator
from itertools import repeat
from typing import IO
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


def xlsx_codes(archive: zipfile.ZipFile, sheet: str) -> Iterator[dict[int, str]]:
    """For each row from the first, its cells' format codes by column. Nothing, for another kind of workbook."""
    codes = _codes_by_style(archive)
    if not codes:
        return
    done = 0
    for _, row in iterparse(_open(archive, _sheet_path(archive, sheet))):
        if row.tag.rpartition("}")[2] == "row":
            number = int(row.get("r", done + 1))
            yield from repeat({}, number - done - 1)
            yield _row_codes(row, codes)
            done = number
            row.clear()


def ods_texts(archive: zipfile.ZipFile, sheet: str) -> Iterator[dict[int, str]]:
    """For each row from the first, the text that was saved with its numbers, by column."""
    if "content.xml" not in archive.namelist():
        return
    table = None
    for event, element in iterparse(archive.open("content.xml"), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            table = element.get(f"{_TABLE}name")
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            if table == sheet:
                yield from repeat(_row_texts(element), int(element.get(f"{_TABLE}number-rows-repeated", 1)))
            element.clear()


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


def _row_codes(row: Element, codes: dict[str, str]) -> dict[int, str]:
    found = {}
    column = -1
    for cell in row:
        column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
        if code := codes.get(cell.get("s", "0")):
            found[column] = code
    return found


def _column(reference: str) -> int:
    """0 for A1, and 26 for AA1."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _row_texts(row: Element) -> dict[int, str]:
    found: dict[int, str] = {}
    column = 0
    for cell in row:
        count = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        value = cell.get(f"{_OFFICE}value")
        paragraph = cell.find(f"{_TEXT}p")
        if value and paragraph is not None:
            for space in paragraph.iter(f"{_TEXT}s"):
                space.text = " "
            text = "".join(paragraph.itertext())
            if text != value:  # a library repeats the value there, as 7.0
                found |= dict.fromkeys(range(column, column + count), text)
        column += count
    return found
