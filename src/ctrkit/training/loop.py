"""The training loop: a falling rate, validation within an epoch, and early stopping."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from ctrkit.analysis.metrics import Metrics
from ctrkit.errors import DivergedError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.rows import LABEL
from ctrkit.reporter import Reporter
from ctrkit.settings import Plan
from ctrkit.training.dataset import Subset
from ctrkit.training.evaluation import evaluate
from ctrkit.training.learner import Learner

# Called after each step with the count of validations, and after one also with its metrics.
Watch = Callable[[int, Metrics | None], None]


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
        watch: Watch | None = None,
    ) -> Run:
        """Train for `epochs` of the plan's schedule. With `checkpoint`, end on the best weights."""
        run, stale = Run(best_epoch=epochs), 0
        for is_due in self._steps(train, epochs, run):
            metrics = self._validate(valid) if is_due and valid else None
            if metrics:
                epoch = run.rows / train.rows
                run.history.append({"epoch": epoch, **metrics})
                stale += 1
                if not (checkpoint and run.best) or self._is_better(metrics, run.best):
                    run.best, run.best_epoch, stale = metrics, epoch, 0
                    if checkpoint and epoch < epochs:
                        _save(self.learner, checkpoint)
                if self.plan.members == 1:
                    self.reporter.validated(f"epoch {epoch:5.2f}", metrics)
                # Every row of the first epoch is new, so a lull there is only noise.
                if stale >= self.plan.patience and epoch >= 1:
                    break
            if watch:
                watch(len(run.history), metrics)
        if checkpoint and stale:
            _restore(self.learner, checkpoint)
        return run

    def _steps(self, train: Subset, epochs: float, run: Run) -> Iterator[bool]:
        """Take each step, and say whether a validation is due after it."""
        plan, total, checks = self.plan, round(epochs * train.rows), 0
        batches = self._batches(train)
        with self.reporter.training(total) as advance:
            while run.rows < total:
                started = time.perf_counter()
                bags, labels, weights = next(batches)
                rate = plan.learning_rate * _falling(run.rows / train.rows / plan.epochs)
                if not math.isfinite(self.learner.step(bags, labels, weights, rate)):
                    raise DivergedError
                run.rows += len(labels)
                advance(len(labels))
                checks, before = run.rows * plan.validations // train.rows, checks
                if is_due := checks > before or run.rows >= total:
                    self.learner.settle()
                run.seconds += time.perf_counter() - started
                yield is_due

    def _is_better(self, new: Metrics, best: Metrics) -> bool:
        return badness(new, self.plan.stop_on) < badness(best, self.plan.stop_on)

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


def badness(metrics: Metrics, stop_on: str) -> float:
    return (
        -metrics["auc"] if stop_on == "auc" and metrics["auc"] is not None else metrics["logloss"]
    )


def _save(learner: Learner, file: IO[bytes]) -> None:
    """To disk, since a second copy of the table might not fit in memory."""
    file.seek(0)
    for array in learner.averaged.arrays():
        file.write(array.reshape(-1).data)


def _restore(learner: Learner, file: IO[bytes]) -> None:
    file.seek(0)
    for array in learner.averaged.arrays():
        file.readinto(array.reshape(-1).data)  # type: ignore[attr-defined]
