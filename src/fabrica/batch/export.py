"""From a batch's checkpoint to its output."""

from collections.abc import Sequence
from functools import partial

from fabrica.batch.checkpoint import Checkpoint
from fabrica.batch.tables.output import Output
from fabrica.batch.tables.results import Results
from fabrica.batch.tables.rows import Rows
from fabrica.core.errors import FabricaError

_WRITTEN = "output_digests"  # the fact by which an output that the user has edited is known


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
