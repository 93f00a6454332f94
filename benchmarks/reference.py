"""The reference job, ctrkit beside DeepCTR-Torch. See docs/benchmarks.md."""

import argparse
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
from harness import HERE, REFERENCE, ctrkit_train, header, row, run

from ctrkit.embedding.devices import has_bf16

FIELDS = 39


def product_limit(precision: str) -> float:
    """Rows/s if the hidden layers' three matrix products were all the work."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    batch = REFERENCE["batch_size"]
    widths = [FIELDS * REFERENCE["embedding_dim"], *map(int, REFERENCE["hidden"].split(","))]
    seconds = 0.0
    for inputs, outputs in pairwise(widths):
        shapes = (batch, inputs), (outputs, inputs), (batch, outputs)
        x, w, y = (torch.randn(shape).to(dtype) for shape in shapes)
        for left, right in ((x, w.T), (y, w), (y.T, x)):
            out = left @ right
            seconds += best_time(30, torch.mm, left, right, out=out)
    return batch / seconds


def best_time(repeats: int, function, *arguments, **keywords) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(*arguments, **keywords)
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--large", type=Path, help="a training file with ten times the rows")
    args = parser.parse_args()
    job = REFERENCE | {"preset": "plain", "min_count": 1, "device": "cpu"}
    ctrkit_train(args.valid, args.valid, **job)  # compiles the kernels, once per installation
    peer = run(HERE / "peer_deepctr.py", args.train, args.valid)

    def report(name: str, result: dict, limit: float | None = None) -> None:
        rate, wall = result["rows_per_second"], result["wall"]
        row(
            name,
            f"{rate:,.0f} ({rate / peer['rows_per_second']:.2f}x)",
            f"{rate / limit:.0%} of {limit:,.0f}" if limit else "",
            f"{wall:.1f} s ({peer['wall'] / wall:.2f}x)",
            f"{result['peak_gb']:.2f} GB",
            f"{result['auc']:.4f}",
        )

    header("", "Training rows/s", "Matrix-product limit", "Whole process", "Peak memory", "AUC")
    report("DeepCTR-Torch", peer)
    for precision in ["fp32", "bf16"] if has_bf16(torch.device("cpu")) else ["fp32"]:
        ours = ctrkit_train(args.train, args.valid, **job, precision=precision)
        report(f"ctrkit, {precision}", ours, product_limit(precision))
    report("ctrkit, default settings", ctrkit_train(args.train, args.valid, device="cpu"))
    if args.large:
        large = ctrkit_train(args.large, args.valid, **job)
        print(
            f"\n{large['training_rows']:,} rows: {large['wall']:.0f} s "
            f"({large['wall'] / ours['wall']:.1f}x the time), {large['peak_gb']:.2f} GB"
        )
    command = [sys.executable, "-m", "ctrkit", "--help"]
    print(f"\nctrkit --help: {best_time(5, subprocess.run, command, capture_output=True):.2f} s")


if __name__ == "__main__":
    main()
