"""Training from Python."""

from os import PathLike
from typing import Any

from ctrkit.model import Model
from ctrkit.reporter import Reporter
from ctrkit.settings import make_settings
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
    checked = with_options(make_settings(settings, config))
    with open_job(data, valid, checked, Reporter(quiet)) as job:
        return Model(job.fit(job.plan(checked)))
