"""What `inspect` and `train` warn of before a run is spent."""

import numpy as np

from ctrkit.data.dataset import Dataset
from ctrkit.evaluation.data_checks import differences, perfect_predictors
from ctrkit.features.profile import profile_of


def data_warnings(dataset: Dataset) -> list[str]:
    schema, sample = dataset.schema, next(dataset.everything.windows(np.random.default_rng(0)))
    warnings = [
        warning
        for target, name in enumerate(schema.targets)
        for warning in perfect_predictors(schema, sample.labelled_for(target), name)
    ]
    if dataset.valid:
        kept = dataset.everything.kept_negatives
        alike = (rows.reweighted(kept) for rows in dataset.valid.unsampled())
        warnings += differences(schema, dataset.train_profile, profile_of(alike))
    return warnings
