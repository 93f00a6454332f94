"""Several models on one split of the data."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctrkit.analysis.metrics import measure_targets
from ctrkit.analysis.uncertainty import auc_interval
from ctrkit.errors import SettingsError
from ctrkit.models.registry import declared_options
from ctrkit.settings import Settings
from ctrkit.training.evaluation import score
from ctrkit.training.job import Job
from ctrkit.training.presets import with_options

_USUAL_MODELS = ("lr", "fm", "dnn", "deepfm", "dcnv2")


def settings_for_each(settings: Settings, models: Sequence[str]) -> list[Settings]:
    """Give each model those of the options that it has. One that none has is a mistake."""
    each = []
    usual = ("mmoe", "esmm") if len(settings.labels) > 1 else _USUAL_MODELS
    for model in dict.fromkeys(models or usual):
        declared = declared_options(model)
        own = {name: value for name, value in settings.options.items() if name in declared}
        each.append(with_options(replace(settings, model=model, options=own)))
    for name in settings.options:
        if not any(name in one.options for one in each):
            raise SettingsError(f"{name!r} is not a setting of any of these models")
    return each


def compare(job: Job, each: Sequence[Settings]) -> list[dict[str, Any]]:
    """One row for each model, best first."""
    valid, results = job.validation_rows(), []
    for settings in each:
        plan = job.plan(settings)
        encoder, _ = job.encoders(plan)
        job.announce(plan)
        started = time.perf_counter()
        members = job.train_members(plan).predictors
        seconds = time.perf_counter() - started
        scored = score(members, encoder, valid.unsampled(), job.threads)
        results.append(
            {"model": plan.model, **measure_targets(scored, encoder.schema.targets)}
            | {"auc_interval": None if scored.labels.ndim > 1 else auc_interval(*scored)}
            | {"seconds": seconds, "weights": sum(t.numel() for m in members for t in m.tensors())}
        )
    return sorted(results, key=lambda result: (-(result["auc"] or 0), result["logloss"]))
