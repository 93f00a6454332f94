"""The training loop: a falling rate, validation within an epoch, and early stopping."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import IO, Any

import numpy as np

from ctrkit.analysis.metrics import Metrics
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.rows import LABEL, Rows
from ctrkit.reporter import Reporter
from ctrkit.settings import Plan
from ctrkit.threads import map_ahead, map_in_rounds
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

    def badness(self, stop_on: str) -> float:
        return badness(self.best, stop_on) if self.best else math.inf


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
        run, stale, stop_on = Run(best_epoch=epochs), 0, self.plan.stop_on
        for is_due in self._steps(train, epochs, run):
            metrics = self._validate(valid) if is_due and valid else None
            if metrics:
                epoch = run.rows / train.rows
                run.history.append({"epoch": epoch, **metrics})
                stale += 1
                if not checkpoint or badness(metrics, stop_on) < run.badness(stop_on):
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
        with self.reporter.training(total) as advance, closing(self._batches(train)) as batches:
            while run.rows < total:
                started = time.perf_counter()
                rate = plan.learning_rate * _falling(run.rows / train.rows / plan.epochs)
                examples = self.learner.step(next(batches), rate)
                run.rows += examples
                advance(examples)
                checks, before = run.rows * plan.validations // train.rows, checks
                if is_due := checks > before or run.rows >= total:
                    self.learner.settle()
                run.seconds += time.perf_counter() - started
                yield is_due

    def _batches(self, train: Subset) -> Generator[Any]:
        learner, least_rows = self.learner, self.learner.window_batches * self.plan.batch_size
        feeders = min(self.threads, learner.most_feeders)

        def prepared(task: tuple[Callable[[], Rows], int]) -> Sequence[Any]:
            read, seed = task
            if not len(rows := read()):
                return ()
            training = Training(True, seed, self.plan.unknown_prior)
            bags = self.encoder.encode(rows, training, self.threads // feeders)
            return learner.batches(bags, rows[LABEL], rows.weights / np.float32(self.mean_weight))

        rng = self.rng.spawn(1)[0]  # reading ahead must not change what a later run draws
        tasks = (
            (read, int(rng.integers(2**62)))
            for _ in count()
            for read in train.cache.readers(rng, where=train.where, least_rows=least_rows)
        )
        feed = map_ahead if learner.reads_ahead else map_in_rounds
        with closing(feed(prepared, tasks, feeders)) as windows:
            for batches in windows:
                yield from batches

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
    for tensor in learner.averaged.tensors():
        file.write(tensor.reshape(-1).numpy(force=True).data)


def _restore(learner: Learner, file: IO[bytes]) -> None:
    file.seek(0)
    for tensor in learner.averaged.tensors():
        host = tensor.cpu()
        file.readinto(host.view(-1).numpy().data)  # type: ignore[attr-defined]
        tensor.copy_(host)
