"""A whole training job, from raw data to fitted parts."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from ctrkit._runtime import cluster
from ctrkit._runtime.files import scratch_file
from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache_builder import Subset
from ctrkit.data.dataset import Dataset, prepare
from ctrkit.data.infer import open_training_data
from ctrkit.data.learned import Learned
from ctrkit.distributed.learners import ShardedCpuLearner, ShardedDeviceLearner
from ctrkit.ensemble.blend import member_shares
from ctrkit.ensemble.calibration import Calibrator
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.ensemble.network import Predictor
from ctrkit.errors import DataError
from ctrkit.evaluation.metrics import Metrics, measure_targets, population
from ctrkit.evaluation.uncertainty import auc_interval
from ctrkit.features.encoder import Encoder
from ctrkit.features.fitting import Recipe, fit_encoder, limited_to
from ctrkit.features.rows import group_key
from ctrkit.features.targets import sigmoid
from ctrkit.io.source import Source
from ctrkit.models.registry import reading_of
from ctrkit.settings import Plan, Settings
from ctrkit.training.best import BestWeights
from ctrkit.training.checkpoint import Checkpoint
from ctrkit.training.cpu_learner import CpuLearner
from ctrkit.training.device_learner import CudaLearner
from ctrkit.training.few_clicks import shifts
from ctrkit.training.learner import Learner
from ctrkit.training.loop import Loop, Run, Watch
from ctrkit.training.presets import make_plan, search_combinations
from ctrkit.training.runtime import training, using_hardware
from ctrkit.training.validation import (
    each_members_logits,
    leave_one_out_logits,
    logits_of,
    with_grouped_auc,
)

# The share of the first rate at which a trained model takes in the held-out rows.
_CONTINUING_RATE = 0.25


class Member(NamedTuple):
    number: int
    loop: Loop
    run: Run


class Validated(NamedTuple):
    """Trained on the training rows alone."""

    members: list[Member]
    metrics: Metrics | None
    auc_interval: tuple[float, float] | None

    @property
    def predictors(self) -> list[Predictor]:
        return _averaged(self.members)


class Job:
    """Data that is prepared once, and on which any number of models can be trained."""

    def __init__(
        self,
        dataset: Dataset,
        device: torch.device,
        threads: int,
        reporter: Reporter,
        started: float,
    ) -> None:
        self.device, self.checkpoint = device, Checkpoint()
        self.dataset, self.threads, self.reporter = dataset, threads, reporter
        self._started = started
        self._search = cache(partial(search_combinations, dataset, threads))
        self._encoders: dict[Recipe, tuple[Encoder, Encoder]] = {}

    def identity(self, plan: Plan) -> dict[str, Any]:
        """All that decides the model, as plain values."""
        data = self.dataset
        checksums = [rows.cache.checksum for rows in (data.everything, data.valid) if rows]
        checksums += [coder.checksum() for coder in data.coders.values()]
        settings = replace(plan, device=None, threads=None, cache_dir=None).flat()
        return {"data": checksums, "settings": json.loads(json.dumps(settings))}

    def plan(self, settings: Settings) -> Plan:
        return make_plan(settings, self.dataset, self.device, self._search)

    def validation_rows(self) -> Subset:
        if self.dataset.valid is None:
            raise DataError("no rows could be held out to judge the models on; give --valid")
        return self.dataset.valid

    def encoders(self, plan: Plan) -> tuple[Encoder, Encoder]:
        """The one to validate with, which knows no held-out row, and the one to save."""
        data = self.dataset
        recipe = Recipe(**{field.name: getattr(plan, field.name) for field in fields(Recipe)})
        if recipe not in self._encoders:
            self._encoders.clear()
            windows, cut = data.everything.windows, data.train.where
            whole = first = fit_encoder(
                data.schema,
                data.coders,
                data.profile,
                windows,
                recipe,
                self.threads,
                cut.value if cut else 1.0,
                data.unencoded,
            )
            if data.held_out:
                sides = data.train.windows, data.held_out.windows
                first = limited_to(whole, data.train_profile, *sides, plan.min_count, self.threads)
            self._encoders[recipe] = first, whole
        return self._encoders[recipe]

    def announce(self, plan: Plan) -> None:
        encoder, _ = self.encoders(plan)
        self.reporter.plan(
            plan,
            str(self.device),
            self.dataset.train.rows,
            len(encoder.vectors),
            encoder.table_rows,
        )

    def new_loop(self, plan: Plan, encoder: Encoder, rng: np.random.Generator) -> Loop:
        profile = self.dataset.train_profile
        log_odds = self.dataset.log_odds or [math.log(profile.click_odds * plan.kept_negatives)]
        learner = new_learner(
            Predictor.new(encoder, plan, log_odds), plan, profile.rows, self.device
        )
        return Loop(learner, encoder, plan, self.threads, profile, rng, self.reporter)

    def train_members(self, plan: Plan, watch: Watch | None = None) -> Validated:
        data, (encoder, _) = self.dataset, self.encoders(plan)
        members: list[Member] = []
        evidence = data.valid_evidence
        can_validate = bool(evidence and evidence.can_validate and plan.early_stopping)
        with training(encoder, plan, self.device), scratch_file(plan.cache_dir) as scratch:
            for number, rng in enumerate(np.random.default_rng([plan.seed, 1]).spawn(plan.members)):
                own = _next_member(plan, members) if can_validate else plan
                loop, run = self.new_loop(own, encoder, rng), Run(plan.epochs)
                best = BestWeights(loop.learner.averaged, scratch) if plan.early_stopping else None
                with self.checkpoint.following(f"member {number}", loop.learner, run, best):
                    loop.run(
                        run, data.train, data.valid, best, watch or self.checkpoint.watch, evidence
                    )
                members.append(Member(number, loop, run))
                if plan.members > 1 and run.best:
                    what = f"member {len(members)}, penalty {own.penalty:.2g}"
                    self.reporter.validated(f"{what}, epoch {run.best_epoch:.2f}", run.best)
                watch = watch and _without_metrics(watch)
            shares, *validated = self.checkpoint.remember(
                "blend", partial(self._blend, plan, members)
            )
        for member, share in zip(members, shares, strict=True):
            member.loop.learner.averaged.share = share
        return Validated(list(compress(members, shares)), *validated)

    def fit(self, plan: Plan, validated: Validated | None = None) -> Ensemble:
        """Train, unless that is done, and then take in the held-out rows or calibrate on them."""
        data, (first, encoder) = self.dataset, self.encoders(plan)
        prepared, calibrators = time.perf_counter(), []
        calibrating_rows = self.validation_rows() if plan.calibrate else None
        if validated is None:
            self.announce(plan)
            validated = self.train_members(plan)
        members, runs = validated.members, [member.run for member in validated.members]
        if calibrating_rows:
            encoder, rows = first, calibrating_rows.unsampled()
            logits = logits_of(validated.predictors, encoder, rows, self.threads)
            calibrators = [Calibrator.fit(*target) for target in logits.by_target()]
        elif data.held_out:
            self.reporter.say("Learning from the held-out rows too.")
            with training(encoder, plan, self.device):
                members = [self._take_in_held_out(members.pop(0), encoder) for _ in runs]
        calibrators = calibrators or self._shifts(_averaged(members), encoder, data.everything)
        held = cluster.all_gather(len(members[0].loop.learner.predictor.table.weights))
        fitted = Ensemble.of(plan, encoder, [member.loop for member in members])
        ended = time.perf_counter()
        summary = {
            **(validated.metrics or {}),
            "population": population(data.valid.kept_negatives if data.valid else 1),
            "device": str(self.device),
            "table_rows_by_process": held,
            "training_rows": (data.train if plan.calibrate else data.everything).rows,
            "epochs": sum(run.best_epoch for run in runs) / len(runs),
            "rows_per_second": sum(run.rows for run in runs) / sum(run.seconds for run in runs),
            "seconds": {
                "prepare": prepared - self._started,
                "fit": ended - prepared,
                "total": ended - self._started,
            },
            "warnings": data.warnings,
            "history": runs[0].history,
            "updates": [],
        }
        unlearned = data.held_out.windows() if plan.calibrate and data.held_out else ()
        learned = Learned().adding(data.read_counts, data.schema, unlearned)
        return replace(fitted, summary=summary, calibrators=calibrators, learned=learned)

    def _blend(self, plan: Plan, members: list[Member]) -> tuple[list[float], Any, Any]:
        """Each member's share, and the validation metrics and AUC interval of them all."""
        data, encoder, predictors = self.dataset, members[0].loop.encoder, _averaged(members)
        shares = np.ones(len(members))
        if not data.valid:
            return shares.tolist(), None, None
        each = each_members_logits(predictors, encoder, data.valid.unsampled(), self.threads)
        if plan.early_stopping and len(members) > 1:
            labels, logits, weights = map(np.concatenate, zip(*each.by_target(), strict=True))
            shares = member_shares(logits.T, labels, weights)
        for predictor, share in zip(predictors, shares.tolist(), strict=True):
            predictor.share = share
        logits = each.scores @ shares / shares.sum()
        calibrators = self._shifts(predictors, encoder, data.train)
        for calibrator, target in zip(calibrators, logits.T, strict=False):
            target[:] = calibrator(target)
        scored = each._replace(scores=sigmoid(logits))
        metrics = measure_targets(scored, encoder.schema.targets)
        for key in map(group_key, encoder.schema.groups[:1]):
            if groups := [rows[key] for rows in data.valid.windows() if key in rows.columns]:
                metrics = with_grouped_auc(metrics, scored, np.concatenate(groups))
        return (
            shares.tolist(),
            metrics,
            None if logits.shape[1] > 1 else auc_interval(*scored.target(0)[0]),
        )

    def _shifts(self, members: list[Predictor], encoder: Encoder, rows: Subset) -> list[Calibrator]:
        if not self.dataset.has_few_clicks:
            return []
        return shifts(leave_one_out_logits(members, encoder, rows, self.threads))

    def _take_in_held_out(self, member: Member, encoder: Encoder) -> Member:
        (number, loop, run), data = member, self.dataset
        self.checkpoint.forget_learner(f"member {number}")
        if data.held_out and run.best_epoch <= 1:
            loop.learner.resume_from_average()
            rate = _CONTINUING_RATE * loop.plan.learning_rate
            plan = replace(loop.plan, epochs=1, learning_rate=rate)
            loop, run, rows = replace(loop, encoder=encoder, plan=plan), Run(1), data.held_out
        else:
            # Several passes over the held-out rows alone would overfit them, so start again.
            share, loop = loop.learner.averaged.share, self.new_loop(loop.plan, encoder, loop.rng)
            loop.learner.averaged.share = share
            run, rows = Run(run.best_epoch), data.everything
        with self.checkpoint.following(f"final member {number}", loop.learner, run):
            loop.run(run, rows, watch=self.checkpoint.watch)
        return Member(number, loop, run)


def new_learner(predictor: Predictor, plan: Plan, rows: int, device: torch.device) -> Learner:
    is_sharded = cluster.size > 1
    if device.type == "cuda":
        return (ShardedDeviceLearner if is_sharded else CudaLearner)(predictor, plan, rows, device)
    return (ShardedCpuLearner if is_sharded else CpuLearner)(predictor, plan, rows)


def _averaged(members: list[Member]) -> list[Predictor]:
    return [member.loop.learner.averaged for member in members]


def _next_member(plan: Plan, members: list[Member]) -> Plan:
    """Regularise more while that helps, or else less while that does; then stay with the best."""
    if not members:
        return plan
    best = min(members, key=lambda member: member.run.badness(plan.stop_on)).loop.plan
    for step in (plan.penalty_step, 1 / plan.penalty_step):
        if not any(math.isclose(m.loop.plan.penalty, step * best.penalty) for m in members):
            prior = max(step, 1) * best.unknown_prior
            return replace(best, penalty=step * best.penalty, unknown_prior=prior)
    return best


def _without_metrics(watch: Watch) -> Watch:
    """Only the first member's learning curve is comparable between runs."""
    return lambda check, metrics: watch(check, None)


@contextmanager
def open_job(data: Any, valid: Any, settings: Settings, reporter: Reporter) -> Iterator[Job]:
    started = time.perf_counter()
    with using_hardware(settings) as (device, threads), ExitStack() as cleanup:
        source = data if isinstance(data, Source) else open_training_data(data, settings)
        dataset = prepare(source, valid, settings, cleanup, reporter, **reading_of(settings.model))
        yield Job(dataset, device, threads, reporter, started)
