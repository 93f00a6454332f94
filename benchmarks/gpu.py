"""The reference model on a GPU, beside a plain PyTorch loop. See docs/benchmarks.md."""

import argparse
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from harness import REFERENCE, header, row
from torch import nn

from ctrkit._runtime.reporter import Reporter
from ctrkit.settings import make_settings
from ctrkit.training.fitting import new_trainer
from ctrkit.training.job import open_job
from ctrkit.training.loop import Run
from ctrkit.training.presets import with_options

BATCH = 8192
JOB = REFERENCE | {"label": "label", "preset": "plain", "min_count": 1, "early_stopping": False}
JOB |= {"device": "cuda", "batch_size": BATCH}


class PlainDeepFM(nn.Module):
    """All the fields share one table, which spares it a lookup for each."""

    def __init__(self, table_rows: int, fields: int, dim: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.vectors, self.first_order = nn.Embedding(table_rows, dim), nn.Embedding(table_rows, 1)
        for table in (self.vectors, self.first_order):
            nn.init.normal_(table.weight, std=0.02)
        self.deep = nn.Sequential()
        for sizes in pairwise((fields * dim, *hidden)):
            self.deep.extend([nn.Linear(*sizes), nn.ReLU()])
        self.deep.append(nn.Linear(hidden[-1], 1))

    def forward(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        e = self.vectors(rows) * weights[:, :, None]
        linear = (self.first_order(rows)[:, :, 0] * weights).sum(1)
        pairs = (e.sum(1).square() - e.square().sum(1)).sum(1) / 2
        return linear + pairs + self.deep(e.flatten(1))[:, 0]


def plain_loop(job, plan):
    """A function that trains for some epochs and returns rows/s. All rows are on the GPU."""
    encoder, _ = job.encoders(plan)
    fields, parts = len(encoder.fields), []
    for window in job.dataset.train.windows():
        _, *entries = encoder.encode(window)
        parts.append([*(a.reshape(fields, -1).T for a in entries), window["", "label"]])
    rows, weights, labels = (
        torch.tensor(np.concatenate(part)).contiguous().cuda() for part in zip(*parts, strict=True)
    )
    model = PlainDeepFM(encoder.table_rows, fields, plan.embedding_dim, plan.hidden).cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def run(epochs: int) -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(epochs):
            for batch in torch.randperm(len(labels), device="cuda").split(BATCH):
                with torch.autocast("cuda", torch.bfloat16):
                    logits = model(rows[batch], weights[batch])
                    loss = nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        torch.cuda.synchronize()
        return epochs * len(labels) / (time.perf_counter() - started)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--epochs", type=int, default=20, help="in each of three timed runs")
    args = parser.parse_args()
    settings = with_options(make_settings(JOB | {"epochs": args.epochs}))
    with open_job(args.train, None, settings, Reporter(quiet=True)) as job:
        plan = job.plan(settings)
        trainer = new_trainer(job, plan, job.encoders(plan).validating, job.dataset.train)
        loop = trainer.loop(trainer.new_network(plan), plan, trainer.rng)

        def ours(epochs: int) -> float:
            loop.run(run := Run(epochs), job.dataset.train)
            return run.rows / run.seconds

        loops = {"Plain PyTorch": plain_loop(job, plan), "ctrkit": ours}
        first = {name: run(1) for name, run in loops.items()}
        later = {name: median(run(args.epochs) for _ in range(3)) for name, run in loops.items()}
    threads = job.hardware.threads
    print(f"{torch.cuda.get_device_name()}, {threads} threads, torch {torch.__version__}\n")
    header("", "First epoch, rows/s", "Later epochs, rows/s", "Ratio")
    for name, rate in later.items():
        row(name, f"{first[name]:,.0f}", f"{rate:,.0f}", f"{rate / later['Plain PyTorch']:.1f}x")


if __name__ == "__main__":
    main()
