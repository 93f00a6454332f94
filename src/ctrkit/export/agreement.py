"""Whether an export scores as its model does.

Scores are compared as logits, since any small number is close to the probability of a rare click.
"""

from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import ModelFileError
from ctrkit.export import checking
from ctrkit.export.pooling import rounded
from ctrkit.io.source import Source

_PROBABILITY_TOLERANCE, _LOGIT_TOLERANCE = 1e-5, 2e-3
# Past these, a float32 probability no longer determines its logit.
_RESOLVED = 1e-35, 1 - 1e-3
# The mean error that quantising may add to the logits: a share of their spread, and a floor.
_QUANTISED_SHARE, _QUANTISED_FLOOR = 0.25, 0.01


def check_agreement(ensemble: Ensemble, path: Path, quantise: bool) -> float:
    """Raise unless the export at `path` is right. Returns the largest gap in probability."""
    table, inputs = checking.made_up_rows(ensemble.encoder)
    parser = ensemble.encoder.parser(labelled=False)
    blocks = list(
        map(parser, Source(table, ensemble.encoder.schema.expected()).blocks(parser.columns))
    )

    def scores(model: Ensemble) -> np.ndarray:
        return np.concatenate([model.probabilities(rows) for rows in blocks])

    found, exact = checking.run(path, inputs), scores(ensemble)
    # Against a model that is rounded alike, a quantised graph is held to the same tolerances.
    expected = scores(_with_rounded_embeddings(ensemble)) if quantise else exact
    gap, logit_gap = np.abs(found - expected).max(), np.abs(_logit(found) - _logit(expected)).max()
    if not (gap <= _PROBABILITY_TOLERANCE and logit_gap <= _LOGIT_TOLERANCE):
        raise ModelFileError(
            f"the export's logits are up to {logit_gap:.2g} off, and its probabilities up to "
            f"{gap:.2g} off, so it was not saved"
        )
    loss = np.abs(_logit(expected) - _logit(exact)).mean(axis=0)
    if not (loss <= _QUANTISED_SHARE * _logit(exact).std(axis=0) + _QUANTISED_FLOOR).all():
        raise ModelFileError(
            f"quantised, the logits are on average {loss.max():.2g} off, so it was not saved; "
            "export this model without --quantise"
        )
    return float(np.abs(found - exact).max())


def _logit(probabilities: np.ndarray) -> np.ndarray:
    resolved = np.asarray(probabilities, np.float64).clip(*_RESOLVED)
    return np.log(resolved / (1 - resolved))


def _with_rounded_embeddings(ensemble: Ensemble) -> Ensemble:
    """The graph quantises only the embeddings that it looks up, which are those of categories."""
    encoder, members = ensemble.encoder, []
    for member in ensemble.members:
        members.append(member := copy(member))
        if not member.table:
            continue
        table = member.table = copy(member.table)
        exact, table.weights = table.weights, rounded(table.weights)
        for place, (field, first) in enumerate(
            zip(encoder.fields, encoder.first_rows, strict=False)
        ):
            if place not in encoder.categories:
                table.weights[first : first + field.size] = exact[first : first + field.size]
    return replace(ensemble, members=members)
