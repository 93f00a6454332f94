"""lr, fm and ffm beside xLearn, and lr beside Vowpal Wabbit. See docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import HERE, REFERENCE, ctrkit_train, header, row, run

SIZES = {"lr": 1, "fm": 8, "ffm": 4}
EPOCHS = 10  # xLearn's default


def write_xlearn(source: Path, target: Path, with_fields: bool) -> int:
    """Every column as a category, numbers in logarithmic buckets."""
    frame = pl.read_csv(source, separator="\t", infer_schema=False)
    cells, first = [frame["label"]], 0
    for field, name in enumerate(frame.columns[1:]):
        values = frame[name].fill_null("")
        if name.startswith("I"):
            numbers = values.cast(pl.Float64, strict=False).clip(0).log1p().fill_null(-1)
            values = pl.Series(np.sign(numbers) * np.floor(numbers**2))
        index = values.rank("dense").cast(pl.Int64) + first
        first = index.max()
        prefix = f"{field}:" if with_fields else ""
        cells.append((prefix + index.cast(pl.String) + ":1").alias(name))
    pl.DataFrame(cells).write_csv(target, separator=" ", include_header=False)
    return len(frame)


def write_vowpal_wabbit(source: Path, target: Path) -> None:
    frame = pl.scan_csv(source, separator="\t", infer_schema=False)
    names = frame.collect_schema().names()[1:]
    cells = [name + (":" if name.startswith("I") else "=") + pl.col(name) for name in names]
    label = pl.col("label").replace("0", "-1") + " |"
    line = pl.concat_str([label, *cells], separator=" ", ignore_nulls=True)
    frame.select(line).sink_csv(target, include_header=False, quote_style="never")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--large", type=Path, help="a file of 10M rows, for Vowpal Wabbit")
    parser.add_argument("--models", nargs="*", default=SIZES)
    args = parser.parse_args()
    job = {"preset": "plain", "min_count": 1, "batch_size": REFERENCE["batch_size"]}
    job |= {"validations": 1, "patience": EPOCHS, "device": "cpu"}
    header("Model", "Rows/s", "xLearn", "Ratio", "File to model, 1 and 10 epochs", "xLearn")
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "train.txt")
        for name in args.models:
            rows = write_xlearn(args.train, converted, with_fields=name == "ffm")
            settings = job | {"model": name, "embedding_dim": SIZES[name]}
            ctrkit_train(args.valid, args.valid, **settings, epochs=1)  # compiles the kernels
            peer, ours = [], []
            for epochs in (1, EPOCHS):
                peer.append(run(HERE / "peer_xlearn.py", name, converted, SIZES[name], epochs))
                ours.append(ctrkit_train(args.train, args.valid, **settings, epochs=epochs))
            # xLearn times reading and training together, so take the difference of two runs.
            peer_rate = rows * (EPOCHS - 1) / (peer[1]["seconds"] - peer[0]["seconds"])
            rate = ours[1]["rows_per_second"]
            walls = (f"{one['wall']:.1f} s, {ten['wall']:.1f} s" for one, ten in (ours, peer))
            row(name, f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.2f}x", *walls)
        if args.large:
            write_vowpal_wabbit(args.large, converted)
            started = time.perf_counter()
            options = ["--loss_function", "logistic", "-b", "24", "--quiet", "-f", f"{folder}/vw"]
            command = [sys.executable, "-m", "vowpalwabbit", "-d", converted, *options]
            subprocess.run(command, check=True)
            seconds = time.perf_counter() - started
            wall = ctrkit_train(args.large, args.valid, **job, model="lr", epochs=1)["wall"]
            print(f"\nOne lr pass: ctrkit {wall:.1f} s, Vowpal Wabbit {seconds:.1f} s")


if __name__ == "__main__":
    main()
