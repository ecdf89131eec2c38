"""One agent over many inputs, in this process or on Temporal."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.batch.api import BatchOptions, run_batch, run_batch_sync, serve_batches
    from fabrica.batch.report import BatchReport, RowResult
    from fabrica.batch.temporal.server import Temporal
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.batch.api": "BatchOptions run_batch run_batch_sync serve_batches",
            "fabrica.batch.report": "BatchReport RowResult",
            "fabrica.batch.temporal.server": "Temporal",
        },
    )

__all__ = ["BatchOptions", "BatchReport", "RowResult", "Temporal", "run_batch", "run_batch_sync", "serve_batches"]
