"""Validation errors, worded for the model that has to correct them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_MAX_PROBLEMS = 10


def problems_in(error: "ValidationError") -> str:
    problems = error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the value'}: {each['msg']}" for each in problems)
