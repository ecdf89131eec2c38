"""From a batch's checkpoint to its output, and the checkpoint of a batch that has no output."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count

from fabrica.batch.checkpoint import Checkpoint, digest, one_line, open_checkpoint
from fabrica.batch.tables.output import Output
from fabrica.batch.tables.results import Results
from fabrica.batch.tables.rows import Rows
from fabrica.core.errors import FabricaError
from fabrica.system import paths

_WRITTEN = "output_digests"  # the fact by which an output that the user has edited is known
_KEEP_SECONDS = 30 * 24 * 3600


class Export:
    """`fields` are those of the answer's schema, if that is known."""

    def __init__(self, checkpoint: Checkpoint, rows: Rows, output: Output | None, fields: Sequence[str]) -> None:
        self._checkpoint = checkpoint
        self._rows = rows
        self._output = output
        self._fields = fields

    async def write(self) -> Results:
        """Bring the output up to date, if there is one, and return the results that it holds. Rows go on meanwhile."""
        checkpoint = self._checkpoint
        results = Results([name for name, _ in checkpoint.columns], self._fields)
        try:
            await results.extend(checkpoint.results())
            if self._output:
                ours = checkpoint.fact(_WRITTEN) or ()
                await self._output.write(results, self._rows.frame, ours, partial(checkpoint.set_fact, _WRITTEN))
        except OSError as error:
            name = self._output.name if self._output else "the results"
            raise FabricaError(
                f"Cannot write {name}: {error.strerror}. The finished rows are safe in {checkpoint.path.name}. Check "
                "the folder, its free space and that of TMPDIR, and run the same command to resume.",
                code="output_error",
            ) from None
        return results


@contextmanager
def open_unnamed_checkpoint(job: object) -> Iterator[Checkpoint]:
    """A checkpoint in the cache, so that the same `job` resumes after an interruption although it names no file."""
    folder = paths.cache_dir() / "batches"
    with suppress(OSError):  # SQLite will say what is wrong
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for file in folder.iterdir():
            if file.stat().st_mtime < time.time() - _KEEP_SECONDS:
                file.unlink()
    with ExitStack() as stack:
        for twin in count():  # equal batches that run at once have one each
            try:
                checkpoint = stack.enter_context(open_checkpoint(folder / digest(str(twin), one_line(job))))
                break
            except FabricaError as error:
                if error.code != "batch_busy":
                    raise
        yield checkpoint
