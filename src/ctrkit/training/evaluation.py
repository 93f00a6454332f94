"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Iterable

import numpy as np

from ctrkit.analysis.metrics import Metrics, measure
from ctrkit.errors import DataError
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import LABEL, WEIGHT, Rows
from ctrkit.training.predictor import Predictor


def evaluate(
    predictor: Predictor, encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    labels, probabilities, weights = [], [], []
    for rows in blocks:
        probabilities.append(predictor.probabilities(encoder.encode(rows, threads=threads)))
        labels.append(rows[LABEL].copy())  # a view would keep the whole block alive
        if WEIGHT in rows.columns:
            weights.append(rows[WEIGHT].copy())
    if not labels:
        raise DataError("there are no rows to evaluate")
    all_weights = np.concatenate(weights) if weights else None
    return measure(np.concatenate(labels), np.concatenate(probabilities), all_weights)
