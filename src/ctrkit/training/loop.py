"""The training loop: a falling rate, validation within an epoch, and early stopping."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from ctrkit.analysis.metrics import Metrics
from ctrkit.errors import SettingsError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.rows import LABEL
from ctrkit.reporter import Reporter
from ctrkit.settings import Plan
from ctrkit.training.dataset import Subset
from ctrkit.training.evaluation import evaluate
from ctrkit.training.learner import Learner

DIVERGED = "training diverged; lower --learning-rate"


@dataclass
class Run:
    """What a call of `Loop.run` did."""

    rows: int = 0
    seconds: float = 0.0  # reading the cache, encoding and stepping, but not validating
    best_epoch: float = 0.0
    best: Metrics | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Loop:
    learner: Learner
    encoder: Encoder
    plan: Plan
    threads: int
    mean_weight: float
    rng: np.random.Generator
    reporter: Reporter

    def run(
        self,
        train: Subset,
        epochs: float,
        valid: Subset | None = None,
        checkpoint: IO[bytes] | None = None,
        first_rate: float = 1.0,
    ) -> Run:
        """Train for `epochs` of the plan's schedule. With `checkpoint`, end on the best weights."""
        run, plan = Run(best_epoch=epochs), self.plan
        total = round(epochs * train.rows)
        checks, stale, saved = 0, 0, False
        with self.reporter.training(total) as advance:
            clock = time.perf_counter()
            for bags, labels, weights in self._batches(train):
                rate = (
                    first_rate * plan.learning_rate * _falling(run.rows / train.rows / plan.epochs)
                )
                if not math.isfinite(self.learner.step(bags, labels, weights, rate)):
                    raise SettingsError(DIVERGED)
                run.rows += len(labels)
                advance(len(labels))
                finished = run.rows >= total
                due = run.rows * plan.validations // train.rows
                run.seconds += time.perf_counter() - clock
                is_due, checks = due > checks or finished, due
                if is_due:
                    self.learner.settle()
                if is_due and valid:
                    epoch = run.rows / train.rows
                    metrics = self._validate(valid)
                    run.history.append({"epoch": epoch, **metrics})
                    self.reporter.validated(epoch, metrics)
                    stale += 1
                    if not checkpoint or _improves(metrics, run.best, plan.stop_on):
                        run.best, run.best_epoch, stale = metrics, epoch, 0
                        if checkpoint and not finished:
                            _save(self.learner, checkpoint)
                    # Every row of the first epoch is new, so a lull there is only noise.
                    finished |= stale >= plan.patience and epoch >= 1
                    saved = stale > 0
                if finished:
                    break
                clock = time.perf_counter()
        if checkpoint and saved:
            _restore(self.learner, checkpoint)
        return run

    def _batches(self, train: Subset) -> Iterator[tuple[Bags, np.ndarray, np.ndarray]]:
        size = self.plan.batch_size
        while True:
            for rows in train.windows(self.rng, least_rows=4 * size):
                training = Training(True, int(self.rng.integers(2**62)), self.plan.unknown_prior)
                bags = self.encoder.encode(rows, training, self.threads)
                labels = rows[LABEL]
                weights = rows.weights / np.float32(self.mean_weight)
                for span, batch in bags.split(size):
                    yield batch, labels[span], weights[span] / batch.examples

    def _validate(self, valid: Subset) -> Metrics:
        return evaluate([self.learner.averaged], self.encoder, valid.windows(), self.threads)


def _falling(progress: float) -> float:
    """Level for the first half of the schedule, then straight down to zero."""
    return min(1.0, 2 * (1 - progress))


def _improves(new: Metrics, best: Metrics | None, stop_on: str) -> bool:
    if best is None:
        return True
    if stop_on == "auc" and new["auc"] is not None and best["auc"] is not None:
        return new["auc"] > best["auc"]
    return new["logloss"] < best["logloss"]


def _save(learner: Learner, file: IO[bytes]) -> None:
    """To disk, since a second copy of the table might not fit in memory."""
    file.seek(0)
    for array in learner.averaged.arrays():
        file.write(array.reshape(-1).data)


def _restore(learner: Learner, file: IO[bytes]) -> None:
    file.seek(0)
    for array in learner.averaged.arrays():
        file.readinto(array.reshape(-1).data)  # type: ignore[attr-defined]
