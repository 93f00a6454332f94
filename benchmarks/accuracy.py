"""Default settings beside CatBoost's, on fixed splits. See docs/accuracy.md."""

import argparse
from pathlib import Path
from statistics import mean

from harness import HERE, ctrkit_train, header, row, run

# CatBoost is told which integer columns are categories. ctrkit is told nothing.
CATEGORIES = {
    "criteo": "",
    "adult": "",
    "frappe": "user,item,daytime,weekday,isweekend,homework,cost,weather,country,city",
    "ml-1m": "user_id,movie_id,age,occupation,zip,year",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a folder of three splits for each set")
    parser.add_argument("--sets", nargs="*", default=CATEGORIES)
    parser.add_argument("--run", nargs="*", default=["auto", "best", "catboost"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    header("Data", "", "Test AUC", "Log loss", "Predicted / actual", "Seconds")
    for name in args.sets:
        splits = [args.folder / name / f"{part}.csv.gz" for part in ("train", "valid", "test")]
        for contender in args.run:
            if contender == "catboost":
                results = [run(HERE / "peer_catboost.py", *splits, CATEGORIES[name])]
            else:
                settings = {"preset": contender, "device": args.device}
                results = [ctrkit_train(*splits, **settings, seed=n) for n in range(args.seeds)]
            formats = {"auc": ".4f", "logloss": ".4f", "calibration": ".3f", "wall": ".0f"}
            row(
                name,
                contender,
                *(format(mean(r[k] for r in results), f) for k, f in formats.items()),
            )


if __name__ == "__main__":
    main()
