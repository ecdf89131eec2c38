import pytest

from fabrica.batch.tables.number_format import formatted

ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'
PHONE = r"[<=9999999]###\-####;\(###\)\ ###\-####"


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (0.15, "0%", "15%"),
        (0.07255, "0.00%", "7.26%"),
        (15, '0"%"', "15%"),
        (501, "00000", "00501"),
        (5011234, "00000-0000", "00501-1234"),
        (4006381333931, "0", "4006381333931"),
        (1.005, "0.00", "1.01"),
        (2.5, "0", "3"),
        (999.995, "#,##0.00", "1,000.00"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.0#", ".5"),
        (12.5, ".00", "12.50"),
        (1234567, '0.0,,"M"', "1.2M"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (1234.5, r"#,##0.00\ [$€-407]", "1,234.50 €"),
        (-5, "0;[Red]0", "5"),
        (0, "0;-0;;@", ""),
        (-2.5, 'General" kg"', "-2.5 kg"),
        (7, '"a;b "0', "a;b 7"),
        (1234.5, ACCOUNTING, "$1,234.50"),
        (-1234.5, ACCOUNTING, "$(1,234.50)"),
        (0, ACCOUNTING, "$-"),
        (5550123, PHONE, "555-0123"),
        (2125550123, PHONE, "(212) 555-0123"),
    ],
)
def test_a_number_as_its_code_shows_it(number, code, text):
    assert formatted(float(number), code) == text


@pytest.mark.parametrize("code", ["", "General", "@", "0.00E+00", "# ?/?", "d-mmm", "[>9999]0;[<0]0"])
def test_any_other_code_leaves_the_number_plain(code):
    assert formatted(1234.5, code) == "1234.5"
