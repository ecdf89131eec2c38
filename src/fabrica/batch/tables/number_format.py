"""A number as Excel's format code shows it: `0%`, `00000`, `"$"#,##0.00`. No I/O."""

import operator
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import Any, NamedTuple, Self

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|(?i:general)|.', re.DOTALL)
_UNSUPPORTED = re.compile(r"[A-Za-z/@]")  # scientific notation, fractions, dates and text
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+\.?\d*)]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_IDENTIFIER = re.compile(r"\D*0\d|.*\d-\d")
_DIGITS = ("0", "#", "?")


class FormattedNumber(str):
    """A cell's text as it is shown. It keeps the number, and the code if that is known, for an output to repeat."""

    number: float
    code: str

    def __new__(cls, text: str, number: float, code: str) -> Self:
        cell = super().__new__(cls, text)
        cell.number = number
        cell.code = code
        return cell

    @property
    def exact(self) -> str:
        """The value in full, for a file that has no formats. A code such as 00501 or 555-0100 stays as it is shown."""
        return str(self) if self.number.is_integer() and _IDENTIFIER.match(self) else plain(self.number)


class _Section(NamedTuple):
    """What a code has between two semicolons."""

    whole: list[str]  # the tokens before the decimal point
    fraction: list[str]  # the point, and those after it
    is_grouped: bool
    exponent: int  # 2 for a percentage, -3 for thousands
    condition: re.Match[str] | None


def decode_cell(cell: str | list[Any]) -> str:
    """In JSON, a formatted number is `[text, number, code]`."""
    return cell if isinstance(cell, str) else FormattedNumber(*cell)


def plain(number: float) -> str:
    """As a cell without a format shows it."""
    if number.is_integer() and abs(number) <= 2**53:
        return str(int(number))
    text = f"{number:.15g}"  # the digits that a spreadsheet shows: 0.1 + 0.2 is 0.3
    return f"{Decimal(text):f}" if 1e-10 < abs(number) < 1 else text


def is_supported(code: str) -> bool:
    return code.lower() != "general" and bool(_sections(code))


def formatted(number: float, code: str) -> str:
    """With a code that is not supported, the number is plain."""
    sections = _sections(code)
    section = _section_for(number, sections) if sections else None
    if section is None:
        return plain(number)
    sign = "-" if number < 0 and len(sections) == 1 else ""  # a second section has its own
    if "general" in map(str.lower, section.whole):
        texts = (plain(abs(number)) if token.lower() == "general" else _literal(token) for token in section.whole)
        return (sign + "".join(texts) + _fill_fraction(section, "")).strip()
    places = sum(token in _DIGITS for token in section.fraction)
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{Decimal(plain(abs(number))).scaleb(section.exponent):.{places}f}"
    whole, _, fraction = digits.partition(".")
    if not Decimal(digits):
        sign = ""
    return (sign + _fill_whole(section, whole) + _fill_fraction(section, fraction)).strip()


def _section_for(number: float, sections: list[_Section]) -> _Section | None:
    if not any(section.condition for section in sections):
        if number < 0 and len(sections) > 1:
            return sections[1]
        return sections[2] if number == 0 and len(sections) > 2 else sections[0]
    if number <= 0 or not sections[0].condition:  # here programs disagree on the section, or on the sign
        return None
    for section in sections:
        condition = section.condition
        if not condition or _COMPARISONS[condition[1]](number, float(condition[2])):
            return section
    return None


def _fill_whole(section: _Section, digits: str) -> str:
    """From the right. The first placeholder takes all the digits that are left."""
    placeholders = "".join(token for token in section.whole if token in _DIGITS)
    digits = digits.lstrip("0").zfill(len(placeholders.lstrip("#?")))
    if section.is_grouped:
        digits = re.sub(r"\B(?=(\d{3})+$)", ",", digits)
    remaining = len(placeholders)
    texts = []
    for token in reversed(section.whole):
        if token in _DIGITS:
            remaining -= 1
            texts.append(digits[-1:] if remaining else digits)
            digits = digits[:-1]
        else:
            texts.append(_literal(token))
    return "".join(reversed(texts))


def _fill_fraction(section: _Section, digits: str) -> str:
    placeholders = "".join(token for token in section.fraction if token in _DIGITS)
    remaining = iter(digits.rstrip("0").ljust(len(placeholders.rstrip("#?")), "0"))
    return "".join(next(remaining, "") if token in _DIGITS else _literal(token) for token in section.fraction)


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency and a locale: [$€-407]
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "*")):  # a colour or a condition; what fills the cell's width
        return ""
    if token.startswith("_"):  # a gap as wide as the next character
        return " "
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


@lru_cache(maxsize=1024)
def _sections(code: str) -> list[_Section]:
    """Those for numbers. There are none if the code is not supported."""
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    if "@" in parts[-1] or len(parts) == 4:  # the section for text
        parts.pop()
    if not code or any(_UNSUPPORTED.fullmatch(token) for part in parts for token in part):
        return []
    return list(map(_section, parts))


def _section(tokens: list[str]) -> _Section:
    """A comma between placeholders groups the digits. One after the last divides by 1,000."""
    kept: list[str] = []
    is_grouped = False
    exponent = 2 * ("%" in tokens)
    for at, token in enumerate(tokens):
        if token != "," or not kept or kept[-1] not in _DIGITS:
            kept.append(token)
        elif any(later in _DIGITS for later in tokens[at:]):
            is_grouped = True
        else:
            exponent -= 3
    point = kept.index(".") if "." in kept else len(kept)
    whole = kept[:point]
    fraction = kept[point:]
    if set(fraction) & set(_DIGITS) and not set(whole) & set(_DIGITS):  # .00 still shows the 12 of 12.50
        whole.append("#")
    condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    return _Section(whole, fraction, is_grouped, exponent, condition)
