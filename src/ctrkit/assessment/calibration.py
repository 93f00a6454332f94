"""Giving a trained model a calibrator."""

from dataclasses import replace

from ctrkit.analysis.calibration import Calibrator, sigmoid
from ctrkit.analysis.metrics import Scored, measure_targets, population
from ctrkit.assessment.logs import Labelled
from ctrkit.training.evaluation import scored
from ctrkit.training.fitted import Fitted


def calibrated(fitted: Fitted, log: Labelled) -> Fitted:
    """A calibrator that it already has is replaced, not stacked on."""
    bare = replace(fitted, calibrators=())
    found = Scored.concatenate([scored(rows, bare.logits(rows)) for _, rows in log.blocks(bare)])
    calibrators = [Calibrator.fit(*own) for own in found.by_target()]
    before = measure_targets(
        found._replace(scores=sigmoid(found.scores)), bare.encoder.schema.targets
    )
    summary = {"before_calibrating": before | {"population": population(log.negative_rate)}}
    return replace(bare, calibrators=calibrators, summary=bare.summary | summary)
