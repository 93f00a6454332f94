"""A probability for each row of a log."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from ctrkit._runtime.files import check_output
from ctrkit._runtime.locations import Where
from ctrkit._runtime.reporter import Reporter
from ctrkit.embedding.devices import has_bf16
from ctrkit.embedding.openmp import using_threads
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError
from ctrkit.features.rows import Rows
from ctrkit.inference.logs import Unlabelled
from ctrkit.io.output import write_batches
from ctrkit.io.paths import data_paths


def predictions(ensemble: Ensemble, log: Unlabelled, precision: str) -> Iterator[pa.RecordBatch]:
    if precision not in ("fp32", "bf16"):
        raise SettingsError(f"precision: give fp32 or bf16, not {precision!r}")
    is_reduced = precision == "bf16" and has_bf16(torch.device("cpu"))

    def score(rows: Rows) -> list[np.ndarray]:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_reduced):
            return list(ensemble.probabilities(rows).T)

    return log.with_columns(ensemble, ensemble.encoder.schema.targets.outputs, score)


def write_scores(
    batches: Iterator[pa.RecordBatch], log: Unlabelled, out: Where, quiet: bool
) -> int:
    """The first process writes the rows of all. Returns their count."""
    path = check_output(out, data_paths(log.data))
    with using_threads(None):
        batches = log.cluster.in_order(Reporter(quiet).reading(batches, "Scoring"))
        return write_batches(batches, path) if log.cluster.is_leader else sum(map(len, batches))
