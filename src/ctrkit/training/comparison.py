"""Several models on one split of the data."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctrkit._runtime.reporter import Reporter
from ctrkit.data.infer import open_training_data
from ctrkit.errors import SettingsError
from ctrkit.models.registry import declared_options, reading_of
from ctrkit.settings import Settings
from ctrkit.training.job import Job, open_job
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


def compare(
    data: Any, valid: Any, each: Sequence[Settings], reporter: Reporter
) -> list[dict[str, Any]]:
    """One row for each model, best first. Models that read the data alike share its preparation."""
    source, results = open_training_data(data, each[0]), []
    by_reading: dict[tuple[bool, ...], list[Settings]] = {}
    for settings in each:
        by_reading.setdefault(tuple(reading_of(settings.model).values()), []).append(settings)
    for alike in by_reading.values():
        with open_job(source, valid, alike[0], reporter) as job:
            job.validation_rows()
            results += [_trained(job, settings) for settings in alike]
    return sorted(results, key=lambda result: (-(result["auc"] or 0), result["logloss"]))


def _trained(job: Job, settings: Settings) -> dict[str, Any]:
    job.announce(plan := job.plan(settings))
    started = time.perf_counter()
    ensemble = job.train_members(plan)
    weights = sum(tensor.numel() for member in ensemble.predictors for tensor in member.tensors())
    cost = {"seconds": time.perf_counter() - started, "weights": weights}
    return {
        "model": plan.model,
        **(ensemble.metrics or {}),
        "auc_interval": ensemble.auc_interval,
    } | cost
