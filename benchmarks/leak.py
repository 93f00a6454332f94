"""What a model gains from its own labels on a large log. See docs/accuracy.md."""

import argparse

import numpy as np
from harness import header, row

import ctrkit


def noise(rows: int, seed: int) -> dict[str, np.ndarray]:
    """Ids of 10 to 10,000 rows each, and clicks that none of them predicts."""
    rng = np.random.default_rng(seed)
    sizes = [10, 20, 50, 100, 200, 500, 1000, 10_000]
    ids = {f"user{size}_id": rng.integers(rows // size, size=rows) for size in sizes}
    return ids | {"click": rng.random(rows) < 0.2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    args = parser.parse_args()
    log, new = noise(args.rows, 0), noise(args.rows, 1)
    header("Settings", "Normalized entropy", "Predicted / actual")
    whole_epoch = {"epochs": 1, "early_stopping": False}
    for settings in ({}, whole_epoch, whole_epoch | {"statistics": False}):
        metrics = ctrkit.train(log, label="click", quiet=True, **settings).evaluate(new)
        row(settings, f"{metrics['normalized_entropy']:.4f}", f"{metrics['calibration']:.3f}")


if __name__ == "__main__":
    main()
