"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from ctrkit import cluster
from ctrkit.analysis.blending import member_shares
from ctrkit.analysis.calibration import sigmoid
from ctrkit.analysis.metrics import Metrics, Scored, measure_targets
from ctrkit.errors import DataError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import Rows
from ctrkit.training.predictor import Predictor, mean_logits


def collect(
    scorer: Callable[[Bags], np.ndarray], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Scored:
    """Every process is given the same blocks, and scores a slice of each."""
    pieces = []
    for rows in blocks:
        own = scorer(encoder.encode(rows.slice(*cluster.span(len(rows))), threads=threads))
        pieces.append(scored(rows, np.concatenate(cluster.everyones(own))))
    if not pieces:
        raise DataError("there are no rows to evaluate")
    return Scored.concatenate(pieces)


def scored(rows: Rows, scores: np.ndarray) -> Scored:
    return Scored(rows.labels.copy(), scores, rows.weights.copy())  # a view would keep the block


def score(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Scored:
    labels, logits, weights = collect(partial(mean_logits, members), encoder, blocks, threads)
    return Scored(labels, sigmoid(logits), weights)


def evaluate(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    return measure_targets(score(members, encoder, blocks, threads), encoder.schema.targets)


def blend(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int, fit: bool
) -> tuple[list[float], Metrics]:
    """The members' shares, equal or else what these rows favour, and the metrics of their mean."""

    def each(bags: Bags) -> np.ndarray:
        return np.stack([member.logits(bags).numpy() for member in members], -1)

    labels, logits, weights = found = collect(each, encoder, blocks, threads)
    shares = np.ones(len(members))
    if fit:
        pooled = Scored.concatenate(found.by_target())
        shares = member_shares(pooled.scores.T, pooled.labels, pooled.weights)
    mean = Scored(labels, sigmoid(logits @ shares / shares.sum()), weights)
    return shares.tolist(), measure_targets(mean, encoder.schema.targets)
