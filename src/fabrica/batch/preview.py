"""A dry run: the checks of a batch, and its first prompts, with no model and no file written."""

import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fabrica.batch.batch import RunOptions
from fabrica.batch.checkpoint import Checkpoint, Pending
from fabrica.batch.intake import Intake
from fabrica.batch.tables.rows import Rows


class Preview(NamedTuple):
    first: list[Pending]
    total: int
    skipped: int


async def preview(rows: Rows, count: int, options: RunOptions) -> Preview:
    with closing(sqlite3.connect("", isolation_level=None)) as database:  # nameless, and gone when it is closed
        checkpoint = Checkpoint(database, Path())
        await Intake(checkpoint, rows).load()
        if options.sample:
            checkpoint.keep_sample(options.sample, options.seed)
        total, _, _, skipped = checkpoint.counts()
        return Preview(list(islice(checkpoint.pending(), count)), total, skipped)
