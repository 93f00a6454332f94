"""What each technique of `auto` adds to validation AUC. See docs/accuracy.md."""

import argparse
from pathlib import Path

from accuracy import CATEGORIES
from harness import header, row

import ctrkit

# All but the last are measured on one member.
WITHOUT = {
    "nothing": {},
    "statistics and combinations": {"statistics": False},
    "combinations": {"combinations": ""},
    "bins": {"number_bins": 0},
    "weight averaging": {"averaging": 0},
    "the unknown prior": {"unknown_prior": 0.01},
    "the penalty": {"penalty": 0},
    "nothing, with all members": {"members": None},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for accuracy.py")
    parser.add_argument("--sets", nargs="*", default=CATEGORIES)
    args = parser.parse_args()

    def auc(name: str, settings: dict) -> float:
        train, valid = (args.folder / name / f"{part}.csv.gz" for part in ("train", "valid"))
        given = {"label": "label", "members": 1, "quiet": True} | settings
        return ctrkit.train(train, valid=valid, **given).summary["auc"]

    header("Without", *args.sets)
    for technique, settings in WITHOUT.items():
        row(technique, *(f"{auc(name, settings):.4f}" for name in args.sets))


if __name__ == "__main__":
    main()
