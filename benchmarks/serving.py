"""Scoring latency and throughput, beside DeepCTR-Torch. See docs/benchmarks.md."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
import torch
from harness import HERE, REFERENCE, header, median_seconds, row, run

import ctrkit
from ctrkit.embedding.devices import has_bf16

CANDIDATE_COLUMNS = ["I1", "I2", "C3", "C4", "C12", "C16"]
JOBS = {"reference": REFERENCE | {"preset": "plain", "min_count": 1}, "auto": {}}


def measure(model_file: Path, data: Path) -> dict[str, float]:
    rows = pl.read_csv(data, separator="\t", n_rows=2000).drop("label").to_dicts()
    scorer, model = ctrkit.Scorer(model_file), ctrkit.load(model_file)
    ranker = ctrkit.Scorer(model_file, threads=torch.get_num_threads())  # as many as the peer
    candidates = [{name: own[name] for name in CANDIDATE_COLUMNS} for own in rows]
    requests = [(rows[at], candidates[at : at + 100], 10) for at in range(0, 1900, 10)]
    found = {
        "one": median_seconds([partial(scorer.predict, [own]) for own in rows]),
        "hundred": median_seconds([partial(ranker.rank, *request) for request in requests]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for precision in ["fp32", "bf16"] if has_bf16(torch.device("cpu")) else ["fp32"]:
            model.predict(rows, precision=precision)
            started = time.perf_counter()
            count = model.predict_to(data, Path(folder, "scores.csv"), precision=precision)
            found[precision] = count / (time.perf_counter() - started)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("folder", type=Path, help="for the models, which are trained if absent")
    parser.add_argument("--jobs", nargs="*", default=JOBS)
    args = parser.parse_args()
    peer = run(HERE / "peer_deepctr.py", args.train, "--score")
    header("", "One row", "100 candidates", "File scoring, rows/s")
    times = (f"{peer[name] * 1e6:,.0f} µs" for name in ("one", "hundred"))
    row("DeepCTR-Torch", *times, f"{peer['rows_per_second']:,.0f}")
    for name in args.jobs:
        if not (model_file := args.folder / f"{name}.ctr").exists():
            ctrkit.train(args.train, label="label", quiet=True, **JOBS[name]).save(model_file)
        ours = measure(model_file, args.train)
        times = (f"{ours[n] * 1e6:,.0f} µs ({peer[n] / ours[n]:.1f}x)" for n in ("one", "hundred"))
        rates = [
            f"{ours[kind]:,.0f} ({ours[kind] / peer['rows_per_second']:.2f}x, {kind})"
            for kind in ("fp32", "bf16")
            if kind in ours
        ]
        row(f"ctrkit, {name}", *times, "; ".join(rates))


if __name__ == "__main__":
    main()
