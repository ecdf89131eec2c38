"""What a tool's result says to a program, beside its text for the model. The model never sees it."""

from dataclasses import dataclass
from typing import Literal

from fabrica.core.records import Record


@dataclass(frozen=True)
class CommandDetails(Record):
    """How a command ended. `exit_code` is None if it was stopped, or still runs.

    `output` is what it printed, masked. `command_id` is set while it goes on in the background.
    """

    exit_code: int | None
    timed_out: bool = False
    type: Literal["command"] = "command"
    output: str = ""
    command_id: int | None = None


@dataclass(frozen=True)
class EditDetails(Record):
    """The files that a call changed, and the change as a unified diff, with secrets masked."""

    paths: tuple[str, ...]
    diff: str
    type: Literal["edit"] = "edit"


Details = CommandDetails | EditDetails
