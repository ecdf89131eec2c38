"""Python 3.11.2, which Debian 12 ships, mis-matches a possessive quantifier on a group. An atomic group works."""

import re

from tests.support import ROOT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_no_pattern_has_a_possessive_quantifier_on_a_group():
    assert all(map(POSSESSIVE_GROUP.search, ["(?:a|b)++", "(a)*+", "(a){{2,9}}+"]))
    sources = list((ROOT / "src").rglob("*.py"))
    assert sources
    assert [file.name for file in sources if POSSESSIVE_GROUP.search(file.read_text())] == []
