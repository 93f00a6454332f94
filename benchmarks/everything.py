"""Every command under default settings, on logs of several sizes and shapes."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import header, row, run

from ctrkit.demo import ad_log

COMMANDS = ["inspect", "train", "predict", "evaluate", "explain", "report", "update", "export"]
ROWS = 100_000


def ads(rows: int, seed: int) -> pd.DataFrame:
    return ad_log(rows, seed).to_pandas()


def wide(seed: int) -> pd.DataFrame:
    log, rng = ads(ROWS // 5, seed), np.random.default_rng(seed)
    numbers = {f"x{n}": rng.lognormal(size=len(log)).round(2) for n in range(145)}
    ids = {f"c{n}_id": rng.zipf(1.3, len(log)) % 10_000 for n in range(145)}
    return pd.concat([log, pd.DataFrame(numbers | ids)], axis=1)


def long_lists(seed: int) -> pd.DataFrame:
    items = np.random.default_rng(seed).zipf(1.2, (ROWS // 5, 500)) % 50_000
    return ads(len(items), seed).assign(seen=["|".join(map(str, own)) for own in items.tolist()])


def long_text(seed: int) -> pd.DataFrame:
    log = ads(ROWS, seed)
    return log.assign(
        title="広告の見出しがとても長い。Überschrift " * 12 + log["ad_id"].astype(str)
    )


def rare(seed: int) -> pd.DataFrame:
    log = ads(10 * ROWS, seed)
    return log.assign(click=log["click"] * (np.random.default_rng(seed).random(len(log)) < 0.011))


SHAPES: dict[str, Callable[[int], pd.DataFrame]] = {
    "1,000 rows": lambda seed: ads(1000, seed),
    "100,000 rows": lambda seed: ads(ROWS, seed),
    "1 million rows": lambda seed: ads(10 * ROWS, seed),
    "10 million rows": lambda seed: ads(100 * ROWS, seed),
    "20,000 rows of 300 columns": wide,
    "20,000 lists of 500 items": long_lists,
    "100,000 texts of 600 bytes": long_text,
    "100,000 rows in 2,000 files": lambda seed: ads(ROWS, seed),
    "1 million rows, 0.1% clicked": rare,
}


def write(name: str, seed: int, folder: Path) -> Path:
    log, files = SHAPES[name](seed), 2000 if "files" in name else 1
    (folder := folder / str(seed)).mkdir()
    for number in range(files):
        own = log[len(log) * number // files : len(log) * (number + 1) // files]
        own.to_csv(folder / f"{number:04}.csv", index=False)
    return folder


def command_line(first: Path, second: Path, folder: Path) -> list[float]:
    model = folder / "model.ctr"
    words = {"inspect": [first, "--label=click"], "train": [first, "--label=click", "--quiet"]}
    outs = {"train": model.name, "predict": "scores.csv", "report": "report.html"}
    outs |= {"update": "new.ctr", "export": "model.onnx"}
    words |= {"export": [model], "update": [model, second, "--quiet"]}
    return [
        run(
            "-m",
            "ctrkit",
            name,
            *words.get(name, [model, second]),
            "--json",
            *([f"--out={folder / outs[name]}"] if name in outs else []),
        )["wall"]
        for name in COMMANDS
    ]


def read(folder: str) -> pd.DataFrame:
    return pd.concat(map(pd.read_csv, sorted(Path(folder).iterdir())))


def catboost(first: str, second: str, folder: str) -> None:
    """From files to a model and to a file of scores, in a process that has imported everything."""
    from peer_catboost import catboost_scorer

    def prepared(files: str) -> pd.DataFrame:
        log = read(files).rename(columns={"click": "label"})
        return log.assign(shown_at=pd.to_datetime(log["shown_at"]).dt.hour)

    started, log = time.perf_counter(), prepared(first)
    cut, ids = len(log) * 9 // 10, [name for name in log if name.endswith("_id")]
    score, trained = catboost_scorer(log[:cut], log[cut:], ids), time.perf_counter()
    pd.Series(score(prepared(second))).to_csv(Path(folder, "peer.csv"), index=False)
    print(json.dumps({"times": [trained - started, time.perf_counter() - trained]}))


def python_twins(first: str, second: str, folder: str) -> None:
    """From pandas frames, in a process that has imported everything."""
    import ctrkit.api

    old, new = read(first), read(second)
    started, times = time.perf_counter(), []
    model = ctrkit.train(old, label="click", quiet=True)
    for step in (
        lambda: model.predict(new),
        lambda: model.evaluate(new),
        lambda: model.explain(new),
        lambda: model.report(new, Path(folder, "report.html")),
        lambda: model.update(new, quiet=True),
        lambda: model.export(Path(folder, "model.onnx")),
        lambda: None,
    ):
        times.append(-started + (started := time.perf_counter()))
        step()
    print(json.dumps({"times": times}))


# Each runs in a process of its own.
PARTS = {"python": ("The same in Python", python_twins), "peer": ("CatBoost", catboost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=int, help=f"places in {list(SHAPES)}")
    parser.add_argument("--python", action="store_true", help="also time the Python twins")
    parser.add_argument("--peer", action="store_true", help="also time CatBoost")
    parser.add_argument("--cold", action="store_true", help="start with no compiled kernel")
    args = parser.parse_args()
    header("Log", *(f"`{name}`" for name in COMMANDS))
    for name in [list(SHAPES)[place] for place in args.shapes] or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            if args.cold:
                os.environ["NUMBA_CACHE_DIR"] = f"{folder}/kernels"
            logs = [write(name, seed, Path(folder)) for seed in (0, 1)]
            row(
                name + ", first run" * args.cold,
                *(f"{t:.1f}" for t in command_line(*logs, Path(folder))),
            )
            for part, (title, _) in PARTS.items():
                if getattr(args, part):
                    times = run(__file__, part, *logs, folder)["times"]
                    row(title, "", *(f"{seconds:.1f}" for seconds in times))


if __name__ == "__main__":
    if len(sys.argv) > 1 and sys.argv[1] in PARTS:
        PARTS[sys.argv[1]][1](*sys.argv[2:])
    else:
        main()
