"""Training from Python."""

import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ctrkit.files import check_output
from ctrkit.io.paths import data_paths
from ctrkit.model import Model
from ctrkit.reporter import Reporter
from ctrkit.settings import Names, checked, make_settings
from ctrkit.training import comparison, tuning
from ctrkit.training.job import open_job, with_options


def train(
    data: Any,
    *,
    valid: Any = None,
    config: str | PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Train a model on a click log.

    `data` and `valid` are each a path, a glob, a list of paths, or a pandas, Polars or Arrow
    table. The other keywords are the flags of `ctrkit train`, of which `label` is required.
    They override the same names in the TOML file `config`. An unknown one is an error.
    """
    given = with_options(make_settings(settings, config))
    with open_job(data, valid, given, Reporter(quiet)) as job:
        return Model(job.fit(job.plan(given)))


def compare(
    data: Any,
    *,
    models: str | Sequence[str] = comparison.USUAL_MODELS,
    valid: Any = None,
    config: str | PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train several models on one split, and return their validation metrics, best first."""
    given = make_settings(settings, config)
    each = comparison.settings_for_each(given, checked("models", models, Names))
    with open_job(data, valid, given, Reporter(quiet)) as job:
        return comparison.compare(job, each)


def tune(
    data: Any,
    *,
    budget: str | float = "10m",
    journal: str | PathLike[str] | None = None,
    valid: Any = None,
    config: str | PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Like `train`, but search the settings left open for `budget`: seconds, or text like "10m".

    Trials are recorded in the file `journal`, from which a later call carries on.
    """
    deadline = time.perf_counter() + tuning.budget_seconds(budget)
    given = with_options(make_settings(settings, config))
    tuning.import_optuna()
    if journal:
        check_output(Path(journal), data_paths(data) + data_paths(valid))
    with open_job(data, valid, given, Reporter(quiet)) as job:
        return Model(tuning.tune(job, given, deadline, Path(journal) if journal else None))
