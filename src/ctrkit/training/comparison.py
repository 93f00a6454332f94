"""Several models on one split of the data."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctrkit._runtime.reporter import Reporter
from ctrkit.data.infer import open_training_data
from ctrkit.errors import SettingsError, suggestion
from ctrkit.models.registry import COMPARED_MODELS, declared_options, multi_task_models, reading_of
from ctrkit.settings import DECLARED, Settings
from ctrkit.training.fitting import validate
from ctrkit.training.job import Job, open_job
from ctrkit.training.presets import with_options


def settings_for_each(settings: Settings, models: Sequence[str]) -> list[Settings]:
    """Give each model those of the options that it has. One that none has is a mistake."""
    each = []
    usual = multi_task_models() if len(settings.labels) > 1 else COMPARED_MODELS
    for model in dict.fromkeys(models or usual):
        declared = declared_options(model)
        options = {name: value for name, value in settings.options.items() if name in declared}
        each.append(with_options(replace(settings, model=model, options=options)))
    for name in settings.options:
        if not any(name in one.options for one in each):
            known = [*(s.name for s in DECLARED), *(key for one in each for key in one.options)]
            raise SettingsError(
                f"{name!r} is not a setting of any of these models; {suggestion(name, known)}"
            )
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
    members, _, metrics, interval = validate(job, plan)
    seconds, weights = time.perf_counter() - started, sum(m.weight_count for m in members)
    costs = {"seconds": seconds, "weights": weights}
    return {"model": plan.model, **metrics, "auc_interval": interval, **costs}
