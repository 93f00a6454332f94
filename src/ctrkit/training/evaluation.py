"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from ctrkit.analysis.metrics import Metrics, measure
from ctrkit.errors import DataError
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import LABEL, Rows
from ctrkit.training.predictor import Predictor, probabilities


def score(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every row's label, probability and weight."""
    labels, scores, weights = [], [], []
    for rows in blocks:
        scores.append(probabilities(members, encoder.encode(rows, threads=threads)))
        labels.append(rows[LABEL].copy())  # a view would keep the whole block alive
        weights.append(rows.weights.copy())
    if not labels:
        raise DataError("there are no rows to evaluate")
    return np.concatenate(labels), np.concatenate(scores), np.concatenate(weights)


def evaluate(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    return measure(*score(members, encoder, blocks, threads))
