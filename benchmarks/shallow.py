"""lr, fm and ffm beside xLearn, and lr beside Vowpal Wabbit. See docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from conversions import write_vowpal_wabbit, write_xlearn
from harness import HERE, REFERENCE, ctrkit_train, header, row, run

SIZES = {"lr": 1, "fm": 8, "ffm": 4}
EPOCHS = 10  # xLearn's default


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
