"""A whole training job, from raw data to fitted parts."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ctrkit.errors import DataError, DivergedError, SettingsError
from ctrkit.features.cache import scratch_file
from ctrkit.features.encoder import Encoder
from ctrkit.features.fitting import Recipe, fit_encoder, limited_to
from ctrkit.features.infer import open_training_data
from ctrkit.models.registry import checked_options
from ctrkit.reporter import Reporter
from ctrkit.settings import Plan, Settings
from ctrkit.training.cpu_learner import CpuLearner
from ctrkit.training.dataset import Dataset, Subset, prepare
from ctrkit.training.device_learner import CudaLearner
from ctrkit.training.devices import choose_device
from ctrkit.training.evaluation import evaluate, weigh
from ctrkit.training.learner import Learner
from ctrkit.training.loop import Loop, Run, Watch
from ctrkit.training.predictor import Predictor, table_bytes
from ctrkit.training.presets import make_plan, search_combinations
from ctrkit.training.runtime import seeded, using_threads

# The share of the first rate at which a trained model takes in the held-out rows.
_CONTINUING_RATE = 0.25


@dataclass(frozen=True)
class Fitted:
    plan: Plan
    encoder: Encoder
    members: list[Predictor]
    optimizer_states: list[dict[str, Any]]
    summary: dict[str, Any]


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
        self.device = device
        self.dataset, self.threads, self.reporter = dataset, threads, reporter
        self._started = started
        self._search = cache(partial(search_combinations, dataset, threads))
        self._encoders: dict[Recipe, tuple[Encoder, Encoder]] = {}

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
            windows = data.everything.windows
            whole = first = fit_encoder(
                data.schema, data.coders, data.profile, windows, recipe, self.threads
            )
            if data.held_out:
                windows = data.train.windows
                first = limited_to(whole, data.train_profile, windows, plan.min_count, self.threads)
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
        offset = math.log(profile.click_weight / (profile.weight - profile.click_weight))
        learner = new_learner(Predictor.new(encoder, plan, offset), plan, profile.rows, self.device)
        mean_weight = profile.weight / profile.rows
        return Loop(learner, encoder, plan, self.threads, mean_weight, rng, self.reporter)

    def train_members(self, plan: Plan, watch: Watch | None = None) -> list[tuple[Loop, Run]]:
        """Train on the training rows alone."""
        data, (encoder, _) = self.dataset, self.encoders(plan)
        members: list[tuple[Loop, Run]] = []
        with self._training(plan), scratch_file(plan.cache_dir) as scratch:
            checkpoint = scratch if plan.early_stopping else None
            for rng in np.random.default_rng([plan.seed, 1]).spawn(plan.members):
                own = _next_member(plan, members)
                loop = self.new_loop(own, encoder, rng)
                run = loop.run(data.train, plan.epochs, data.valid, checkpoint, watch)
                members.append((loop, run))
                if plan.members > 1 and run.best:
                    what = f"member {len(members)}, penalty {own.penalty:.2g}"
                    self.reporter.validated(f"{what}, epoch {run.best_epoch:.2f}", run.best)
                watch = watch and _without_metrics(watch)
            if data.valid and plan.early_stopping and plan.members > 1:
                weigh(predictors(members), encoder, data.valid.windows(), self.threads)
        return [member for member in members if member[0].learner.averaged.share]

    def fit(self, plan: Plan, members: list[tuple[Loop, Run]] | None = None) -> Fitted:
        """Train, unless `members` already are, then validate and take in the held-out rows."""
        data, (encoder, whole) = self.dataset, self.encoders(plan)
        prepared = time.perf_counter()
        if members is None:
            self.announce(plan)
            members = self.train_members(plan)
        runs = [run for _, run in members]
        metrics = runs[0].best
        if data.valid and len(members) > 1:
            metrics = evaluate(predictors(members), encoder, data.valid.windows(), self.threads)
        if data.held_out:
            self.reporter.say("Learning from the held-out rows too.")
            with self._training(plan):
                members = [self._take_in_held_out(*members.pop(0), whole) for _ in runs]
        learners = [loop.learner for loop, _ in members]
        if not all(t.sum().isfinite() for learner in learners for t in learner.averaged.tensors()):
            raise DivergedError
        whole, ended = whole.compact(), time.perf_counter()
        summary = {
            **(metrics or {}),
            "device": str(self.device),
            "training_rows": data.everything.rows,
            "epochs": sum(run.best_epoch for run in runs) / len(runs),
            "rows_per_second": sum(run.rows for run in runs) / sum(run.seconds for run in runs),
            "seconds": {
                "prepare": prepared - self._started,
                "fit": ended - prepared,
                "total": ended - self._started,
            },
            "warnings": data.warnings,
            "history": runs[0].history,
        }
        states = [learner.optimizer_state() for learner in learners]
        on_cpu = [Predictor.from_state(m.state(), whole, plan) for m in predictors(members)]
        return Fitted(plan, whole, on_cpu, states, summary)

    @contextmanager
    def _training(self, plan: Plan) -> Iterator[None]:
        try:
            with seeded(plan.seed, self.device):
                yield
        except torch.OutOfMemoryError:
            encoder, _ = self.encoders(plan)
            raise SettingsError(
                f"{self.device} is out of memory. The table has {encoder.table_rows:,} rows and "
                f"takes {table_bytes(encoder, plan) / 1e9:.3g} GB in training. Raise --min-count; "
                "set --hash-buckets; lower --embedding-dim, --members or --batch-size; "
                "or use --device cpu"
            ) from None

    def _take_in_held_out(self, loop: Loop, run: Run, encoder: Encoder) -> tuple[Loop, Run]:
        plan, rng, data = loop.plan, loop.rng, self.dataset
        if data.held_out and run.best_epoch <= 1:
            loop.learner.resume_from_average()
            plan = replace(plan, epochs=1, learning_rate=_CONTINUING_RATE * plan.learning_rate)
            loop = replace(loop, encoder=encoder, plan=plan)
            return loop, loop.run(data.held_out, 1)
        # Several passes over the held-out rows alone would overfit them, so start again.
        share, loop = loop.learner.averaged.share, self.new_loop(plan, encoder, rng)
        loop.learner.averaged.share = share
        return loop, loop.run(data.everything, run.best_epoch)


def new_learner(predictor: Predictor, plan: Plan, rows: int, device: torch.device) -> Learner:
    if device.type == "cuda":
        return CudaLearner(predictor, plan, rows, device)
    return CpuLearner(predictor, plan, rows)


def predictors(members: list[tuple[Loop, Run]]) -> list[Predictor]:
    return [loop.learner.averaged for loop, _ in members]


def _next_member(plan: Plan, members: list[tuple[Loop, Run]]) -> Plan:
    """Regularise more while that helps, or else less while that does; then stay with the best."""
    if not (members and members[0][1].best and plan.early_stopping):
        return plan
    best = min(members, key=lambda member: member[1].badness(plan.stop_on))[0].plan
    for step in (plan.penalty_step, 1 / plan.penalty_step):
        if not any(math.isclose(loop.plan.penalty, step * best.penalty) for loop, _ in members):
            prior = max(step, 1) * best.unknown_prior
            return replace(best, penalty=step * best.penalty, unknown_prior=prior)
    return best


def _without_metrics(watch: Watch) -> Watch:
    """Only the first member's learning curve is comparable between runs."""
    return lambda check, metrics: watch(check, None)


def with_options(settings: Settings) -> Settings:
    return replace(settings, options=checked_options(settings.model, settings.options))


@contextmanager
def open_job(data: Any, valid: Any, settings: Settings, reporter: Reporter) -> Iterator[Job]:
    started = time.perf_counter()
    device = choose_device(settings.device)
    with ExitStack() as cleanup:
        threads = cleanup.enter_context(using_threads(settings.threads))
        if device.type == "cuda":
            cleanup.enter_context(torch.cuda.device(device))
        dataset = prepare(open_training_data(data, settings), valid, settings, cleanup, reporter)
        yield Job(dataset, device, threads, reporter, started)
