"""A probability for each row of a log."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from ctrkit.assessment.logs import Unlabelled
from ctrkit.errors import SettingsError
from ctrkit.features.rows import Rows
from ctrkit.training.devices import has_bf16
from ctrkit.training.fitted import Fitted

PROBABILITY = "probability"


def predictions(fitted: Fitted, log: Unlabelled, precision: str) -> Iterator[pa.RecordBatch]:
    if precision not in ("fp32", "bf16"):
        raise SettingsError(f"precision: give fp32 or bf16, not {precision!r}")
    is_reduced = precision == "bf16" and has_bf16(torch.device("cpu"))

    def score(rows: Rows) -> list[np.ndarray]:
        with torch.autocast("cpu", torch.bfloat16, enabled=is_reduced):
            return [fitted.probabilities(rows)]

    return log.with_columns(fitted, [PROBABILITY], score)
