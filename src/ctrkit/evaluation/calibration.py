"""Giving a trained model a calibrator."""

from dataclasses import replace

from ctrkit.ensemble.calibration import Calibrator
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.evaluation.logs import Labelled
from ctrkit.evaluation.metrics import Predictions, measure_targets, population
from ctrkit.features.targets import sigmoid


def calibrated(ensemble: Ensemble, log: Labelled) -> Ensemble:
    """A calibrator that it already has is replaced, not stacked on."""
    bare = replace(ensemble, calibrators=())
    found = Predictions.concatenate(
        [Predictions.of(rows, bare.logits(rows)) for _, rows in log.blocks(bare)]
    )
    calibrators = [Calibrator.fit(*target) for target in found.by_target()]
    before = measure_targets(
        found._replace(scores=sigmoid(found.scores)), bare.encoder.schema.targets
    )
    summary = {"before_calibrating": before | {"population": population(log.negative_rate)}}
    return replace(bare, calibrators=calibrators, summary=bare.summary | summary)
