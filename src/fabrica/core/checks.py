"""One finding of a `doctor` command."""

from dataclasses import dataclass
from typing import Literal

from fabrica.core.records import Record


@dataclass(frozen=True)
class Check(Record):
    name: str
    level: Literal["ok", "warning", "problem"]  # only a problem makes the command fail
    detail: str

    def __str__(self) -> str:
        return f"{self.level:<8} {self.name:<14} {self.detail}"
