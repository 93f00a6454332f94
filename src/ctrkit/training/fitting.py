"""From a job to an ensemble: fit the members, blend and validate them, and learn the rest."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ctrkit.data.cache_builder import Subset
from ctrkit.data.learned import Learned
from ctrkit.ensemble.blend import blended, member_shares
from ctrkit.ensemble.calibration import Calibrator, apply_calibrators
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.ensemble.member import Candidate
from ctrkit.ensemble.registry import MEMBERS
from ctrkit.evaluation.metrics import measure_targets, population
from ctrkit.evaluation.uncertainty import auc_interval
from ctrkit.features.encoder import Encoder
from ctrkit.features.growth import compact
from ctrkit.features.rows import group_key
from ctrkit.features.targets import sigmoid
from ctrkit.settings import Plan
from ctrkit.training.few_clicks import has_few_clicks, shifts
from ctrkit.training.job import Job
from ctrkit.training.loop import Watch
from ctrkit.training.runtime import training
from ctrkit.training.trainer import Trainer, describe_descent
from ctrkit.training.validation import blended_logits, member_logits, with_grouped_auc


class Validated(NamedTuple):
    """Members that have learned the training rows alone, and their blend's validation metrics."""

    members: list[Candidate]
    shares: list[float]
    metrics: dict[str, Any]
    auc_interval: tuple[float, float] | None


def validate(job: Job, plan: Plan, watch: Watch | None = None) -> Validated:
    encoder, data = job.encoders(plan).validating, job.dataset
    trainer = replace(new_trainer(job, plan, encoder, data.train), valid=data.valid, watch=watch)
    with training(encoder, plan, job.hardware):
        members = [member for kind in MEMBERS.values() for member in kind.fit(trainer)]
        shares, *results = job.checkpoint.remember("blend", lambda: _blend(members, trainer, job))
    return Validated(list(compress(members, shares)), list(filter(None, shares)), *results)


def fit(job: Job, plan: Plan, validated: Validated | None = None) -> Ensemble:
    """Train, unless that is done, and then learn the held-out rows or calibrate on them."""
    data, hardware, encoders = job.dataset, job.hardware, job.encoders(plan)
    prepared, calibrating_rows = time.perf_counter(), plan.calibrate and job.validation_rows()
    if validated is None:
        job.announce(plan)
        validated = validate(job, plan)
    members, shares = validated.members, validated.shares
    encoder = encoders.validating if calibrating_rows else encoders.final
    if calibrating_rows:
        logits = blended_logits(members, shares, encoder, calibrating_rows, hardware)
        calibrators = [Calibrator.fit(*target) for target in logits.by_target()]
    else:
        if data.held_out:
            job.reporter.say("Learning from the held-out rows too.")
            trainer = replace(
                new_trainer(job, plan, encoder, data.everything), held_out=data.held_out
            )
            with training(encoder, plan, hardware):
                members = [members.pop(0).refit(trainer) for _ in shares]  # and free the old one
        calibrators = _shifts(members, shares, encoder, data.everything, job)
    descent, finished = describe_descent(members, hardware), [m.finished() for m in members]
    unlearned = data.held_out.windows() if plan.calibrate and data.held_out else ()
    learned = Learned().adding(data.read_counts, data.schema, unlearned)
    encoder, ended = compact(encoder, keep_waiting=True), time.perf_counter()
    summary = {
        **validated.metrics,
        "population": population(data.valid.kept_negatives if data.valid else 1),
        "device": str(hardware.device),
        "training_rows": (data.train if plan.calibrate else data.everything).rows,
        **descent,
        "seconds": {
            "prepare": prepared - job.started,
            "fit": ended - prepared,
            "total": ended - job.started,
        },
        "warnings": job.warnings,
        "updates": [],
    }
    return Ensemble(plan, encoder, finished, shares, summary, calibrators, learned)


def new_trainer(job: Job, plan: Plan, encoder: Encoder, rows: Subset) -> Trainer:
    data, rng = job.dataset, np.random.default_rng([plan.seed, 1])
    tools = job.hardware, job.reporter, rng, data.log_odds
    trainer = Trainer(plan, encoder, rows, data.train_profile, *tools, checkpoint=job.checkpoint)
    return replace(trainer, cold_start=job.cold_start) if plan.statistics else trainer


def _blend(members: list[Candidate], trainer: Trainer, job: Job) -> tuple[list[float], Any, Any]:
    """Each member's share, and the validation metrics and AUC interval of them all."""
    shares, encoder, valid = [1.0] * len(members), trainer.encoder, trainer.valid
    if not valid:
        return shares, {}, None
    each = member_logits(members, encoder, valid, job.hardware)
    if trainer.plan.early_stopping and len(members) > 1:
        labels, logits, weights = map(np.concatenate, zip(*each.by_target(), strict=True))
        shares = member_shares(logits.T, labels, weights).tolist()
    calibrators = _shifts(members, shares, encoder, trainer.rows, job)
    logits = apply_calibrators(blended(each.scores, shares), calibrators)
    predictions, targets = each._replace(scores=sigmoid(logits)), encoder.schema.targets
    metrics = measure_targets(predictions, targets)
    for key in map(group_key, encoder.schema.groups[:1]):
        if groups := [rows[key] for rows in valid.windows() if key in rows.columns]:
            metrics = with_grouped_auc(metrics, predictions, np.concatenate(groups), targets)
    interval = None if targets.is_multi_task else auc_interval(*predictions.by_target()[0])
    return shares, metrics, interval


def _shifts(
    members: Sequence[Candidate], shares: list[float], encoder: Encoder, learned: Subset, job: Job
) -> list[Calibrator]:
    if not has_few_clicks(job.dataset.everything.windows(), len(encoder.schema.targets)):
        return []
    return shifts(blended_logits(members, shares, encoder, learned, job.hardware, is_counted=True))
