"""Several processes beside one: speed, bytes exchanged, and accuracy. Linux only."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, REFERENCE, flags, header, row, run

import ctrkit

JOB = REFERENCE | {"preset": "plain", "min_count": 1, "device": "cpu"}


def train(ranks: int, data: Path, out: Path, **settings: object) -> dict:
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = flags({"label": "label", "out": out, "threads": 1} | settings)
    command = ["-m", "ctrkit", "train", data, *options, "--json", "--quiet"]
    before = loopback_bytes()
    result = run(*launcher, f"--nproc-per-node={ranks}", *command)
    return result | {"bytes": loopback_bytes() - before}


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def expected_bytes(model: ctrkit.Model, log: Path, ranks: int) -> float:
    """For each process and step, by the formula in docs/scaling.md."""
    member, batch = model._ensemble.members[0], model.settings["batch_size"]
    rows = pd.read_csv(log, sep="\t", nrows=batch // ranks).drop(columns="label")
    numbers = rows.select_dtypes("number").columns
    distinct = rows.drop(columns=numbers).nunique(dropna=False).sum() + 2 * len(numbers)
    weights = sum(tensor.numel() for tensor in member.network.parameters())
    print(f"\n{ranks} processes: {distinct:,} distinct rows, {weights:,} network weights")
    table = distinct * (4 + 8 * member.table.width)
    return (ranks - 1) / ranks * (table + 8 * weights + 16 * rows.size)


def speed(log: Path, valid: Path, out: Path) -> None:
    train(2, valid, out, **JOB)  # compiles the kernels
    one, two = (train(ranks, log, out, valid=valid, **JOB) for ranks in (1, 2))
    header("Processes", "Rows/s", "Whole run", "AUC")
    for ranks, own in ((1, one), (2, two)):
        ratio = own["rows_per_second"] / one["rows_per_second"]
        row(
            ranks,
            f"{own['rows_per_second']:,.0f} ({ratio:.2f}x)",
            f"{own['wall']:.1f} s",
            f"{own['auc']:.4f}",
        )


def traffic(log: Path, out: Path) -> None:
    """More epochs add only steps, and each byte that a process sends crosses the loopback once."""
    config = out.with_name("settings.toml")
    config.write_text("early_stopping = false")
    for ranks in (2, 4):
        short, long = (train(ranks, log, out, config=config, **JOB | {"epochs": n}) for n in (1, 3))
        steps = 2 * np.ceil(short["training_rows"] / JOB["batch_size"])
        measured = (long["bytes"] - short["bytes"]) / steps / ranks
        expected = expected_bytes(ctrkit.load(out), log, ranks)
        print(f"{measured / 1e6:.2f} MB measured, {expected / 1e6:.2f} MB by the formula")
        print(f"table rows by process: {long['table_rows_by_process']}")


def accuracy(frappe: Path, out: Path) -> None:
    settings = {"valid": frappe / "valid.csv.gz", "config": HERE / "settings/frappe/deepfm.toml"}
    settings["categorical"] = ",".join(
        pd.read_csv(settings["valid"], nrows=1).columns.drop("label")
    )
    for ranks in (1, 2):
        train(ranks, frappe / "train.csv.gz", out, **settings)
        print(f"{ranks}: test AUC {ctrkit.load(out).evaluate(frappe / 'test.csv.gz')['auc']:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "traffic", "accuracy"])
    parser.add_argument(
        "paths", type=Path, nargs="+", help="train.tsv valid.tsv; valid.tsv; FRAPPE_FOLDER"
    )
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        part = {"speed": speed, "traffic": traffic, "accuracy": accuracy}[args.part]
        part(*args.paths, Path(folder, "model.ctr"))
