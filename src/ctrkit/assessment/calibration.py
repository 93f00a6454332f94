"""Giving a trained model a calibrator."""

from dataclasses import replace

from ctrkit.analysis.calibration import Calibrator, sigmoid
from ctrkit.analysis.metrics import Scored, measure, population
from ctrkit.assessment.logs import Labelled
from ctrkit.training.evaluation import scored
from ctrkit.training.fitted import Fitted


def calibrated(fitted: Fitted, log: Labelled) -> Fitted:
    """A calibrator that it already has is replaced, not stacked on."""
    bare = replace(fitted, calibrator=None)
    pieces = [scored(rows, bare.logits(rows)) for _, rows in log.blocks(bare)]
    labels, logits, weights = Scored.concatenate(pieces)
    calibrator = Calibrator.fit(labels, logits, weights)
    before = {
        **measure(labels, sigmoid(logits), weights),
        "population": population(log.negative_rate),
    }
    return replace(
        bare, calibrator=calibrator, summary=bare.summary | {"before_calibrating": before}
    )
