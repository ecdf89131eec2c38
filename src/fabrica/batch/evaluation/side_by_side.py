"""The sampled rows with every candidate's answer, as a table."""

from collections.abc import Sequence
from itertools import pairwise

from fabrica.batch.evaluation.matching import matches
from fabrica.batch.evaluation.report import Graded


def side_by_side(names: Sequence[str], graded: Sequence[Graded]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows. A note holds the error of a failed row, or the judge's reason."""
    header = ["id", "prompt", "expected"]
    for name in names:
        header += [name, f"{name} right", f"{name} note"]
    rows = []
    for case, grades in sorted(graded, key=_interest):
        row: list[object] = [case.id, case.row.prompt, _cell(case.expected)]
        for grade in grades:
            row += [_cell(grade.answer["output"]), grade.is_right, grade.answer["error"] or grade.reason]
        rows.append(row)
    return header, rows


def _cell(value: object) -> object:
    """An object with one field is shown as that field's value."""
    if isinstance(value, dict) and len(value) == 1:
        return next(iter(value.values()))
    return value


def _interest(graded: Graded) -> tuple[bool, bool, bool, int]:
    """First the rows that only some got right, then those that all got wrong. Among these, differing answers lead."""
    case, grades = graded
    marks = {grade.is_right for grade in grades}
    is_unanimous = all(matches(one.answer["output"], other.answer["output"]) for one, other in pairwise(grades))
    return len(marks) == 1, marks == {True}, is_unanimous, case.row.line
