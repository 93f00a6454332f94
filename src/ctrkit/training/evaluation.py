"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from ctrkit.analysis.blending import member_shares
from ctrkit.analysis.metrics import Metrics, measure
from ctrkit.errors import DataError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import LABEL, Rows
from ctrkit.training.predictor import Predictor, probabilities


def score(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every row's label, probability and weight."""
    return _collect(partial(probabilities, members), encoder, blocks, threads)


def weigh(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int
) -> None:
    """Set each member's share to what these rows favour."""

    def each(bags: Bags) -> np.ndarray:
        return np.stack([member.logits(bags).numpy() for member in members], 1)

    labels, logits, weights = _collect(each, encoder, blocks, threads)
    for member, share in zip(members, member_shares(logits.T, labels, weights), strict=True):
        member.share = float(share)


def _collect(
    scorer: Callable[[Bags], np.ndarray], encoder: Encoder, blocks: Iterable[Rows], threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels, scores, weights = [], [], []
    for rows in blocks:
        scores.append(scorer(encoder.encode(rows, threads=threads)))
        labels.append(rows[LABEL].copy())  # a view would keep the whole block alive
        weights.append(rows.weights.copy())
    if not labels:
        raise DataError("there are no rows to evaluate")
    return np.concatenate(labels), np.concatenate(scores), np.concatenate(weights)


def evaluate(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    return measure(*score(members, encoder, blocks, threads))
