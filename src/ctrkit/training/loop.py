"""The training loop: a falling learning rate, validation within an epoch, and early stopping."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import numpy as np

from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache_builder import Subset
from ctrkit.evaluation.metrics import Metrics, measure_targets
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Rows
from ctrkit.features.targets import sigmoid
from ctrkit.settings import Plan
from ctrkit.training.best import BestWeights
from ctrkit.training.cold_start import ColdStart
from ctrkit.training.few_clicks import Evidence
from ctrkit.training.learner import Learner
from ctrkit.training.runtime import Hardware
from ctrkit.training.validation import blended_logits

# Called after each step with the count of validations, and after one also with its metrics.
Watch = Callable[[int, Metrics | None], None]


@dataclass
class Run:
    """A stretch of training, and how far it has come."""

    epochs: float
    rows: int = 0
    window: int = 0
    batch: int = 0  # the next one in that window
    seconds: float = 0.0  # reading the cache, encoding and stepping, but not validating
    best_epoch: float = 0.0
    best: Metrics | None = None
    stale: int = 0  # validations since the best
    history: list[dict[str, Any]] = field(default_factory=list)
    is_over: bool = False

    def badness(self, stop_on: str) -> float:
        return badness(self.best, stop_on) if self.best else math.inf

    def state(self) -> dict[str, Any]:
        return vars(self)

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass(frozen=True)
class Loop:
    learner: Learner
    encoder: Encoder
    plan: Plan
    hardware: Hardware
    profile: Profile  # of the training rows
    rng: np.random.Generator
    reporter: Reporter
    cold_start: ColdStart | None

    def run(
        self,
        run: Run,
        train: Subset,
        valid: Subset | None = None,
        best: BestWeights | None = None,
        watch: Watch | None = None,
        evidence: Evidence | None = None,
    ) -> None:
        """Carry `run` on to its end in the plan's schedule. With `best`, end on those weights.

        `evidence` is that of the validation rows.
        """
        rng = self.rng.spawn(1)[0]
        if run.is_over:
            return

        def cost(metrics: Metrics, epoch: float) -> float:
            if evidence and not evidence.can_validate:
                return evidence.stopping_cost(metrics["logloss"], epoch, run.epochs)
            return badness(metrics, self.plan.stop_on)

        for is_due in self._steps(train, run, rng):
            metrics = self._validate(valid) if is_due and valid else None
            if metrics:
                epoch = run.rows / train.rows
                run.history.append({"epoch": epoch, **metrics})
                run.stale += 1
                if not (best and run.best) or cost(metrics, epoch) < cost(run.best, run.best_epoch):
                    run.best, run.best_epoch, run.stale = metrics, epoch, 0
                    if best and epoch < run.epochs:
                        best.keep()
                if self.plan.members == 1:
                    self.reporter.validated(f"epoch {epoch:5.2f}", metrics)
                # Every row of the first epoch is new, so a lull there is only noise.
                if run.stale >= self.plan.patience and epoch >= 1:
                    break
            if watch:
                watch(len(run.history), metrics)
        if best and run.stale:
            best.bring_back()
        run.best_epoch, run.is_over = run.best_epoch or run.epochs, True

    def _steps(self, train: Subset, run: Run, rng: np.random.Generator) -> Iterator[bool]:
        """Take each step, and say whether a validation is due after it."""
        plan, total = self.plan, round(run.epochs * train.rows)
        batches = self._batches(train, run, rng)
        with self.reporter.training(total) as advance, closing(batches):
            advance(run.rows)
            while run.rows < total:
                started, checks = time.perf_counter(), run.rows * plan.validations // train.rows
                rate = plan.learning_rate * _falling(run.rows / train.rows / plan.epochs)
                examples = self.learner.step(next(batches), rate)
                run.rows += examples
                advance(examples)
                if (
                    is_due := run.rows * plan.validations // train.rows > checks
                    or run.rows >= total
                ):
                    self.learner.settle()
                run.seconds += time.perf_counter() - started
                yield is_due

    def _batches(self, train: Subset, run: Run, rng: np.random.Generator) -> Generator[Any]:
        least_rows = self.learner.window_batches * self.plan.batch_size
        tasks = (
            (window, int(rng.integers(2**62)))
            for _ in count()
            for window in train.cache.plan(rng, train.where, least_rows)
        )
        left = islice(tasks, run.window, None)
        with closing(
            self.learner.feed(train.cache, left, self._encode, self.hardware.threads)
        ) as windows:
            for batches in windows:
                for batch in batches[run.batch :]:
                    run.batch += 1
                    yield batch
                run.window, run.batch = run.window + 1, 0

    def _encode(self, rows: Rows, seed: int, threads: int) -> tuple[Bags, np.ndarray]:
        rows = self.cold_start.hide_new_values(rows, seed) if self.cold_start else rows
        training = Training(True, seed, self.plan.unknown_prior, fold_seed=seed)
        bags = self.encoder.encode(rows, training, threads)
        targets, batch_sizes = (
            self.encoder.schema.targets,
            np.diff(bags.bounds(self.plan.batch_size)),
        )
        _, factor = targets.downsampling_correction(self.plan.kept_negatives)
        mean_weight = self.profile.mean_weight(factor)
        return bags, targets.loss_inputs(rows.reweighted(factor), mean_weight, batch_sizes)

    def _validate(self, valid: Subset) -> Metrics:
        logits = blended_logits([self.learner.averaged], [1], self.encoder, valid, self.hardware)
        predictions = logits._replace(scores=sigmoid(logits.scores))
        return measure_targets(predictions, self.encoder.schema.targets)


def _falling(progress: float) -> float:
    """Level for the first half of the schedule, then straight down to zero."""
    return min(1.0, 2 * (1 - progress))


def badness(metrics: Metrics, stop_on: str) -> float:
    return (
        -metrics["auc"] if stop_on == "auc" and metrics["auc"] is not None else metrics["logloss"]
    )
