import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from ctrkit.evaluation.metrics import measure


@pytest.mark.parametrize("weighted", [False, True])
def test_equal_to_scikit_learn_with_ties_and_certainties(weighted):
    rng = np.random.default_rng(0)
    scores = rng.random(200_000).round(2)
    labels = (rng.random(200_000) < 0.1 + 0.6 * scores).astype(np.float32)
    weights = rng.integers(4, size=200_000) if weighted else None
    metrics = measure(labels, scores, weights)
    loss = log_loss(labels, scores, sample_weight=weights)
    rate = np.average(labels.astype(float), weights=weights)
    baseline = log_loss(labels, np.full(200_000, rate), sample_weight=weights)
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    assert metrics["logloss"] == pytest.approx(loss)
    assert metrics["normalized_entropy"] == pytest.approx(loss / baseline)
    assert metrics["calibration"] == pytest.approx(np.average(scores, weights=weights) / rate)


def test_without_a_click_only_log_loss_is_defined():
    metrics = measure(np.zeros(3), np.full(3, 0.5))
    assert metrics["auc"] is metrics["calibration"] is metrics["normalized_entropy"] is None
    assert metrics["logloss"] == pytest.approx(np.log(2))
