"""How fast each kind of input is read and encoded. See docs/benchmarks.md."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
from conversions import write_slots, write_vowpal_wabbit, write_xlearn
from harness import header, row

from ctrkit._runtime.reporter import Reporter
from ctrkit.data.dataset import prepare
from ctrkit.data.infer import open_training_data
from ctrkit.settings import make_settings


def table(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", infer_schema_length=10_000)


WRITERS = {
    "JSON Lines": lambda source, target: table(source).write_ndjson(target),
    "libsvm": partial(write_xlearn, with_fields=False),
    "libffm": partial(write_xlearn, with_fields=True),
    "Vowpal Wabbit": write_vowpal_wabbit,
    "PaddleRec": write_slots,
    "TSV that spells NA": lambda source, target: table(source).write_csv(
        target, separator="\t", null_value="NA"
    ),
    "Parquet": lambda source, target: table(source).write_parquet(target),
    "Arrow IPC": lambda source, target: table(source).write_ipc(target),
}
FRAMES = {
    "pandas": partial(pd.read_csv, sep="\t"),
    "Polars": table,
    "Arrow": lambda path: table(path).to_arrow(),
}


def seconds(data, label: str = "label") -> float:
    """The better of two runs, from opening the data to the cached rows and their profile."""
    settings, times = make_settings({"label": label, "early_stopping": False}), []
    for _ in range(2):
        started = time.perf_counter()
        with ExitStack() as cleanup:
            prepare(open_training_data(data, settings), None, settings, cleanup, Reporter(True))
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--only", nargs="*", default=[*WRITERS, *FRAMES])
    args = parser.parse_args()
    header("Input", "Seconds", "MB/s", "Of the TSV file's")
    usual = args.train.stat().st_size / 1e6 / (taken := seconds(args.train))
    row("TSV", f"{taken:.1f}", f"{usual:.0f}", "")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            if name in FRAMES:
                row(name, f"{seconds(FRAMES[name](args.train)):.1f}", "", "")
                continue
            WRITERS[name](args.train, path := Path(folder, "data"))
            taken = seconds(path, "click" if name == "PaddleRec" else "label")
            rate = path.stat().st_size / 1e6 / taken
            row(name, f"{taken:.1f}", f"{rate:.0f}", f"{rate / usual:.2f}")


if __name__ == "__main__":
    main()
