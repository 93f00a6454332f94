"""Every model's training speed, beside DeepCTR-Torch where it has one. See docs/benchmarks.md."""

import argparse
import tempfile
from itertools import islice
from pathlib import Path

from harness import HERE, REFERENCE, ctrkit_train, header, row, run

# Each with the settings that peer_deepctr.py gives its twin.
SHARED = {
    "lr": {},
    "fm": {},
    "afm": {"attention_dim": 8},
    "nfm": {},
    "dnn": {},
    "widedeep": {},
    "deepfm": {},
    "dcn": {"cross_layers": 2},
    "dcnv2": {"cross_layers": 2},
    "dcnv2-mix": {"model": "dcnv2", "cross_layers": 2, "rank": 32, "experts": 4},
    "xdeepfm": {"cin": "32,32"},
    "ipnn": {},
    "opnn": {},
    "autoint": {"attention_layers": 3, "heads": 3, "head_dim": 3},
    "fibinet": {"bilinear": "pair"},
}
OURS_ALONE = {"fwfm": {}, "masknet": {}, "dlrm": {}, "finalmlp": {}, "fcn": {"embedding_dim": 10}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first rows, for both libraries")
    parser.add_argument("--models", nargs="*", default=SHARED | OURS_ALONE)
    args = parser.parse_args()
    header("Model", "Rows/s", "DeepCTR-Torch", "Ratio")
    with tempfile.TemporaryDirectory() as folder:

        def head(path: Path, rows: int) -> Path:
            with path.open() as lines, Path(folder, f"{rows}-{path.name}").open("w") as copy:
                copy.writelines(islice(lines, rows + 1))
            return Path(copy.name)

        train, few = head(args.train, args.rows) if args.rows else args.train, head(args.valid, 500)
        for name in args.models:
            settings = REFERENCE | {"model": name, "preset": "plain", "min_count": 1}
            settings |= (SHARED | OURS_ALONE)[name]
            ctrkit_train(few, few, **settings)  # compiles the kernels
            rate, beside = ctrkit_train(train, few, **settings)["rows_per_second"], ("", "")
            if name in SHARED:
                peer = run(HERE / "peer_deepctr.py", train, few, "--model", name)["rows_per_second"]
                beside = f"{peer:,.0f}", f"{rate / peer:.1f}x"
            row(name, f"{rate:,.0f}", *beside)


if __name__ == "__main__":
    main()
