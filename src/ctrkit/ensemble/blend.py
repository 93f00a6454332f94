"""How much each member of an ensemble counts."""

from collections.abc import Sequence

import numpy as np

from ctrkit.features.targets import sigmoid

# Before any row is seen, a share is an equal one, give or take this part of it.
_PRIOR_SPREAD = 0.5


def member_shares(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Shares of `logits` [members, rows]: one Newton step on the log loss, from equal ones."""
    members, mean = len(logits), logits.mean(0)
    chances, weights = sigmoid(mean), weights / weights.mean()
    gaps = logits - mean
    gradient = gaps @ (weights * (chances - labels))
    hessian = (gaps * (weights * chances * (1 - chances))) @ gaps.T
    hessian += np.eye(members) * (members / _PRIOR_SPREAD) ** 2
    shares = (1 / members - np.linalg.solve(hessian, gradient)).clip(0)
    return np.asarray(shares / shares.sum())


def blended(logits: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The weighted mean of `logits` [rows, targets, members] over the members."""
    return np.asarray((logits * shares).sum(-1) / sum(shares))
