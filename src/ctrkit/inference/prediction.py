"""A probability for each row of a log."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ctrkit._runtime import cluster
from ctrkit._runtime.files import check_output, scratch_file
from ctrkit._runtime.reporter import Reporter
from ctrkit.embedding.devices import has_bf16
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError
from ctrkit.evaluation.logs import Unlabelled
from ctrkit.features.rows import Rows
from ctrkit.io.output import write_batches
from ctrkit.io.paths import data_paths
from ctrkit.training.runtime import using_threads


def predictions(ensemble: Ensemble, log: Unlabelled, precision: str) -> Iterator[pa.RecordBatch]:
    if precision not in ("fp32", "bf16"):
        raise SettingsError(f"precision: give fp32 or bf16, not {precision!r}")
    is_reduced = precision == "bf16" and has_bf16(torch.device("cpu"))

    def score(rows: Rows) -> list[np.ndarray]:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_reduced):
            return list(ensemble.probabilities(rows).T)

    return log.with_columns(ensemble, ensemble.encoder.schema.targets.outputs, score)


def write_scores(
    batches: Iterator[pa.RecordBatch], data: Any, out: str | PathLike[str], quiet: bool
) -> int:
    """The first process writes everyone's rows, and returns their count."""
    check_output(Path(out), data_paths(data))
    with using_threads(None):
        batches = Reporter(quiet).reading(batches, "Scoring")
        batches = _in_turn(batches) if cluster.size > 1 else batches
        return sum(map(len, batches)) if cluster.rank else write_batches(batches, Path(out))


def _in_turn(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with scratch_file(None) as file:
        spool, is_empty = cluster.Spool(file), True
        for batch in batches:
            if len(batch):
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                    writer.write_batch(batch)
                spool.add(np.frombuffer(sink.getvalue(), np.uint8))
        for message in spool.in_turn():
            is_empty = False
            yield from pa.ipc.open_stream(pa.py_buffer(message))
        if is_empty:
            yield batch
