import random
from decimal import Decimal

import pytest

from fabrica.batch.evaluation.matching import matches
from fabrica.batch.tables.number_format import FormattedNumber


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (" Positive.\n", "positive"),
        ("STRASSE !", "Straße"),
        ("好。", "好"),
        ("cafe\u0301", "café"),
        ("?", "?"),
        ("very good", "Very\u00a0good"),
        ("12", "１２！"),
        ("7.0", "7"),
        ("7.", 7),
        (1234.5, "1,234.50"),
        ("$1,234.50", Decimal("1234.5")),
        ("−.5", "-0.50"),
        ("1e3", 1000),
        (0.3, 0.1 + 0.2),
        ("15 %", "15%"),
        (0.15, FormattedNumber("15%", 0.15, "0%")),
        (True, "Yes"),
        (False, 0),
        ("TRUE", True),
        (None, ""),
        (["Price", "delivery"], "price, Delivery"),
        ([1, 2], "[1.0, 2]"),
        ({"a": {"b": "X"}}, '{"a": {"b": "x"}}'),
    ],
)
def test_these_are_equal(answer, expected):
    assert matches(answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("not positive", "positive"),
        ("A-", "A"),
        ("C#", "C"),
        ("?", "!"),
        ("", "?"),
        ("-5", "5"),
        ("10²", "102"),
        (".5", "5"),
        ("1,5", "15"),
        ("0,500", "500"),
        ("$5", "€5"),
        ("5%", "$5"),
        ("12345678901234567890", "12345678901234567891"),
        ("1.5", "1.5000001"),
        (True, "false"),
        (["a", "b"], "b, a"),
        (["a"], "a, b"),
        ({"a": 1}, '{"a": 1, "b": 2}'),
        ({"a": 1}, "a"),
    ],
)
def test_these_differ(answer, expected):
    assert not matches(answer, expected)


def test_any_two_texts_compare_the_same_both_ways():
    rng = random.Random(4)
    for _ in range(5000):
        one, other = ("".join(rng.choices("0019٣.,e-−+$% A!", k=rng.randrange(6))) for _ in range(2))
        assert matches(one, other) == matches(other, one)
        assert matches(one, f" {one.upper()} ")
