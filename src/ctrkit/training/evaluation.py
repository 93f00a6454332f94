"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Iterable

import numpy as np

from ctrkit.analysis.metrics import Metrics, measure
from ctrkit.errors import DataError
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import LABEL, Rows
from ctrkit.training.predictor import Predictor


def evaluate(
    predictor: Predictor, encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    labels, probabilities, weights = [], [], []
    for rows in blocks:
        probabilities.append(predictor.probabilities(encoder.encode(rows, threads=threads)))
        labels.append(rows[LABEL].copy())  # a view would keep the whole block alive
        weights.append(rows.weights.copy())
    if not labels:
        raise DataError("there are no rows to evaluate")
    return measure(*map(np.concatenate, (labels, probabilities, weights)))
