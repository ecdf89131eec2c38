"""Every error code in the source has a cause and a fix on the troubleshooting page, and the page has no other."""

import json
import re

from tests.support import ROOT, code_blocks, run_examples

PAGE = "docs/reference/troubleshooting.md"
# `code="..."` in all its forms, and the records and calls that take a code by position.
SPELLINGS = (
    r'\b(?:error_)?code(?:: str)? ?= ?"(\w+)"',
    r'\b(?:Meaning|Outcome|SkillScriptExecutionResult)\(\s*"(\w+)"',
    r'_repairs\.ask\(.*, "(\w+)"\)',
)
NOT_FAILURES = {"success", "approved", "detached", "installed", "modified", "pending", "running", "skipped"}
RETIRED = {"undo_conflict"}


def source():
    return "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))


def documented():
    cells = re.findall(r"(?m)^\| (`.+?`) \| .+\. \| .+\. \|$", (ROOT / PAGE).read_text())
    return re.findall(r"\w+", " ".join(cells))


def test_every_code_has_a_cause_and_a_fix():
    text = source()
    released = json.loads((ROOT / "tests/released/dfe4df4/surface/error-codes.json").read_text())
    codes = {code for spelling in SPELLINGS for code in re.findall(spelling, text)}
    assert {"paused", "region_refused", "empty_response", "worker_lost"} <= codes
    assert codes.union(released) - NOT_FAILURES - RETIRED - set(documented()) == set()


def test_the_page_lists_only_real_codes_and_each_once():
    spelled = set(re.findall(r'"(\w+)"', source()))
    codes = documented()
    assert [code for code in codes if code not in spelled or codes.count(code) > 1] == []


def test_its_example_prints_what_it_shows(backend, capsys):
    run_examples(PAGE)
    assert [capsys.readouterr().out] == code_blocks(PAGE, "text")
