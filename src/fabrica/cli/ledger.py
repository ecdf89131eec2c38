"""`fabrica usage --by`: the ledger's totals, as a table or as JSON."""

from collections.abc import Collection
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any

from fabrica.app.account import bar
from fabrica.app.wording import cached_share, counted, credits_text
from fabrica.cli.output import note, print_json, say, say_table
from fabrica.core.records import fields_of
from fabrica.core.usage import Usage
from fabrica.system import ledger
from fabrica.system.ledger import Total
from fabrica.system.settings import load_settings


def show_ledger(by: str, since: date | None, *, as_json: bool) -> None:
    groups = list(ledger.totals(ledger.ledger_file(), by, since).items())
    if by == "day":
        groups.sort(key=lambda group: str(group[0]))
    else:
        groups.sort(key=lambda group: (group[1].credits, group[1].input_tokens), reverse=True)
    whole = _sum([total for _, total in groups])

    if as_json:
        rows = [{by: key, **_as_data(total)} for key, total in groups]
        print_json({"by": by, "since": since, "rows": rows, "total": _as_data(whole)})
    elif groups:
        _show_table(by, groups, whole)
    else:
        say(f"No requests are recorded{f' since {since}' if since else ''}.")
    if not load_settings().ledger:
        note("The setting `ledger` is off, so new requests are not recorded.")


def credits_cell(credits: float | None) -> str:
    return "-" if credits is None else credits_text(credits).removesuffix(" credits")


def _sum(totals: Collection[Total]) -> Total:
    return Total(**{field.name: sum(getattr(total, field.name) for total in totals) for field in fields(Total)})


def _credits(total: Total) -> float | None:
    if total.requests and total.unrated_requests == total.requests:
        return None
    return round(total.credits, 6)


def _as_data(total: Total) -> dict[str, Any]:
    return {**fields_of(total), "credits": _credits(total)}


def _show_table(by: str, groups: list[tuple[str | None, Total]], whole: Total) -> None:
    """The bars compare credits, or tokens if no model had a rate."""
    sizes = [total.credits if whole.credits else total.input_tokens + total.output_tokens for _, total in groups]
    largest = max(sizes) or 1
    rows = [[by.capitalize(), "Credits", "Requests", "Input", "Cached", "Output", ""]]
    for (key, total), size in zip(groups, sizes, strict=True):
        rows.append([_label(by, key), *_figures(total), bar(size / largest)])
    rows.append(["Total", *_figures(whole), ""])
    say_table(rows, right_aligned=range(1, 6))

    say("\nCredits are an estimate from each model's rate. Input and output are tokens.")
    if whole.unrated_requests:
        requests = counted(whole.unrated_requests, "request")
        say(f"Credits leave out {requests} to a model with no rate. The setting `rates` gives it one.")


def _label(by: str, key: str | None) -> str:
    if not isinstance(key, str):
        return f"(no {by})"
    if by == "project" and Path(key).is_relative_to(Path.home()):
        return str("~" / Path(key).relative_to(Path.home()))
    return key


def _figures(total: Total) -> list[str]:
    return [
        credits_cell(_credits(total)),
        f"{total.requests:,}",
        f"{total.input_tokens:,}",
        cached_share(Usage(total.input_tokens, cached_tokens=total.cached_tokens)),
        f"{total.output_tokens:,}",
    ]
