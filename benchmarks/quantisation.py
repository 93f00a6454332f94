"""What quantising an export costs in test AUC, and saves in size. See docs/benchmarks.md."""

import argparse
import tempfile
from pathlib import Path

from accuracy import CATEGORIES
from harness import header, row

import ctrkit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for accuracy.py")
    args = parser.parse_args()
    header("Data", "Test AUC", "Quantised", "MB", "Quantised")
    for name in CATEGORIES:
        train, valid, test = (
            args.folder / name / f"{n}.csv.gz" for n in ("train", "valid", "test")
        )
        model = ctrkit.train(train, valid=valid, label="label", members=1, quiet=True)
        with tempfile.TemporaryDirectory() as folder:
            whole = model.export(Path(folder, "whole.onnx"))
            small = model.export(Path(folder, "small.onnx"), quantise=True, valid=test)
        sizes = (f"{export['bytes'] / 1e6:.1f}" for export in (whole, small))
        row(name, f"{small['model_auc']:.5f}", f"{small['auc']:.5f}", *sizes)


if __name__ == "__main__":
    main()
