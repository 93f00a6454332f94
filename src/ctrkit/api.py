"""Training from Python."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.config import configured
from ctrkit._runtime.files import check_output, kept_at
from ctrkit._runtime.locations import Location, Where
from ctrkit._runtime.reporter import Reporter
from ctrkit.errors import SettingsError
from ctrkit.io.paths import data_paths
from ctrkit.model import Model
from ctrkit.settings import Names, checked, duration
from ctrkit.training import comparison, tuning
from ctrkit.training.checkpoint import Checkpoint
from ctrkit.training.fitting import fit
from ctrkit.training.job import open_job
from ctrkit.training.presets import with_options


def train(
    data: Any = None,
    *,
    valid: Any = None,
    config: Where | None = None,
    out: Where | None = None,
    resume: bool = False,
    checkpoint_every: str | float | None = None,
    quiet: bool = False,
    cluster: Cluster = SINGLE,
    **settings: Any,
) -> Model:
    """Train a model on a click log.

    `data` and `valid` are each a path, a glob, a list of paths, a pandas, Polars or Arrow
    table, an Arrow stream or dataset, or an iterator of frames.
    The other keywords are the flags of `ctrkit train`, of which `label` is required.
    They override the same names in the TOML file `config`. An unknown one is an error.
    With `out`, the model is saved there, and a long run keeps a checkpoint for `resume` beside it.
    `cluster` is for the command line, which passes the processes that torchrun started.
    """
    given = with_options(configured(settings, config))
    every = None if checkpoint_every is None else duration("checkpoint_every", checkpoint_every)
    out = _model_output(out, data, valid, config) if out else None
    if not out and (resume or every is not None):
        raise SettingsError("a checkpoint lies beside the model file, so name that with `out`")
    with open_job(data, valid, given, Reporter(quiet), cluster) as job:
        plan = job.plan(given)
        if out:
            job.checkpoint = Checkpoint(
                out.with_name(f"{out.name}.checkpoint"), partial(job.identity, plan), every, cluster
            )
            job.checkpoint.open(resume, job.reporter)
        model = Model(fit(job, plan))
    if out and cluster.is_leader:
        model.save(out)
        job.checkpoint.discard()
    return model


def compare(
    data: Any = None,
    *,
    models: str | Sequence[str] = (),
    valid: Any = None,
    config: Where | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train several models on one split, and return their validation metrics, best first."""
    given = configured(settings, config)
    each = comparison.settings_for_each(given, checked("models", models, Names))
    return comparison.compare(data, valid, each, Reporter(quiet))


def tune(
    data: Any = None,
    *,
    budget: str | float = "10m",
    out: Where | None = None,
    valid: Any = None,
    config: Where | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Like `train`, but search the settings left open for `budget`: seconds, or text like "10m".

    With `out`, the model is saved there, and the trials beside it for a later call to carry on.
    """
    deadline = time.perf_counter() + duration("budget", budget)
    given = with_options(configured(settings, config))
    tuning.import_optuna()
    out = _model_output(out, data, valid, config) if out else None
    trials = kept_at(out.with_name(f"{out.name}.trials")) if out else nullcontext()
    with open_job(data, valid, given, Reporter(quiet)) as job, trials as journal:
        model = Model(tuning.tune(job, given, deadline, journal))
    if out:
        model.save(out)
    return model


def _model_output(out: Where, data: Any, valid: Any, config: Where | None) -> Location:
    return check_output(out, [*data_paths(data), *data_paths(valid), *filter(None, [config])])
