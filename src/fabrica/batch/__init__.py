"""One agent over many inputs, in this process or on Temporal."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.batch.api import BatchOptions, run_batch, run_batch_sync, serve_batches
    from fabrica.batch.evaluation.api import evaluate, evaluate_sync
    from fabrica.batch.evaluation.report import CandidateReport, Evaluation
    from fabrica.batch.report import BatchReport, RowResult
    from fabrica.batch.temporal.server import Temporal
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.batch.api": "BatchOptions run_batch run_batch_sync serve_batches",
            "fabrica.batch.evaluation.api": "evaluate evaluate_sync",
            "fabrica.batch.evaluation.report": "CandidateReport Evaluation",
            "fabrica.batch.report": "BatchReport RowResult",
            "fabrica.batch.temporal.server": "Temporal",
        },
    )

__all__ = [
    "BatchOptions",
    "BatchReport",
    "CandidateReport",
    "Evaluation",
    "RowResult",
    "Temporal",
    "evaluate",
    "evaluate_sync",
    "run_batch",
    "run_batch_sync",
    "serve_batches",
]
