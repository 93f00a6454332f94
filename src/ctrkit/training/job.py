"""A whole training job, from raw data to fitted parts."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctrkit.errors import SettingsError
from ctrkit.features.cache import scratch_file
from ctrkit.features.encoder import Encoder
from ctrkit.models.registry import checked_options
from ctrkit.reporter import Reporter
from ctrkit.settings import Settings
from ctrkit.training.dataset import Dataset, prepare
from ctrkit.training.learner import Learner
from ctrkit.training.loop import Loop, Run
from ctrkit.training.plan import Plan, make_plan
from ctrkit.training.predictor import Predictor
from ctrkit.training.runtime import seeded, using_threads

# The share of the first rate at which a trained model takes in the held-out rows.
_CONTINUING_RATE = 0.25


@dataclass(frozen=True)
class Fitted:
    plan: Plan
    encoder: Encoder
    predictor: Predictor
    optimizer_state: dict[str, Any]
    summary: dict[str, Any]


def fit(data: Any, valid: Any, settings: Settings, reporter: Reporter) -> Fitted:
    started = time.perf_counter()
    if settings.label is None:
        raise SettingsError("name the column to predict with --label")
    settings = replace(settings, options=checked_options(settings.model, settings.options))
    with ExitStack() as cleanup:
        threads = cleanup.enter_context(using_threads(settings.threads))
        cleanup.enter_context(seeded(settings.seed))
        dataset = prepare(data, valid, settings, cleanup, reporter)
        plan = make_plan(settings, dataset.train.rows, dataset.valid.rows if dataset.valid else 0)
        encoder = Encoder.fit(dataset.schema, dataset.coders, dataset.profile, plan.min_count)
        encoder = encoder.with_crosses(plan.crosses, dataset.everything.windows, plan.min_count)
        prepared = time.perf_counter()
        reporter.say(
            f"Training {plan.model} on {dataset.train.rows:,} rows: {len(encoder.fields)} fields, "
            f"{encoder.table_rows:,} table rows, {plan.precision}."
        )
        learner, run = _train(dataset, encoder, plan, threads, reporter)
    if not all(np.isfinite(array.sum()) for array in learner.predictor.arrays()):
        raise SettingsError("training diverged; lower --learning-rate")
    encoder = encoder.compact()
    ended = time.perf_counter()
    seconds = {"prepare": prepared - started, "fit": ended - prepared, "total": ended - started}
    summary = {
        **(run.best or {}),
        "training_rows": dataset.everything.rows,
        "epochs": run.best_epoch,
        "rows_per_second": run.rows / run.seconds,
        "seconds": seconds,
        "history": run.history,
    }
    return Fitted(plan, encoder, learner.predictor, learner.optimizer_state(), summary)


def _train(
    dataset: Dataset, encoder: Encoder, plan: Plan, threads: int, reporter: Reporter
) -> tuple[Learner, Run]:
    profile = dataset.train_profile
    offset = math.log(profile.click_weight / (profile.weight - profile.click_weight))
    rng = np.random.default_rng([plan.seed, 1])

    def new_loop(encoder: Encoder) -> Loop:
        learner = Learner(Predictor.new(encoder, plan, offset), plan)
        return Loop(learner, encoder, plan, threads, profile.weight / profile.rows, rng, reporter)

    loop = new_loop(
        encoder.limited_to(dataset.train.windows(), plan.min_count) if dataset.held_out else encoder
    )
    with scratch_file(plan.cache_dir) as checkpoint:
        run = loop.run(
            dataset.train, plan.epochs, dataset.valid, checkpoint if plan.early_stopping else None
        )
    if dataset.held_out and run.best_epoch <= 1:
        reporter.say("Learning from the held-out rows too.")
        loop = replace(loop, encoder=encoder, plan=replace(plan, epochs=1))
        loop.run(dataset.held_out, 1, first_rate=_CONTINUING_RATE)
    elif dataset.held_out:
        # Several passes over the held-out rows alone would overfit them.
        reporter.say(f"Training again on all the rows, for {run.best_epoch:.3g} epochs.")
        del loop
        loop = new_loop(encoder)
        loop.run(dataset.everything, run.best_epoch)
    return loop.learner, run
