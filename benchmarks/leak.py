"""What a model gains from its own labels on a large log. See docs/accuracy.md."""

import argparse

import numpy as np
from harness import header, row

import ctrkit
from ctrkit.analysis.calibration import sigmoid
from ctrkit.analysis.metrics import measure
from ctrkit.features.fields.base import Training
from ctrkit.reporter import Reporter
from ctrkit.settings import make_settings
from ctrkit.training.job import open_job
from ctrkit.training.predictor import mean_logits
from ctrkit.training.presets import with_options


def noise(rows: int, seed: int) -> dict[str, np.ndarray]:
    """Ids of 10 to 10,000 rows each, and clicks that none of them predicts."""
    rng = np.random.default_rng(seed)
    sizes = [10, 20, 50, 100, 200, 500, 1000, 10_000]
    ids = {f"user{size}_id": rng.integers(rows // size, size=rows) for size in sizes}
    return ids | {"click": rng.random(rows) < 0.2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    given = {"label": "click", "epochs": args.epochs, "members": 1, "early_stopping": False}
    settings = with_options(make_settings(given))
    with open_job(noise(args.rows, 0), None, settings, Reporter(quiet=True)) as job:
        plan = job.plan(settings)
        encoder, _ = job.encoders(plan)
        ensemble = job.train_members(plan)
        members = ensemble.predictors
        rows = next(job.dataset.train.windows(np.random.default_rng(1)))
        scores = sigmoid(mean_logits(members, encoder.encode(rows, Training(active=True))))
        new = ctrkit.Model(job.fit(plan, ensemble)).evaluate(noise(args.rows, 1))
    header("Rows", "AUC", "Normalized entropy")
    for name, metrics in (("training", measure(rows.labels, scores)), ("new", new)):
        row(name, f"{metrics['auc']:.4f}", f"{metrics['normalized_entropy']:.4f}")


if __name__ == "__main__":
    main()
