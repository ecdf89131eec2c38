"""`fabrica sessions undo`."""

import asyncio
from collections.abc import Sequence

import click

from fabrica.cli.options import json_option
from fabrica.cli.output import fail, print_json
from fabrica.core.errors import InputError
from fabrica.sessions import Session
from fabrica.sessions.session import find
from fabrica.sessions.store import Store


@click.command("undo")
@click.argument("name")
@click.option(
    "--overwrite/--keep",
    default=None,
    help="Take back, or leave alone, the files that you have changed since.  [default: ask]",
)
@json_option
def undo(name: str, overwrite: bool | None, as_json: bool) -> None:
    """Take back the latest turn of `fabrica code` that changed files. Repeat it to go further back.

    \b
      fabrica sessions undo fix-tests
    """
    from fabrica.app.changes import undo_question, undo_summary
    from fabrica.cli.terminal.questions import ask_on_terminal, can_ask
    from fabrica.cli.terminal.render import show_notices
    from fabrica.coding.naming import some_of
    from fabrica.coding.undo.turns import undo_turn

    def confirm(paths: Sequence[str]) -> bool:
        if overwrite is not None:
            return overwrite
        if can_ask():
            return ask_on_terminal(*undo_question(paths))
        cause = f"{some_of(paths)} may hold changes that are not the agent's"
        raise InputError(f"Nothing was undone: {cause}. Add --overwrite or --keep.", code="undo_conflict")

    with Store() as store:
        find(store, name)
    undone = asyncio.run(undo_turn(Session(name), confirm))
    if as_json:
        status = "undo_failed" if undone.error else "success"
        print_json({"status": status, "error": undone.error, "restored": undone.files, "kept": undone.kept})
    else:
        show_notices([undo_summary(undone)])
    if undone.error:
        fail(undone.error)
