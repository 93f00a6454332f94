"""The daily loop: updates beside retraining, sampled non-clicks, and the commands' cost."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import pandas as pd
from harness import REFERENCE, flags, header, row, run

import ctrkit

PRESETS, SEEDS = ("auto", "plain"), range(3)


def updates(events: Path) -> None:
    log = pd.read_csv(events, dtype={"zip": str}).drop(columns="loved")
    cuts = [len(log) * percent // 100 for percent in range(40, 91, 5)]
    header("Preset", "Stale", "Updated", "Retrained", "One update", "Retraining")
    for preset in PRESETS:
        aucs, seconds = [], []
        for seed in SEEDS:
            settings = {"label": "liked", "preset": preset, "seed": seed, "quiet": True}
            model = stale = ctrkit.train(log[: cuts[0]], **settings)
            for start in range(10):
                model = model.update(log[cuts[start] : cuts[start + 1]], quiet=True)
            started = time.perf_counter()
            retrained = ctrkit.train(log[: cuts[-1]], **settings)
            seconds.append((model.summary["updates"][-1]["seconds"], time.perf_counter() - started))
            aucs.append([m.evaluate(log[cuts[-1] :])["auc"] for m in (stale, model, retrained)])
        row(
            f"`{preset}`",
            *(f"{mean(own):.4f}" for own in zip(*aucs, strict=True)),
            *(f"{mean(own):.1f} s" for own in zip(*seconds, strict=True)),
        )


def sampling(data: Path) -> None:
    clicks = pd.read_csv(data / "raw" / "talkingdata.csv.gz").sort_values("click_time")
    sets = {
        name: ("label", data / name / "train.csv.gz", data / name / "test.csv.gz")
        for name in ("adult", "criteo", "frappe", "ml-1m")
    }
    sets["talkingdata"] = "is_attributed", clicks[:75_000], clicks[75_000:]
    header("Data", *(f"`{preset}`" for preset in PRESETS))
    for name, (label, train, test) in sets.items():
        settings = {"label": label, "sample_negatives": 0.1, "quiet": True}
        models = (ctrkit.train(train, preset=preset, **settings) for preset in PRESETS)
        row(name, *(f"{model.evaluate(test)['calibration']:.3f}" for model in models))


def commands(log: Path) -> None:
    header("Model", "`predict`", "`evaluate`", "`explain`", "`report`")
    reference = REFERENCE | {"preset": "plain", "min_count": 1}
    for name, settings in (("reference", reference), ("`auto`", {})):
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.ctr")
            run(
                "-m",
                "ctrkit",
                "train",
                log,
                "--label=label",
                f"--out={model}",
                "--json",
                "--quiet",
                *flags(settings),
            )
            outs = {"predict": "scores.csv", "evaluate": "", "explain": "", "report": "report.html"}
            times = [
                run(
                    "-m",
                    "ctrkit",
                    command,
                    model,
                    log,
                    "--json",
                    *[f"--out={folder}/{out}"] * bool(out),
                )["wall"]
                for command, out in outs.items()
            ]
        row(name, *(f"{seconds:.1f} s ({seconds / times[0]:.2f}x)" for seconds in times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["updates", "sampling", "commands"])
    parser.add_argument("path", type=Path, help="events.csv.gz; the data folder; train.tsv")
    args = parser.parse_args()
    {"updates": updates, "sampling": sampling, "commands": commands}[args.part](args.path)
