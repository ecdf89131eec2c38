"""Checkpoints for work that names no output. They hold paid answers, so they are kept with the user's data."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from fabrica.batch.checkpoint import SUBMISSION, Checkpoint, checkpoint_path, digest, one_line, open_checkpoint
from fabrica.batch.tables.rows import Rows
from fabrica.core.errors import FabricaError
from fabrica.system import paths


def job_path(kind: str, job: object) -> Path:
    """What stands in for the output's path. It is the same for the same `job`, which therefore resumes."""
    return paths.data_dir() / kind / digest("", one_line(job))


def evaluation_path(rows: Rows) -> Path:
    return job_path("evaluations", rows.fingerprint())


@contextmanager
def open_unnamed_checkpoint(path: Path) -> Iterator[Checkpoint]:
    with suppress(OSError):  # SQLite will say what is wrong
        paths.data_dir().mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
    with ExitStack() as stack:
        for twin in count():  # equal jobs that run at once have one each
            try:
                checkpoint = stack.enter_context(open_checkpoint(path.with_suffix(f".{twin}" if twin else "")))
                break
            except FabricaError as error:
                if error.code != "batch_busy":
                    raise
        yield checkpoint


def prune_checkpoints(older_than_days: int) -> int:
    """Remove those that were last written so long ago, unless they are open or on Temporal. Return the bytes freed."""
    freed = 0
    for path in [*paths.data_dir().glob("evaluations/*.checkpoint"), *paths.data_dir().glob("batches/*.checkpoint")]:
        with suppress(FabricaError, FileNotFoundError):
            files = [file.stat() for file in path.parent.glob(f"{path.name}*")]  # with SQLite's log
            if not files or any(time.time() - file.st_mtime < older_than_days * 86400 for file in files):
                continue
            with open_checkpoint(path.with_suffix("")) as checkpoint:
                if not checkpoint.fact(SUBMISSION):
                    checkpoint.is_loaded = False  # so it is removed as it is closed
                    freed += sum(file.st_size for file in files)
    return freed


def was_evaluated(rows: Rows) -> bool:
    """Whether there is an evaluation of this input and prompt. Values that can be read only once are not looked up."""
    return not rows.is_stream and checkpoint_path(evaluation_path(rows)).exists()


def adopt_evaluated(checkpoint: Checkpoint, rows: Rows, scope: str) -> None:
    """Reuse the answers that the batch's agent gave in that evaluation, unless it is still running or is damaged."""
    with suppress(FabricaError), open_checkpoint(evaluation_path(rows)) as evaluation:
        if adopted := checkpoint.adopt(evaluation, scope):
            message = "%s of the answers are reused from an evaluation of this input. To ask again, add --restart."
            logging.getLogger("fabrica").warning(message, f"{adopted:,}")
